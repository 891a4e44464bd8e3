# weir run -c examples/tenants/weir.yaml
broker: kafka://localhost:9092
topic-pattern: tenant-.*
group: billing
command: [examples/tenants/handle.py]
