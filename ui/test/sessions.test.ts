import assert from "node:assert/strict";
import { test } from "node:test";
import { ErrorCode } from "../src/chat/acp-client";
import { FakeServer, SESSION } from "./fake-server";
import { TestChat } from "./test-chat";
import { answerChunk, turnEnd, userChunk } from "./updates";

const RESIDENT = { isServerResident: true };

function refusingServer(method: string, code: number): FakeServer {
  const server = new FakeServer();
  server.refusals[method] = code;
  return server;
}

test("after a reconnection, the replay replaces what was shown", async () => {
  const chat = await TestChat.start();
  await chat.send("One");
  chat.server.sendUpdate(answerChunk("Half"));
  await chat.flush();

  const server = new FakeServer();
  server.history = [userChunk("One"), turnEnd("1"), userChunk("Two"), answerChunk("Whole.")];
  await chat.connect(SESSION, server);
  assert.deepEqual(chat.lines, ["user: One", "user: Two", "answer: Whole."]);
  assert.equal(chat.status.isBusy, false);
  assert.deepEqual(chat.handedBack, []);
});

test("an undo reloads the session, and is not announced as a finished turn", async () => {
  const chat = await TestChat.start();
  chat.server.history = [userChunk("Kept")];
  await chat.send("/undo turn 2");
  chat.server.sendUpdate(answerChunk("Took back a turn."));
  chat.server.endPrompt(0);
  await chat.flush();

  assert.deepEqual(chat.lines, ["user: Kept"]);
  assert.deepEqual(chat.turnOutcomes, []);
  assert.deepEqual(chat.server.received("session/close"), []);
});

test("another client's undo reloads the session", async () => {
  const chat = await TestChat.start(RESIDENT);
  chat.server.history = [userChunk("Kept")];
  chat.server.sendTurnChange({ state: "idle", isOwn: false, key: "other", rewound: true });
  await chat.flush();
  assert.deepEqual(chat.lines, ["user: Kept"]);
});

test("an editor gets a new session if its last one has gone", async () => {
  const chat = new TestChat();
  await chat.connect("gone", refusingServer("session/load", ErrorCode.unknownSession));
  assert.equal(chat.status.phase, "ready");
  assert.equal(chat.conversation.sessionId, SESSION);
});

test("the dashboard is told if the session that it asked for has gone", async () => {
  const chat = new TestChat(RESIDENT);
  await chat.connect("gone", refusingServer("session/load", ErrorCode.unknownSession));
  assert.equal(chat.status.obstacle?.title, "The session did not open");
  assert.equal(chat.conversation.sessionId, "");
});

test("with no model, the chat offers setup and hands prompts back", async () => {
  const chat = new TestChat();
  await chat.connect(undefined, refusingServer("session/new", ErrorCode.authRequired));
  await chat.send("Hello");
  assert.equal(chat.status.obstacle?.remedy, "setup");
  assert.deepEqual(chat.handedBack, ["Hello"]);
});

test("a resident host is sent again, with the same key, only the prompt that it had not confirmed", async () => {
  const chat = await TestChat.start(RESIDENT);
  await chat.send("confirmed", "unconfirmed");
  const [confirmedKey = "", unconfirmedKey] = chat.server.promptKeys();
  chat.server.sendTurnChange({ state: "running", isOwn: true, key: confirmedKey });
  await chat.flush();

  await chat.connect(SESSION);
  assert.deepEqual(chat.server.promptKeys(), [unconfirmedKey]);
});

test("a resent prompt that had arrived after all is shown once", async () => {
  const chat = await TestChat.start(RESIDENT);
  await chat.send("Once");
  await chat.connect(SESSION);

  const [key = ""] = chat.server.promptKeys();
  chat.server.sendTurnChange({ state: "running", isOwn: false, key });
  chat.server.sendUpdate(userChunk("Once"));
  await chat.flush();
  assert.deepEqual(chat.lines, ["user: Once"]);
});

test("a queued prompt that the user stopped is not sent again", async () => {
  const chat = await TestChat.start(RESIDENT);
  await chat.send("running", "stopped");
  const [runningKey] = chat.server.promptKeys();
  await chat.conversation.stop();

  await chat.connect(SESSION);
  assert.deepEqual(chat.server.promptKeys(), [runningKey]);
});

test("a server that is not resident is never sent a prompt twice", async () => {
  const chat = await TestChat.start();
  await chat.send("Once");
  await chat.connect(SESSION);
  assert.deepEqual(chat.server.promptKeys(), []);
});

test("a prompt that is lost three times is handed back", async () => {
  const chat = await TestChat.start(RESIDENT);
  await chat.send("Too large");
  const resendCounts = [];
  for (let attempt = 0; attempt < 3; attempt++) {
    await chat.connect(SESSION);
    resendCounts.push(chat.server.promptKeys().length);
  }
  assert.deepEqual(resendCounts, [1, 1, 0]);
  assert.deepEqual(chat.handedBack, ["Too large"]);
});
