// An HTTP handler for weir. Usage: node server.mjs [PORT]
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

const server = createServer(async (request, response) => {
  try {
    const order = await json(request);
    if (order.amount < 0) {
      response.writeHead(422).end("negative amount"); // a dead letter at once
      return;
    }
    console.log(order.order_id, order.status);
    response.writeHead(204).end();
  } catch (error) {
    response.writeHead(500).end(String(error)); // retried
  }
});

server.listen(Number(process.argv[2] ?? 8080), "127.0.0.1", () => {
  console.log(`listening on http://127.0.0.1:${server.address().port}/orders`);
});
