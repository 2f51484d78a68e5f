import assert from "node:assert/strict";
import { test } from "node:test";
import type * as acp from "@agentclientprotocol/sdk";
import { SESSION } from "./fake-server";
import { TestChat } from "./test-chat";
import { diffContent, textContent } from "./updates";

const RPC_ID = "from-server";
const OPTIONS = [
  { optionId: "yes", kind: "allow_once", name: "Allow once" },
  { optionId: "no", kind: "reject_once", name: "Reject" },
];

/** Starts a chat in which the server has sent a request, and returns it with what the view shows. */
async function startWithRequest(method: string, params: object) {
  const chat = await TestChat.start();
  chat.server.send({ id: RPC_ID, method, params: { sessionId: SESSION, ...params } });
  await chat.flush();
  const [request] = chat.status.requests;
  assert.ok(request);
  return { chat, request };
}

function startWithApproval(fields: Partial<acp.ToolCallUpdate> = {}) {
  const toolCall = { toolCallId: "call", title: "Act", ...fields };
  return startWithRequest("session/request_permission", { toolCall, options: OPTIONS });
}

test("an approval shows the whole command once, with the reason for asking", async () => {
  const content = [textContent("`rm -r build`"), textContent("It deletes files.")];
  const { request } = await startWithApproval({ rawInput: { command: "rm -r build" }, content });
  assert.ok(request.kind === "approval");
  assert.equal(request.command, "rm -r build");
  assert.equal(request.text, "It deletes files.");
});

test("the change in an approval can be reviewed in full", async () => {
  const diff = diffContent("/project/a", "1", "2");
  const { chat, request } = await startWithApproval({ content: [diff, diffContent("/project/b", "", "3")] });
  assert.deepEqual(chat.conversation.fullDiffs([request.id], "/project/a"), [diff]);
});

test("a rejection reaches the server with its reason, and the card goes", async () => {
  const { chat, request } = await startWithApproval();
  await chat.conversation.handleViewMessage({
    type: "approve",
    requestId: request.id,
    optionId: "no",
    reason: "Keep it",
  });
  await chat.flush();

  assert.deepEqual(chat.server.responseTo(RPC_ID), {
    outcome: { outcome: "selected", optionId: "no" },
    _meta: { reason: "Keep it" },
  });
  assert.deepEqual(chat.status.requests, []);
  assert.deepEqual(chat.closedRequestIds, [request.id]);
});

test("Stop cancels an approval", async () => {
  const { chat } = await startWithApproval();
  await chat.conversation.stop();
  await chat.flush();
  assert.deepEqual(chat.server.responseTo(RPC_ID), { outcome: { outcome: "cancelled" } });
});

test("an approval goes when the server takes it back", async () => {
  const { chat } = await startWithApproval();
  chat.server.send({ method: "$/cancel_request", params: { requestId: RPC_ID } });
  await chat.flush();
  assert.deepEqual(chat.status.requests, []);
});

for (const [values, response] of [
  [{ way: "Down" }, { action: "accept", content: { way: "Down" } }],
  [undefined, { action: "decline" }],
] as const) {
  test(`a question shows its choices, and the user can ${response.action} it`, async () => {
    const properties = { way: { type: "string", enum: ["Up", "Down"] } };
    const form = { mode: "form", message: "Which way?", requestedSchema: { type: "object", properties } };
    const { chat, request } = await startWithRequest("elicitation/create", form);
    assert.ok(request.kind === "question");
    assert.deepEqual(request.fields, [{ name: "way", title: "way", choices: ["Up", "Down"] }]);

    await chat.conversation.handleViewMessage({ type: "answer", requestId: request.id, values });
    await chat.flush();
    assert.deepEqual(chat.server.responseTo(RPC_ID), response);
  });
}
