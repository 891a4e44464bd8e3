#!/usr/bin/env node
// Files each receipt exactly once, in a database of its own. See README.md.
import { writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const { Pool } = createRequire(import.meta.url)("pg"); // unlike import, this also looks in NODE_PATH

const RECORD = `INSERT INTO weir_inbox (grp, id, content, owner, expires_ms)
VALUES ($1, decode($2, 'hex'), $3::bigint, 0, $4::bigint + extract(epoch FROM now()) * 1000) ON CONFLICT DO NOTHING`;
const FILE = "INSERT INTO receipts (account, payment_id, balance) VALUES ($1, $2, $3)";

// With this timeout, the server takes back the locks of a worker that freezes.
const pool = new Pool({ connectionString: process.env.MAIL_DB, idle_in_transaction_session_timeout: 10_000 });
pool.on("connect", (db) => db.on("error", console.error)); // A lost connection also fails its next query.
pool.on("error", () => {}); // The line above has logged it.

async function file(event) {
  const db = await pool.connect();
  try {
    await db.query("BEGIN");
    if ((await db.query(RECORD, event.weirinbox.split(" "))).rowCount === 1) {
      await db.query(FILE, [event.data.account, event.data.payment_id, event.data.balance]);
    }
    await db.query("COMMIT");
    db.release();
  } catch (error) {
    db.release(error); // This closes the connection, which rolls the transaction back.
    throw error;
  }
}

createInterface({ input: process.stdin })
  .on("line", async (line) => {
    const event = JSON.parse(line);
    const reply = await file(event).then(
      () => ({ outcome: "done" }),
      (error) => ({ outcome: "failed", error: String(error) }),
    );
    writeFileSync(3, JSON.stringify({ seq: event.weirseq, ...reply }) + "\n");
  })
  .on("close", () => process.exit());
