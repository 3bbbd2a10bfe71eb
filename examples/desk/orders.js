// The desk's find_order tool, on the stock NATS client.
import { connect } from "@nats-io/transport-node";

const orders = new Map([["A1", { chargedCents: 4900, delivery: "lost in transit" }]]);

function findOrder({ id }) {
  if (!orders.has(id)) throw new Error(`there is no order ${id}`);
  return orders.get(id);
}

const nc = await connect({ servers: process.env.LLMBUS_NATS ?? "127.0.0.1:4222", token: process.env.LLMBUS_TOKEN, maxReconnectAttempts: -1 });
process.once("SIGTERM", () => nc.drain());

// With a queue group, each call goes to just one of the processes that serve the tool.
for await (const msg of nc.subscribe("llmbus-api.tool.find_order", { queue: "q" })) {
  try {
    msg.respond(JSON.stringify({ result: findOrder(msg.json().arguments) }));
  } catch (error) {
    msg.respond(JSON.stringify({ result: error.message, isError: true }));
  }
}
