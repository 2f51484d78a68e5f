/** Tracks the prompts that were sent and have not ended. The server keeps the real queue, and this mirrors it. */

import type { ContentBlock } from "@agentclientprotocol/sdk";

export interface Prompt {
  /** A random id, by which a resident host recognises a prompt that is sent twice. */
  key: string;
  sessionId: string;
  text: string;
  blocks: ContentBlock[];
  /**
   * - `queued`: it waits behind another turn, and is not in the transcript yet.
   * - `shown`: it has begun, and is in the transcript.
   * - `stopping`: the user pressed Stop while it was queued.
   */
  state: "queued" | "shown" | "stopping";
  /** Whether a resident host has reported that it began. */
  isConfirmed: boolean;
  resendCount: number;
}

export function createPrompt(sessionId: string, text: string, attachments: ContentBlock[]): Prompt {
  const blocks: ContentBlock[] = text ? [{ type: "text", text }, ...attachments] : attachments;
  return { key: randomKey(), sessionId, text, blocks, state: "queued", isConfirmed: false, resendCount: 0 };
}

export class PromptQueue {
  /** The running prompt comes first, followed by those that wait. */
  private prompts: Prompt[] = [];
  /** The prompts that may not have reached the server before a connection was lost. */
  private toResend: Prompt[] = [];

  get first(): Prompt | undefined {
    return this.prompts[0];
  }

  get isEmpty(): boolean {
    return this.prompts.length === 0;
  }

  waiting(): Prompt[] {
    return this.prompts.filter((prompt) => prompt.state === "queued");
  }

  findByKey(key: string): Prompt | undefined {
    return this.prompts.find((prompt) => prompt.key === key);
  }

  add(prompt: Prompt): void {
    this.prompts.push(prompt);
  }

  remove(prompt: Prompt): void {
    this.prompts = this.prompts.filter((other) => other !== prompt);
  }

  /** Empties the queue. The prompts that are saved for resending stay saved. */
  clear(): void {
    this.prompts = [];
  }

  markWaitingAsStopping(): void {
    for (const prompt of this.waiting()) prompt.state = "stopping";
  }

  /** Saves the prompts that the server has not confirmed, except those that the user has stopped. */
  saveUnconfirmedForResend(): void {
    const unconfirmed = this.prompts.filter((prompt) => !prompt.isConfirmed && prompt.state !== "stopping");
    this.toResend.push(...unconfirmed);
  }

  /** Removes and returns the session's saved prompts. */
  takePromptsToResend(sessionId: string): Prompt[] {
    const taken = this.toResend.filter((prompt) => prompt.sessionId === sessionId);
    this.toResend = this.toResend.filter((prompt) => prompt.sessionId !== sessionId);
    return taken;
  }
}

/** This avoids `crypto.randomUUID`, which a page lacks unless it has TLS or is on loopback. */
function randomKey(): string {
  const numbers = crypto.getRandomValues(new Uint32Array(4));
  return [...numbers].map((number) => number.toString(36)).join("-");
}
