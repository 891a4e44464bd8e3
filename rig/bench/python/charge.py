"""The function that every Python contender runs. It appends each order's stamp to a file, which the benchmark checks and times."""
import os
import struct

stamps = os.open(os.environ["BENCH_STAMPS"], os.O_WRONLY | os.O_APPEND)


def charge(order):
    total = sum(item["quantity"] * item["price"] for item in order["items"])
    if abs(total - order["total"]) > 0.005:
        raise ValueError("the total is wrong")
    os.write(stamps, struct.pack(">III", order["customer"], order["seq"], order["id"]))
