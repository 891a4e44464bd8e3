#!/usr/bin/env python3
"""A worker that handles one message at a time.

weir run --topic orders --group billing --workers 4 -- python3 worker.py
"""
import json
import sys
import traceback


def handle(event):
    """Returns the reply, or raises to have the message retried."""
    order = event["data"]
    if order["amount"] < 0:
        return {"outcome": "permanent", "error": "negative amount"}
    print(f"{order['order_id']} {order['status']}", flush=True)
    return {"outcome": "done"}


# Connect to databases and load models before this loop: weir sends nothing until it begins.
with open(3, "w") as replies:
    for line in sys.stdin.buffer:  # It ends when weir wants this worker to exit.
        event = json.loads(line)
        try:
            reply = handle(event)
        except Exception as error:
            traceback.print_exc()
            reply = {"outcome": "failed", "error": repr(error)[:1000]}
        replies.write(json.dumps({"seq": event["weirseq"], **reply}) + "\n")
        replies.flush()
