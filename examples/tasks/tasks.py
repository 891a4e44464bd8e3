#!/usr/bin/env python3
"""Tasks in the manner of a task queue, and the worker that runs them. docs/guides/from-celery.md explains it."""
import json
import signal
import sys
import time
import traceback


class Reject(Exception):
    """No retry can help, so the job becomes a dead letter at once."""


class Later(Exception):
    """Later(60) runs the job again in a minute, and uses up no attempt."""


def send_mail(to, subject):
    if "@" not in to:
        raise Reject(f"{to} is no address")
    print(f"mailed {subject} to {to}")


def build_report(seconds):
    try:
        time.sleep(seconds)
        print("built the report")
    finally:
        print("cleaned up")


TASKS = {task.__name__: task for task in [send_mail, build_report]}


def run(event):
    """Runs the job in an event, and returns the reply."""
    try:
        job = event["data"]
        if job.get("eta", 0) > time.time():
            return {"outcome": "scheduled", "delay": job["eta"] - time.time()}
        TASKS[job["task"]](*job.get("args", []), **job.get("kwargs", {}))
        return {"outcome": "done"}
    except Later as later:
        return {"outcome": "postponed", "delay": later.args[0]}
    except Reject as error:
        return {"outcome": "permanent", "error": str(error)[:1000]}
    except Exception as error:
        traceback.print_exc()
        return {"outcome": "failed", "error": repr(error)[:1000]}


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that finally blocks run at the time limit
    with open(3, "w") as replies:
        for line in sys.stdin.buffer:
            event = json.loads(line)
            print(json.dumps({"seq": event["weirseq"], **run(event)}), file=replies, flush=True)
