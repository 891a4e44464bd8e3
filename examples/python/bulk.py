#!/usr/bin/env python3
"""Writes batches of changed rows to SQLite, for weir run --batch. Usage: bulk.py [PORT [DATABASE]]"""
import json
import sqlite3
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

db = sqlite3.connect(sys.argv[2] if len(sys.argv) > 2 else ":memory:")
db.execute("CREATE TABLE IF NOT EXISTS stock (sku TEXT PRIMARY KEY, quantity INTEGER NOT NULL CHECK (quantity >= 0))")


def sku_of(event):
    """A tombstone has only its key: plain text, or the JSON of a record such as {"sku":"bolt"}."""
    key = unquote(event["weirkey"])
    return json.loads(key)["sku"] if key.startswith("{") else key


def apply(change):
    if change["op"] == "delete":
        db.execute("DELETE FROM stock WHERE sku = :sku", change)
    else:
        db.execute("INSERT OR REPLACE INTO stock VALUES (:sku, :quantity)", change)


def write(events):
    """Applies a batch in one transaction, and returns the entries of a 207."""
    failed, failed_keys = [], set()
    with db:
        for index, event in enumerate(events):
            if event["weirkey"] in failed_keys:  # weir sends it again, after the one that failed
                failed.append({"index": index, "status": 503})
                continue
            try:
                apply({"op": "delete", "sku": sku_of(event)} if event.get("weirtombstone") else event["data"])
            except (KeyError, TypeError, ValueError, OverflowError, sqlite3.IntegrityError, sqlite3.ProgrammingError) as error:
                failed.append({"index": index, "status": 422, "error": repr(error)})  # a dead letter at once
                failed_keys.add(event["weirkey"])
    return failed


class Changes(BaseHTTPRequestHandler):
    def do_POST(self):
        events = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        failed = write(events)
        print(f"wrote {len(events) - len(failed)} of {len(events)} changes", flush=True)
        body = json.dumps({"failed": failed}).encode()
        self.send_response_only(207)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


server = HTTPServer(("127.0.0.1", int(sys.argv[1]) if len(sys.argv) > 1 else 8080), Changes)
print(f"listening on http://127.0.0.1:{server.server_port}/changes", flush=True)
server.serve_forever()
