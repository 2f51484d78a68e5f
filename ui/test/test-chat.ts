/** A conversation with a fake server on one side, and on the other a record of what a view would show. */

import assert from "node:assert/strict";
import { mock } from "node:test";
import { setImmediate } from "node:timers/promises";
import { Conversation } from "../src/chat/conversation";
import type { ChatItem, ChatStatus, MessageToView } from "../src/chat/messages";
import { FakeServer } from "./fake-server";

mock.timers.enable({ apis: ["setTimeout"] });

export class TestChat {
  readonly conversation: Conversation;
  server = new FakeServer();
  readonly viewMessages: MessageToView[] = [];
  readonly turnOutcomes: string[] = [];
  readonly closedRequestIds: string[] = [];
  /** The prompts for which `send` returned false, or that came back to the view as unsent. */
  readonly handedBack: string[] = [];
  private items = new Map<string, ChatItem>();
  private latestStatus?: ChatStatus;

  constructor({ isServerResident } = { isServerResident: false }) {
    this.conversation = new Conversation({
      name: "test",
      version: "0",
      isServerResident,
      folders: () => ["/project"],
      postToView: (message) => this.record(message),
      onTurnEnded: (outcome) => this.turnOutcomes.push(outcome),
      onRequestOpened: () => {},
      onRequestClosed: (id) => this.closedRequestIds.push(id),
    });
  }

  static async start(options?: { isServerResident: boolean }): Promise<TestChat> {
    const chat = new TestChat(options);
    await chat.connect();
    return chat;
  }

  get status(): ChatStatus {
    assert.ok(this.latestStatus);
    return this.latestStatus;
  }

  /** Each item on show, as its kind and text. */
  get lines(): string[] {
    return [...this.items.values()].map((item) =>
      "text" in item ? `${item.kind}: ${item.text}` : item.kind,
    );
  }

  /** Connects to a server, in place of any earlier one. */
  async connect(sessionId?: string, server = new FakeServer()): Promise<void> {
    this.server = server;
    void this.conversation.connect(server.stream, sessionId);
    await this.flush();
  }

  /** Sends prompts, without waiting for their turns to end. */
  async send(...texts: string[]): Promise<void> {
    for (const text of texts) {
      void this.conversation.send(text, []).then((hasRun) => {
        if (!hasRun) this.handedBack.push(text);
      });
    }
    await this.flush();
  }

  /** Lets all the messages in flight arrive, and then the view be updated. */
  async flush(): Promise<void> {
    await setImmediate();
    mock.timers.tick(1_000);
  }

  private record(message: MessageToView): void {
    this.viewMessages.push(message);
    if (message.type === "unsent") this.handedBack.push(message.text);
    if (message.type !== "state") return;

    if (message.reset) this.items.clear();
    for (const item of message.items) this.items.set(item.id, item);
    this.latestStatus = message.status;
  }
}
