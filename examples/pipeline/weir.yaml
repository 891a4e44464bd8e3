broker: kafka://localhost:9092
topic: [created, paid, shipped] # equal timestamps run in this order
group: fulfilment
order: key-across-topics
schema-registry: http://localhost:8081
http: http://127.0.0.1:8080/orders
