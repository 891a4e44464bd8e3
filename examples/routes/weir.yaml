broker: kafka://localhost:9092
topic: shop
group: billing
key: json:order_id
filter: body.country == "DE"
routes:
  - name: review
    when: body.type == "paid" && body.amount > 10000
    command: [cat]
  - name: payments
    when: body.type in ["paid", "refunded"]
    http: http://localhost:8080/payments
  - name: shipping
    when: body.type == "shipped"
    http: http://localhost:8081/shipping
