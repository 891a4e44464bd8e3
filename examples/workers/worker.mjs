#!/usr/bin/env node
// A worker that handles many messages at once. weir never gives it two of one key.
//
// weir run --topic orders --group billing --workers 2 --worker-concurrency 100 -- node worker.mjs
import { writeFileSync } from "node:fs";
import { createInterface } from "node:readline";

// handle returns the reply, or throws to have the message retried.
async function handle(event) {
  const order = event.data;
  if (order.amount < 0) {
    return { outcome: "permanent", error: "negative amount" };
  }
  console.log(order.order_id, order.status);
  return { outcome: "done" };
}

async function answer(event) {
  const reply = await handle(event).catch((error) => {
    console.error(error);
    return { outcome: "failed", error: String(error).slice(0, 1000) };
  });
  writeFileSync(3, JSON.stringify({ seq: event.weirseq, ...reply }) + "\n");
}

// Await connections before this line: weir sends nothing until the input is read.
createInterface({ input: process.stdin })
  .on("line", (line) => answer(JSON.parse(line)))
  .on("close", () => process.exit()); // weir ends the input only when it needs no more replies.
