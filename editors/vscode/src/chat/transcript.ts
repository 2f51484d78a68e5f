/** Folds a session's updates, and its subagents', into a list of items. */

import type * as acp from "@agentclientprotocol/sdk";
import { structuredPatch } from "diff";
import { type Body, type FileDiff, type Item, isRunning } from "./messages";

const MOST_DIFF_LINES = 40;

export class Transcript {
  readonly items = new Map<string, Item>();
  readonly diffs = new Map<string, acp.Diff[]>(); // whole, by item
  private changed = new Set<string>();
  private last = new Map<string, string>(); // by session
  private subagents = new Map<string, string>(); // their items, by session

  constructor(readonly session: string) {}

  has(session: string): boolean {
    return session === this.session || this.subagents.has(session);
  }

  takeChanged(): Item[] {
    const items = [...this.changed].flatMap((id) => this.items.get(id) ?? []);
    this.changed.clear();
    return items;
  }

  add(body: Body, session = this.session, id = `${this.items.size}`): string {
    this.put({ ...body, id, within: this.subagents.get(session) });
    this.last.set(session, id);
    return id;
  }

  hasRunningSubagents(): boolean {
    return [...this.subagents.values()].some((id) => isRunning(this.items.get(id)));
  }

  /** `why` is for one that did not finish. */
  endTurn(why?: string): void {
    const last = [...this.items.values()].at(-1);
    if (why && !(last?.kind === "error" && last.text === why)) this.add({ kind: "error", text: why });
    this.last.delete(this.session);
  }

  addPrompt(blocks: acp.ContentBlock[]): void {
    this.last.delete(this.session);
    for (const block of blocks) this.addToPrompt(block);
  }

  take(session: string, update: acp.SessionUpdate): void {
    switch (update.sessionUpdate) {
      case "user_message_chunk":
        this.addToPrompt(update.content);
        break;
      case "agent_message_chunk":
        this.append("answer", textOf(update.content), session);
        break;
      case "agent_thought_chunk":
        this.append("thought", textOf(update.content), session);
        break;
      case "tool_call":
      case "tool_call_update":
        this.takeCall(session, update);
        break;
      case "notice": // one that only informs passes, in the status line
        if (update.severity === "info") break;
        this.add(
          { kind: "error", text: [update.title, update.description].filter(Boolean).join("\n") },
          session,
        );
        break;
      case "subagent_update":
        this.takeSubagent(session, update);
        break;
      case "session_info_update":
        if (session === this.session) this.nameTurn(update);
        break;
    }
  }

  private nameTurn(update: acp.SessionInfoUpdate): void {
    const turnId = (update._meta?.talaria as { turnId?: string } | undefined)?.turnId;
    const last = turnId && [...this.items.values()].findLast((item) => !item.within);
    if (!last) return;
    this.put({ ...last, turnId });
    this.endTurn();
  }

  private put(item: Item): void {
    this.items.set(item.id, item);
    this.changed.add(item.id);
  }

  private latest(session: string): Item | undefined {
    return this.items.get(this.last.get(session) ?? "");
  }

  private append(kind: "answer" | "thought", text: string, session: string): void {
    const last = this.latest(session);
    if (last?.kind === kind) this.put({ ...last, text: last.text + text });
    else this.add({ kind, text }, session);
  }

  private addToPrompt(block: acp.ContentBlock): void {
    const last = this.latest(this.session);
    const attached = block.type === "text" ? [] : [nameOf(block)];
    if (last?.kind === "user") {
      const text = [last.text, textOf(block)].filter(Boolean).join("\n");
      this.put({ ...last, text, attached: [...last.attached, ...attached] });
    } else this.add({ kind: "user", text: textOf(block), attached });
  }

  private takeCall(session: string, update: acp.ToolCallUpdate): void {
    const id = `${session}/${update.toolCallId}`;
    if (!this.items.has(id)) {
      this.add(
        { kind: "call", title: "", tool: "other", status: "pending", text: "", diffs: [] },
        session,
        id,
      );
    }
    const call = this.items.get(id);
    if (call?.kind !== "call") return;
    const place = update.locations?.[0];
    if (update.content) this.diffs.set(id, diffsIn(update.content));
    this.put({
      ...call,
      title: update.title ?? call.title,
      tool: update.kind ?? call.tool,
      status: update.status ?? call.status,
      place: place ? `${place.path}${place.line ? `:${place.line}` : ""}` : call.place,
      changed: (update._meta?.talaria as { changed?: string[] } | undefined)?.changed ?? call.changed,
      ...(update.content && shown(update.content)),
    });
  }

  private takeSubagent(parent: string, update: acp.SubagentUpdate): void {
    const known = this.items.get(this.subagents.get(update.sessionId) ?? "");
    const ending = update.state && "stopReason" in update.state ? update.state.stopReason : undefined;
    const state = String(ending ?? update.state?.state ?? "running");
    if (known?.kind === "subagent" && !update.title) {
      this.put({ ...known, state });
      return;
    }
    // It is new, or is asked a follow-up.
    const about = { name: update.title ?? "Subagent", goal: update.description ?? "" };
    const id = this.add({ kind: "subagent", ...about, state, session: update.sessionId }, parent);
    this.subagents.set(update.sessionId, id);
    this.last.delete(update.sessionId);
  }
}

export function diffsIn(content: acp.ToolCallContent[]): acp.Diff[] {
  return content.filter((part) => part.type === "diff");
}

export function shown(content: acp.ToolCallContent[]): { text: string; diffs: FileDiff[] } {
  const texts = content.flatMap((part) => (part.type === "content" ? [textOf(part.content)] : []));
  return { text: texts.join("\n\n"), diffs: diffsIn(content).map((diff) => summarise(diff)) };
}

/** Each file from before its first change to after its last. */
export function joinDiffs(diffs: acp.Diff[]): acp.Diff[] {
  const joined = new Map<string, acp.Diff>();
  for (const diff of diffs)
    joined.set(diff.path, { ...(joined.get(diff.path) ?? diff), newText: diff.newText });
  return [...joined.values()];
}

export function summarise({ path, oldText, newText }: acp.Diff, most = MOST_DIFF_LINES): FileDiff {
  const patch = structuredPatch("", "", oldText ?? "", newText, "", "", { context: 2, timeout: 200 });
  const whole = (sign: string, text: string) => (text ? text.split("\n").map((line) => sign + line) : []);
  const lines = patch
    ? patch.hunks.flatMap((hunk, place) => [
        ...(place ? ["⋯"] : []),
        ...hunk.lines.filter((line) => line[0] !== "\\"),
      ])
    : [...whole("-", oldText ?? ""), ...whole("+", newText)];
  const count = (sign: string) => lines.filter((line) => line.startsWith(sign)).length;
  return {
    path,
    added: count("+"),
    removed: count("-"),
    lines: lines.slice(0, most),
    more: Math.max(lines.length - most, 0),
  };
}

function textOf(block: acp.ContentBlock): string {
  return block.type === "text" ? block.text : "";
}

function nameOf(block: acp.ContentBlock): string {
  if (block.type === "resource_link") return block.name;
  return block.type === "resource" ? block.resource.uri.replace(/.*[/:]/, "") : "Image";
}
