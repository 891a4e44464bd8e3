"""Publishes the lines of standard input with pika. Usage: publish.py URL QUEUE [odd]

With "odd", each line also gets headers that the Go client cannot read by itself.
"""
import sys

import pika

url, queue, *odd = sys.argv[1:]
deep = "bottom"
for _ in range(60):
    deep = {"d": deep}
headers = [
    {"deep": deep, "plain": "yes"},
    {"long": [True] * 20000, "plain": "yes"},
    {"plain": "yes", **{f"h{i}": None for i in range(9000)}},
]

connection = pika.BlockingConnection(pika.URLParameters(url))
channel = connection.channel()
channel.tx_select()
for n, line in enumerate(sys.stdin):
    properties = pika.BasicProperties(delivery_mode=2, headers=headers[n % len(headers)] if odd else None)
    channel.basic_publish("", queue, line.rstrip("\n"), properties)
    if n % 1000 == 0:
        channel.tx_commit()
channel.tx_commit()
connection.close()
