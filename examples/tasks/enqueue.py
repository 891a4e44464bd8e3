#!/usr/bin/env python3
"""Enqueues jobs for tasks.py, on the broker in WEIR_BROKER. As a program it enqueues a few, on the topic in its argument."""
import json
import subprocess
import sys
import time
import uuid

TOPIC = "mail"


def enqueue(task, *args, key=None, countdown=0, **kwargs):
    """Jobs with the same key run one at a time, in order. Without a key, a job waits for no other."""
    job = {"task": task, "args": args, "kwargs": kwargs, "key": str(uuid.uuid4() if key is None else key)}
    if countdown:
        job["eta"] = time.time() + countdown
    subprocess.run(["weir", "publish", "--topic", TOPIC, "--create", "--key", "json:key"], input=json.dumps(job), text=True, check=True)


if __name__ == "__main__":
    TOPIC = sys.argv[1] if len(sys.argv) > 1 else TOPIC
    enqueue("send_mail", "ada@example.com", subject="reminder", countdown=5)
    enqueue("send_mail", "ada@example.com", subject="welcome", key="ada")
    enqueue("send_mail", "ada@example.com", subject="receipt", key="ada")
    enqueue("send_mail", "nobody", subject="welcome")
    enqueue("build_report", seconds=1)
