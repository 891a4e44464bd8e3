"""The function in a worker, which takes single messages or batches."""
import json
import sys

from charge import charge

with open(3, "w") as replies:
    for line in sys.stdin.buffer:
        parsed = json.loads(line)
        events = parsed if isinstance(parsed, list) else [parsed]
        for event in events:
            charge(event["data"])
        replies.write(json.dumps({"seq": events[0]["weirseq"], "outcome": "done"}) + "\n")
        replies.flush()
