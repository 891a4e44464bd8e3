#!/usr/bin/env python3
"""Enqueues a few jobs for tasks.py, on the broker in WEIR_BROKER. Its argument is the topic, by default mail."""
import json
import subprocess
import sys
import time
import uuid

TOPIC = sys.argv[1] if len(sys.argv) > 1 else "mail"


def enqueue(task, *args, key=None, countdown=0, **kwargs):
    """Jobs with the same key run one at a time, in order. Without a key, a job waits for no other."""
    job = {"task": task, "args": args, "kwargs": kwargs, "key": key or str(uuid.uuid4())}
    if countdown:
        job["eta"] = time.time() + countdown
    subprocess.run(["weir", "publish", "--topic", TOPIC, "--create", "--key", "json:key"], input=json.dumps(job), text=True, check=True)


enqueue("send_mail", "ada@example.com", subject="reminder", countdown=5)
enqueue("send_mail", "ada@example.com", subject="welcome", key="ada")
enqueue("send_mail", "ada@example.com", subject="receipt", key="ada")
enqueue("send_mail", "nobody", subject="welcome")
enqueue("build_report", seconds=1)
