# weir run -c examples/weir.yaml
broker: kafka://localhost:9092
topic: shop
group: billing
key: json:order_id
http: http://localhost:8080/orders
concurrency: 128
timeout: 10s
admin: localhost:9464
