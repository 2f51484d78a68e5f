/** Holds the approvals and questions that wait for the user, and turns the user's replies into ACP's. */

import type * as acp from "@agentclientprotocol/sdk";
import { diffsInContent, summariseContent } from "./content";
import type { Approval, Question, QuestionField, UserReply, UserRequest } from "./messages";

interface PendingRequest {
  request: UserRequest;
  fullDiffs: acp.Diff[];
  /** Ends the wait. Without a reply, the request is cancelled. */
  finish(reply?: UserReply): void;
}

interface FormRequest {
  requestedSchema?: { properties?: Record<string, { title?: string; enum?: string[] }> };
}

export interface RequestListener {
  onRequestOpened(id: string, diffs: acp.Diff[]): void;
  onRequestClosed(id: string): void;
}

export class UserRequests {
  private pending = new Map<string, PendingRequest>();
  private requestCount = 0;

  constructor(private listener: RequestListener) {}

  list(): UserRequest[] {
    return [...this.pending.values()].map(({ request }) => request);
  }

  fullDiffs(id: string): acp.Diff[] {
    return this.pending.get(id)?.fullDiffs ?? [];
  }

  reply(reply: UserReply): void {
    this.pending.get(reply.requestId)?.finish(reply);
  }

  cancelAll(): void {
    for (const pending of this.pending.values()) pending.finish();
  }

  async askForApproval(
    { toolCall, options }: acp.RequestPermissionRequest,
    signal: AbortSignal,
  ): Promise<acp.RequestPermissionResponse> {
    const content = toolCall.content ?? [];
    const command = shellCommand(toolCall);
    // For a command, the last part of the content is the reason, and the parts before it repeat the command.
    const shownContent = command === undefined ? content : content.slice(-1);
    const approval: Approval = {
      kind: "approval",
      id: this.nextId(),
      title: toolCall.title ?? "Approve",
      command,
      options,
      ...summariseContent(shownContent),
    };

    const reply = await this.waitForReply(approval, diffsInContent(content), signal);
    if (reply?.type !== "approve") return { outcome: { outcome: "cancelled" } };

    const outcome = { outcome: "selected", optionId: reply.optionId } as const;
    return reply.reason ? { outcome, _meta: { reason: reply.reason } } : { outcome };
  }

  async askQuestion(
    request: acp.CreateElicitationRequest,
    signal: AbortSignal,
  ): Promise<acp.CreateElicitationResponse> {
    const fields = formFields(request as FormRequest);
    const question: Question = { kind: "question", id: this.nextId(), title: request.message, fields };

    const reply = await this.waitForReply(question, [], signal);
    if (reply?.type !== "answer") return { action: "cancel" };
    return reply.values ? { action: "accept", content: reply.values } : { action: "decline" };
  }

  private nextId(): string {
    this.requestCount += 1;
    return `request-${this.requestCount}`;
  }

  /** Resolves to undefined if the request is cancelled, whether here or by the server through `signal`. */
  private waitForReply(
    request: UserRequest,
    fullDiffs: acp.Diff[],
    signal: AbortSignal,
  ): Promise<UserReply | undefined> {
    if (signal.aborted) return Promise.resolve(undefined);

    return new Promise((resolve) => {
      const finish = (reply?: UserReply) => {
        const wasPending = this.pending.delete(request.id);
        if (wasPending) this.listener.onRequestClosed(request.id);
        resolve(reply);
      };
      this.pending.set(request.id, { request, fullDiffs, finish });
      signal.addEventListener("abort", () => finish());
      this.listener.onRequestOpened(request.id, fullDiffs);
    });
  }
}

function shellCommand(toolCall: acp.ToolCallUpdate): string | undefined {
  const input = toolCall.rawInput as { command?: unknown } | undefined;
  return typeof input?.command === "string" ? input.command : undefined;
}

function formFields(form: FormRequest): QuestionField[] {
  const properties = form.requestedSchema?.properties ?? {};
  return Object.entries(properties).map(([name, schema]) => ({
    name,
    title: schema.title ?? name,
    choices: schema.enum ?? [],
  }));
}
