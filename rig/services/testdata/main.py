# A FastAPI service that knows nothing of weir.
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel


class Order(BaseModel):
    order_id: str
    cents: int
    note: str | None = None


app = FastAPI()
orders: dict[str, Order] = {}


@app.post("/orders/", status_code=201)
async def create_order(order: Order):
    if order.order_id in orders:
        raise HTTPException(status_code=409, detail="Order already exists")
    orders[order.order_id] = order
    return order


@app.get("/orders/")
async def read_orders():
    return list(orders.values())
