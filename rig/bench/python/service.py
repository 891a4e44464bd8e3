"""The function behind FastAPI, in its fastest form: no thread, no validation and no body in the reply."""
from fastapi import FastAPI, Request, Response

from charge import charge

app = FastAPI()


@app.post("/orders")
async def orders(request: Request):
    charge(await request.json())
    return Response(status_code=204)
