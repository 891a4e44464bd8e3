#!/usr/bin/env python3
"""Books each payment exactly once, and emits its receipt from the same transaction. See README.md."""
import json
import os
import sys

import psycopg

RECORD = """INSERT INTO weir_inbox (grp, id, content, owner, expires_ms)
VALUES (%s, decode(%s, 'hex'), %s::bigint, 0, %s::bigint + extract(epoch FROM now()) * 1000) ON CONFLICT DO NOTHING"""
BOOK = """INSERT INTO accounts (id, cents) VALUES (%(account)s, %(cents)s)
ON CONFLICT (id) DO UPDATE SET cents = accounts.cents + excluded.cents RETURNING cents"""
EMIT = "INSERT INTO weir_outbox (topic, msg_key, body) VALUES (%s, %s, %s)"


def connect():
    # With this timeout, the server takes back the locks of a worker that freezes.
    return psycopg.connect(os.environ["SHOP_DB"], autocommit=True, options="-c idle_in_transaction_session_timeout=10s")


def book(db, event):
    payment = event["data"]
    with db.transaction():
        if db.execute(RECORD, event["weirinbox"].split()).rowcount == 0:
            return  # It has been booked before.
        (balance,) = db.execute(BOOK, payment).fetchone()
        receipt = {"payment_id": payment["payment_id"], "account": payment["account"], "balance": balance}
        db.execute(EMIT, ("receipts", payment["account"], json.dumps(receipt)))


db = connect()
with open(3, "w") as replies:
    for line in sys.stdin.buffer:
        event = json.loads(line)
        try:
            if db.closed:
                db = connect()
            book(db, event)
            reply = {"outcome": "done"}
        except psycopg.OperationalError as error:  # The database is away, which is not the payment's fault.
            reply = {"outcome": "postponed", "error": str(error)}
        except Exception as error:
            reply = {"outcome": "failed", "error": repr(error)}
        print(json.dumps({"seq": event["weirseq"], **reply}), file=replies, flush=True)
