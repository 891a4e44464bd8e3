#!/usr/bin/env python3
"""A command handler for weir: it runs once for each message."""
import json
import os
import sys

order = json.load(sys.stdin)
if order["amount"] < 0:
    print("negative amount", file=sys.stderr)
    sys.exit(65)  # a dead letter at once; an exception would be retried
print(f"{os.environ['WEIR_MESSAGE_KEY']} {order['status']}\n", end="")
