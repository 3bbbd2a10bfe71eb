// A tool loop on the stock NATS client. The session holds the history, so each
// request carries only what is new.
import { randomUUID } from "node:crypto";
import { connect } from "@nats-io/transport-node";

const session = process.env.SESSION ?? randomUUID();
const nc = await connect({ servers: process.env.LLMBUS_NATS ?? "127.0.0.1:4222", token: process.env.LLMBUS_TOKEN });

const tools = [
  {
    name: "get_weather",
    description: "The weather in a city, now.",
    parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
  },
];

function runTool({ id, name, arguments: args }) {
  const result = (text, isError) => ({ type: "tool-result", toolCallId: id, content: [{ type: "text", text }], isError });
  if (name !== "get_weather") return result(`there is no tool named ${name}`, true);
  try {
    return result(`21 °C and sunny in ${JSON.parse(args).city}`, false);
  } catch (error) {
    return result(error.message, true);
  }
}

async function ask(content) {
  const request = { session, route: process.env.ROUTE, messages: [{ role: "user", content }], tools };
  const reply = await nc.request("llmbus-api.call", JSON.stringify(request), { timeout: 10 * 60_000 });
  const outcome = reply.json();
  if (outcome.failure) throw new Error(`${outcome.failure.code}: ${outcome.failure.message}`);
  return outcome.message.content;
}

// Every event is a CloudEvent on a subject of its session, so watching retries takes one subscription.
nc.subscribe(`llmbus.${session}.retry`, {
  callback(error, msg) {
    const event = error ? undefined : msg.json();
    if (event?.type === "llm/retry") console.error(`[${event.data.failure.code}: retry in ${event.data.delayMs} ms]`);
  },
});

const maxSteps = 10;
try {
  let input = process.argv[2] ?? "What is the weather in Lisbon?";
  for (let step = 1; ; step++) {
    const blocks = await ask(input);
    for (const block of blocks) if (block.type === "text") console.log(block.text);
    const calls = blocks.filter((block) => block.type === "tool-call");
    if (calls.length === 0) break;
    if (step === maxSteps) throw new Error(`still calling tools after ${maxSteps} steps`);
    for (const call of calls) console.error(`[${call.name} ${call.arguments}]`);
    input = calls.map(runTool);
  }
  console.error(`[llmbus explain ${session}]`);
} finally {
  await nc.close();
}
