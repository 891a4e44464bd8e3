# A FastAPI service that knows nothing of weir or of schemas. It prints each order as the Python values that it got.
from datetime import timezone
from decimal import Decimal
from typing import Annotated, Literal

from fastapi import FastAPI, Header
from pydantic import AwareDatetime, Base64Bytes, BaseModel, StrictInt


class Country(BaseModel):
    code: str


class Address(BaseModel):
    city: str
    country: Country


class Order(BaseModel, extra="forbid"):
    source: str
    step: StrictInt
    order_id: StrictInt
    total: Decimal
    placed: AwareDatetime
    receipt: Base64Bytes
    status: Literal["NEW", "PAID"]
    tags: dict[str, str]
    address: Address
    coupon: str | None = None


app = FastAPI()


@app.post("/orders")
async def take_order(order: Order, weir_key: Annotated[str, Header()]):
    print(
        "got", order.source, order.step, weir_key, order.order_id, order.total, order.placed.astimezone(timezone.utc),
        order.receipt.hex(), order.status, order.tags, order.address.city, order.address.country.code, order.coupon,
        flush=True,
    )
