/** The server's end of an ACP connection. It opens sessions by itself, and a test answers everything else. */

import type * as acp from "@agentclientprotocol/sdk";
import type { TurnNotification } from "../src/chat/acp-client";

export const SESSION = "s";

interface Message {
  id?: string | number;
  method?: string;
  params?: { sessionId?: string; _meta?: { talaria?: { key: string } } };
  result?: unknown;
}

export class FakeServer {
  readonly stream: acp.Stream;
  /** The updates that loading a session replays. */
  history: acp.SessionUpdate[] = [];
  /** The error code with which to refuse each method. */
  refusals: Record<string, number> = {};
  private messages: Message[] = [];
  private writer: WritableStreamDefaultWriter;

  constructor() {
    const toClient = new TransformStream();
    this.writer = toClient.writable.getWriter();
    const writable = new WritableStream({ write: (message) => this.receive(message) });
    this.stream = { readable: toClient.readable, writable };
  }

  received(method: string): Message[] {
    return this.messages.filter((message) => message.method === method);
  }

  promptKeys(): string[] {
    return this.received("session/prompt").map((message) => message.params?._meta?.talaria?.key ?? "");
  }

  /** Returns the client's response to the request that was sent with this id. */
  responseTo(id: string): unknown {
    return this.messages.find((message) => message.id === id && !message.method)?.result;
  }

  send(message: object): void {
    // A write fails once the client has closed the connection, as some tests mean it to.
    this.writer.write({ jsonrpc: "2.0", ...message }).catch(() => {});
  }

  sendUpdate(update: acp.SessionUpdate, sessionId = SESSION): void {
    this.send({ method: "session/update", params: { sessionId, update } });
  }

  sendTurnChange(change: Omit<TurnNotification, "sessionId">): void {
    this.send({ method: "_talaria/turn", params: { sessionId: SESSION, ...change } });
  }

  /** Responds to one of the prompts received, counted from 0. */
  endPrompt(index: number, result: acp.PromptResponse = { stopReason: "end_turn" }): void {
    this.send({ id: this.received("session/prompt")[index]?.id, result });
  }

  private receive(message: Message): void {
    this.messages.push(message);
    const { id, method } = message;
    if (id === undefined || !method) return;

    const code = this.refusals[method];
    if (code) {
      this.send({ id, error: { code, message: "Refused." } });
      return;
    }
    if (method === "session/load") {
      for (const update of this.history) this.sendUpdate(update);
    }
    if (method !== "session/prompt") this.send({ id, result: { protocolVersion: 1, sessionId: SESSION } });
  }
}
