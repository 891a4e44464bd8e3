#!/usr/bin/env python3
"""A command handler for weir that takes the tenant from the topic's name."""
import json
import os
import sys

tenant = os.environ["WEIR_MESSAGE_TOPIC"].removeprefix("tenant-")
event = json.load(sys.stdin)
if event["amount"] < 0:
    print("negative amount", file=sys.stderr)
    sys.exit(65)  # a dead letter at once
print(f"{tenant} {event['invoice']} {event['status']}\n", end="")
