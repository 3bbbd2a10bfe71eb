// `npm test` runs this under `llmbus exec`, which replays testdata, so it needs no key and no server.
// The committed recording was made against `llmbus mock`, which cut the first answer short.
// To record against a real model: OPENAI_API_KEY=... LLMBUS_RECORD=all npm test
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { test } from "node:test";
import { promisify } from "node:util";

test("the answer rests on the weather tool", async () => {
  const { stdout, stderr } = await promisify(execFile)(process.execPath, ["agent.js", "What is the weather in Lisbon?"]);
  assert.match(stderr, /\[get_weather .*Lisbon/);
  assert.match(stdout, /21/);
});
