// Counts users and limits payments from Node.js, through the standard Redis client.
//
//     npm install && node sender.js 127.0.0.1 7440

import { createClient } from "redis";

const [host, port] = process.argv.slice(2);
const client = createClient({ url: `redis://${host}:${port}`, password: process.env.FOOTFALL_TOKEN, RESP: 3 });
await client.on("error", console.error).connect();
const call = (method, ...words) => client.sendCommand([`FF.${method}`, ...words.map(String)]);

await call("CREATE", "node-users", "KIND", "fixed");
// Calls that are not awaited one by one share a round trip. Ids travel as text, so a BigInt is exact.
const users = ["ann", 42, "42", 9007199254740992n, 9007199254740993n];
await Promise.all(users.map((user) => call("RECORD", "node-users", user, "KEY", "eu")));
const { count } = await call("COUNT", "node-users", "WINDOW", "5m");
console.log(`${count} active`);

await call("CREATE", "node-payments", "KIND", "events");
const limit = JSON.stringify({ window: "1h", sum: 30 });
for (const id of ["pay-1", "pay-2"]) {
  const { allowed } = await call("CHECK", "node-payments", "card-1", "VALUE", 19.99, "EVENT_ID", id, "LIMITS", limit);
  console.log(`${id} ${allowed ? "allowed" : "declined"}`);
}

await client.close();
