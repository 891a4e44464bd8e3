#!/usr/bin/env python3
"""Takes each order through its three steps, and refuses one that comes out of turn. Usage: service.py [PORT]"""
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

STEPS = ["created", "paid", "shipped"]
orders = {}  # the steps that each order has been through, as one record


class Orders(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # keeps connections open

    def do_POST(self):
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        step = STEPS.index(self.headers["Weir-Topic"])
        order = orders.setdefault(event["order_id"], {"steps": 0})
        if step > order["steps"]:
            print(f"{event['order_id']} is out of turn\n", end="", flush=True)
            return self.reply(422, b"an earlier step is missing")  # fails for good, so weir holds the order
        if step == order["steps"]:  # otherwise it is a repeat
            order.update(event, steps=step + 1)
            if STEPS[step] == "shipped":
                print(f"{order['order_id']} of {order['customer']}: paid {order['amount']}, shipped by {order['carrier']}\n", end="", flush=True)
        self.reply(200, b"")

    def reply(self, status, body):
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Server(ThreadingHTTPServer):
    request_queue_size = 128  # weir opens up to --concurrency connections at once


server = Server(("127.0.0.1", int(sys.argv[1]) if len(sys.argv) > 1 else 8080), Orders)
print(f"listening on http://127.0.0.1:{server.server_port}/orders", flush=True)
server.serve_forever()
