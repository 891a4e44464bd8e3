broker: kafka://localhost:9092
topic: [created, paid, shipped] # equal timestamps run in this order
group: fulfilment
order: key-across-topics
on-exhausted: hold # a step that fails keeps the later ones waiting
schema-registry: http://localhost:8081
http: http://127.0.0.1:8080/orders
