import assert from "node:assert/strict";
import { test } from "node:test";
import type * as acp from "@agentclientprotocol/sdk";
import { mergeDiffsByPath } from "../src/chat/diffs";
import { Transcript } from "../src/chat/transcript";
import { answerChunk, callUpdate, diffContent, subagentStart, textContent, userChunk } from "./updates";

function play(...updates: acp.SessionUpdate[]): Transcript {
  const transcript = new Transcript("s");
  for (const update of updates) transcript.applyUpdate("s", update);
  return transcript;
}

function texts(transcript: Transcript): string[] {
  return [...transcript.items.values()].map((item) => ("text" in item ? item.text : item.kind));
}

test("chunks join within their own session, and only what changed is sent again", () => {
  const transcript = play(subagentStart("c"));
  transcript.applyUpdate("c", answerChunk("one "));
  transcript.applyUpdate("s", answerChunk("mine"));
  transcript.takeChangedItems();
  transcript.applyUpdate("c", answerChunk("two"));
  assert.deepEqual(transcript.takeChangedItems(), [
    { kind: "answer", text: "one two", id: "1", parentId: "0" },
  ]);
});

test("a thought, a tool call and the end of a turn each start a new answer", () => {
  const thought = { sessionUpdate: "agent_thought_chunk", content: { type: "text", text: "hm" } } as const;
  const transcript = play(thought, answerChunk("a"), callUpdate("1", {}), answerChunk("b"));
  transcript.endTurn();
  transcript.applyUpdate("s", answerChunk("c"));
  assert.deepEqual(texts(transcript), ["hm", "a", "", "b", "c"]);
});

test("a replayed prompt is one message with the names of its attachments", () => {
  const resource = { uri: "editor:selection", text: "x" };
  const transcript = play(userChunk("Look"), {
    sessionUpdate: "user_message_chunk",
    content: { type: "resource", resource },
  });
  assert.deepEqual(transcript.takeChangedItems(), [
    { kind: "user", text: "Look", attachmentNames: ["selection"], id: "0", parentId: undefined },
  ]);
});

test("an error that came as a notice is not shown again when the turn ends", () => {
  const transcript = play({ sessionUpdate: "notice", severity: "error", title: "Out of credit" });
  transcript.endTurn("Out of credit");
  assert.deepEqual(texts(transcript), ["Out of credit"]);
});

test("a tool card keeps the fields that an update leaves out", () => {
  const transcript = play(
    callUpdate("1", { title: "Read a", kind: "read", locations: [{ path: "/a", line: 7 }] }),
    callUpdate("1", { content: [textContent("early")] }),
    callUpdate("1", { content: [textContent("late")] }),
    callUpdate("1", { status: "completed" }),
  );
  const [card, ...others] = transcript.items.values();
  assert.ok(card?.kind === "call");
  assert.deepEqual(others, []);
  assert.deepEqual(
    [card.title, card.toolKind, card.location, card.text, card.status],
    ["Read a", "read", "/a:7", "late", "completed"],
  );
});

test("a subagent's call does not overwrite its parent's call with the same id", () => {
  const transcript = play(callUpdate("1", { content: [textContent("parent")] }), subagentStart("c"));
  transcript.applyUpdate("c", callUpdate("1", { content: [textContent("child")] }));
  assert.deepEqual(texts(transcript), ["parent", "subagent", "child"]);
});

test("a tool card shows the start of a long diff, and the whole is kept for review", () => {
  const diff = diffContent("/a", "old\n", "new\n".repeat(59));
  const transcript = play(callUpdate("1", { content: [diff] }));
  const [card] = transcript.items.values();
  assert.ok(card?.kind === "call");
  assert.deepEqual(card.diffs, [
    { path: "/a", added: 59, removed: 1, lines: ["-old", ...Array(39).fill("+new")], omittedLineCount: 20 },
  ]);
  assert.deepEqual(transcript.fullDiffs.get(card.id), [diff]);
});

test("a subagent's card is updated when it stops, and a follow-up gets a new card", () => {
  const transcript = play(subagentStart("c"));
  assert.equal(transcript.hasRunningSubagents(), true);

  const state = { state: "idle", stopReason: "end_turn" } as const;
  transcript.applyUpdate("s", { sessionUpdate: "subagent_update", sessionId: "c", state });
  assert.equal(transcript.hasRunningSubagents(), false);

  transcript.applyUpdate("s", subagentStart("c"));
  const states = [...transcript.items.values()].map((item) => item.kind === "subagent" && item.state);
  assert.deepEqual(states, ["end_turn", "running"]);
});

test("a review spans a file's first change to its last", () => {
  const edits = [
    { path: "/a", oldText: "1", newText: "2" },
    { path: "/a", oldText: "2", newText: "3" },
  ];
  assert.deepEqual(mergeDiffsByPath(edits), [{ path: "/a", oldText: "1", newText: "3" }]);
});
