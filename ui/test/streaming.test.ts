import assert from "node:assert/strict";
import { test } from "node:test";
import { TestChat } from "./test-chat";
import { answerChunk, subagentStart } from "./updates";

test("a burst of chunks reaches the view as one message, which holds only the item that grew", async () => {
  const chat = await TestChat.start();
  await chat.send("Count");
  chat.viewMessages.length = 0;
  for (const text of ["one ", "two ", "three"]) chat.server.sendUpdate(answerChunk(text));
  await chat.flush();

  const itemCounts = chat.viewMessages.map((message) => message.type === "state" && message.items.length);
  assert.deepEqual(itemCounts, [1]);
  assert.deepEqual(chat.lines, ["user: Count", "answer: one two three"]);
});

test("a new view is sent every item", async () => {
  const chat = await TestChat.start();
  await chat.send("Hello");
  chat.conversation.resetView();
  await chat.flush();

  const message = chat.viewMessages.at(-1);
  assert.ok(message?.type === "state" && message.reset);
  assert.deepEqual(chat.lines, ["user: Hello"]);
});

test("the updates of an unknown session are ignored", async () => {
  const chat = await TestChat.start();
  chat.server.sendUpdate(answerChunk("Not for this chat."), "other");
  await chat.flush();
  assert.deepEqual(chat.lines, []);
});

test("a subagent's notice reaches the status line, but its usage does not replace the session's", async () => {
  const chat = await TestChat.start();
  chat.server.sendUpdate(subagentStart("child"));
  chat.server.sendUpdate({ sessionUpdate: "usage_update", used: 10, size: 100 });
  chat.server.sendUpdate({ sessionUpdate: "usage_update", used: 99, size: 100 }, "child");
  chat.server.sendUpdate({ sessionUpdate: "notice", severity: "info", title: "Retrying" }, "child");
  await chat.flush();

  assert.equal(chat.status.usage?.used, 10);
  assert.equal(chat.status.notice?.title, "Retrying");
  assert.deepEqual(chat.lines, ["subagent"]);
});
