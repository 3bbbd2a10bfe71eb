// A tool loop on the stock openai package. Only the base URL is needed to use
// llmbus; the session header keeps the whole loop in one log.
import { randomUUID } from "node:crypto";
import OpenAI from "openai";

const session = process.env.SESSION ?? randomUUID();
const client = new OpenAI({
  baseURL: process.env.OPENAI_BASE_URL ?? "http://127.0.0.1:4280/v1",
  apiKey: process.env.LLMBUS_TOKEN ?? "none",
  defaultHeaders: { "X-Llmbus-Session": session },
});

const tools = [
  {
    type: "function",
    function: {
      name: "get_weather",
      description: "The weather in a city, now.",
      parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
    },
  },
];

function runTool({ name, arguments: args }) {
  if (name !== "get_weather") return `Error: there is no tool named ${name}`;
  try {
    return `21 °C and sunny in ${JSON.parse(args).city}`;
  } catch (error) {
    return `Error: ${error.message}`;
  }
}

async function ask(messages) {
  const request = { model: process.env.MODEL ?? "", messages, tools };
  const headers = { "Idempotency-Key": randomUUID() };
  const stream = client.chat.completions.stream(request, { headers });
  let shown = false;
  stream.on("content", (text) => {
    shown = true;
    process.stdout.write(text);
  });
  try {
    return await stream.finalMessage();
  } catch (error) {
    if (!shown) throw error;
    // The stream broke, but the call goes on. The same key fetches the attempt that succeeds.
    console.error(`\n[broken off: ${error.message}]`);
    const { message } = (await client.chat.completions.create(request, { headers })).choices[0];
    process.stdout.write(message.content ?? "");
    return message;
  }
}

const maxSteps = 10;
const messages = [{ role: "user", content: process.argv[2] ?? "What is the weather in Lisbon?" }];
for (let step = 1; ; step++) {
  const message = await ask(messages);
  if (!message.tool_calls?.length) break;
  if (step === maxSteps) throw new Error(`still calling tools after ${maxSteps} steps`);
  messages.push(message);
  for (const call of message.tool_calls) {
    console.error(`[${call.function.name} ${call.function.arguments}]`);
    messages.push({ role: "tool", tool_call_id: call.id, content: runTool(call.function) });
  }
}
console.log();
console.error(`[llmbus explain ${session}]`);
