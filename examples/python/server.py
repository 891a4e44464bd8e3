#!/usr/bin/env python3
"""An HTTP handler for weir. Usage: server.py [PORT]"""
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Orders(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # keeps connections open

    def do_POST(self):
        order = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if order["amount"] < 0:
            return self.reply(422, b"negative amount")  # a dead letter at once
        print(f"{order['order_id']} {order['status']}\n", end="", flush=True)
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
