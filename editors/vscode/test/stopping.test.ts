import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import type * as acp from "@agentclientprotocol/sdk";
import { Conversation } from "../src/chat/conversation";

/** Sends two prompts and stops them. The server has finished the first by then, and gives `answer` to the second. */
async function stopQueuedPrompt(answer: acp.PromptResponse) {
  const toClient = new TransformStream();
  const writer = toClient.writable.getWriter();
  const reply = (id: unknown, result: unknown) => void writer.write({ jsonrpc: "2.0", id, result });
  const methods: string[] = [];
  const prompts: unknown[] = [];
  const writable = new WritableStream({
    write({ id, method }) {
      methods.push(method);
      if (method === "session/prompt") {
        prompts.push(id);
      } else if (method === "session/cancel") {
        reply(prompts[0], { stopReason: "end_turn" });
        reply(prompts[1], answer);
      } else {
        reply(id, { protocolVersion: 1, sessionId: "s" });
      }
    },
  });

  const ignore = () => {};
  const conversation = new Conversation({
    name: "test",
    version: "0",
    folders: () => ["/project"],
    post: ignore,
    sessionOpened: ignore,
    turnEnded: ignore,
    asked: ignore,
    settled: ignore,
  });
  await conversation.connect({ readable: toClient.readable, writable });
  const sent = [conversation.send("first", []), conversation.send("second", [])];
  while (prompts.length < 2) await setImmediate();
  await conversation.stop();

  const [, hasRun] = await Promise.all(sent);
  return { isHandedBack: !hasRun, isReloaded: methods.includes("session/load") };
}

test("Stop hands back a prompt that the server withdrew", async () => {
  const outcome = await stopQueuedPrompt({
    stopReason: "cancelled",
    _meta: { talaria: { withdrawn: true } },
  });
  assert.deepEqual(outcome, { isHandedBack: true, isReloaded: false });
});

for (const stopReason of ["cancelled", "end_turn"] as const) {
  test(`a prompt that began as Stop was pressed and ends with ${stopReason} is shown, not handed back`, async () => {
    assert.deepEqual(await stopQueuedPrompt({ stopReason }), { isHandedBack: false, isReloaded: true });
  });
}
