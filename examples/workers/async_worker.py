#!/usr/bin/env python3
"""A worker that handles many messages at once. weir never gives it two of one key.

weir run --topic orders --group billing --workers 2 --worker-concurrency 100 -- python3 async_worker.py
"""
import asyncio, json, sys, traceback


async def handle(event):
    """Returns the reply, or raises to have the message retried."""
    order = event["data"]
    if order["amount"] < 0:
        return {"outcome": "permanent", "error": "negative amount"}
    await asyncio.sleep(0.01)  # stands for a call to a database
    print(f"{order['order_id']} {order['status']}", flush=True)
    return {"outcome": "done"}


async def answer(event, replies):
    try:
        reply = await handle(event)
    except Exception as error:
        traceback.print_exc()
        reply = {"outcome": "failed", "error": repr(error)[:1000]}
    print(json.dumps({"seq": event["weirseq"], **reply}), file=replies, flush=True)


async def main(replies):
    # Connect to databases here: weir sends nothing until the input is read.
    lines = asyncio.StreamReader(limit=2**30)  # The default refuses a line above 64 KB.
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)
    async with asyncio.TaskGroup() as tasks:  # Python 3.11
        async for line in lines:
            tasks.create_task(answer(json.loads(line), replies))


asyncio.run(main(open(3, "w")))
