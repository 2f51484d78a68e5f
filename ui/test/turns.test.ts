import assert from "node:assert/strict";
import { test } from "node:test";
import type * as acp from "@agentclientprotocol/sdk";
import { Transcript } from "../src/chat/transcript";
import { collectChanges, findUndoableTurn, groupByParent, groupIntoTurns } from "../src/chat/turns";
import { callUpdate, diffContent, subagentStart, turnEnd } from "./updates";

/** Returns the turns of a chat with these prompts. A prompt with an id ends the turn of that id. */
function playPrompts(...prompts: { text: string; turnId?: string }[]) {
  const transcript = new Transcript("s");
  for (const { text, turnId } of prompts) {
    transcript.addPrompt([{ type: "text", text }]);
    transcript.addItem({ kind: "answer", text: "Done." });
    if (turnId) transcript.applyUpdate("s", turnEnd(turnId));
  }
  return groupIntoTurns([...transcript.items.values()]);
}

function edit(callId: string, path: string, status: acp.ToolCallStatus = "completed") {
  return callUpdate(callId, { status, content: [diffContent(path, "old\n", "new\n")] });
}

function changesOfFirstTurn(transcript: Transcript) {
  const itemsByParent = groupByParent(transcript.items.values());
  const [turn] = groupIntoTurns(itemsByParent.get(undefined) ?? []);
  assert.ok(turn);
  return { turnId: turn.id, ...collectChanges(turn, itemsByParent, ["/project"]) };
}

test("a turn has the id that the server gave it, and a prompt that never ran has none", () => {
  const turns = playPrompts(
    { text: "Edit" },
    { text: "/steer left", turnId: "first" },
    { text: "/steer with no turn running", turnId: "second" },
    { text: "Queued" },
  );
  assert.deepEqual(
    turns.map((turn) => turn.id),
    ["first", "second", undefined],
  );
});

test("Undo is offered on the last turn that did anything, and not while a turn runs", () => {
  const turns = playPrompts({ text: "One", turnId: "1" }, { text: "Two", turnId: "2" }, { text: "/help" });
  assert.equal(findUndoableTurn(turns, { isBusy: false })?.id, "2");
  assert.equal(findUndoableTurn(turns, { isBusy: true }), undefined);
});

test("a turn's changes add up its completed edits, and list what commands changed", () => {
  const transcript = new Transcript("s");
  const command = callUpdate("4", { _meta: { talaria: { changed: ["/project/a", "/project/built"] } } });
  for (const update of [
    edit("1", "/project/a"),
    edit("2", "/project/a"),
    edit("3", "/project/b", "failed"),
    command,
  ]) {
    transcript.applyUpdate("s", update);
  }

  const { editIds, editedFiles, otherPaths } = changesOfFirstTurn(transcript);
  assert.deepEqual(editIds, ["s/1", "s/2"]);
  assert.deepEqual(
    editedFiles.map(({ path, added }) => ({ path, added })),
    [{ path: "/project/a", added: 2 }],
  );
  assert.deepEqual(otherPaths, ["/project/built"]);
});

test("a turn that ends in a subagent has its id, and the subagent's edits except those in a worktree", () => {
  const transcript = new Transcript("s");
  transcript.applyUpdate("s", subagentStart("c"));
  transcript.applyUpdate("c", edit("1", "/project/a"));
  transcript.applyUpdate("c", edit("2", "/project-worktree/b"));
  transcript.applyUpdate("s", turnEnd("1"));

  const { turnId, editIds } = changesOfFirstTurn(transcript);
  assert.equal(turnId, "1");
  assert.deepEqual(editIds, ["c/1"]);
});
