/** Builds the list of items that the chat shows from the updates of a session and of its subagents. */

import type * as acp from "@agentclientprotocol/sdk";
import { attachmentName, blockText, diffsInContent, summariseContent, talariaMeta } from "./content";
import { type ChatItem, type ItemContent, isRunningSubagent } from "./messages";

export class Transcript {
  /** The items by id, in the order in which they were added. */
  readonly items = new Map<string, ChatItem>();
  /** The whole diffs of each tool call, by its item's id. The item itself holds only their summaries. */
  readonly fullDiffs = new Map<string, acp.Diff[]>();
  private changedIds = new Set<string>();
  /** For each session, the item that its next chunk of text may continue. */
  private openItemIds = new Map<string, string>();
  /** For each subagent's session, the item that its updates are shown inside. */
  private subagentItemIds = new Map<string, string>();

  /** The id is empty while no session is open. */
  constructor(readonly sessionId: string) {}

  /** Whether the session is this transcript's own, or that of one of its subagents. */
  includesSession(sessionId: string): boolean {
    return sessionId === this.sessionId || this.subagentItemIds.has(sessionId);
  }

  hasRunningSubagents(): boolean {
    return [...this.subagentItemIds.values()].some((id) => isRunningSubagent(this.items.get(id)));
  }

  /** Returns the items that were added or changed since the last call. */
  takeChangedItems(): ChatItem[] {
    const items = [...this.changedIds].flatMap((id) => this.items.get(id) ?? []);
    this.changedIds.clear();
    return items;
  }

  /** Appends an item, and returns its id. */
  addItem(content: ItemContent, sessionId = this.sessionId, id = `${this.items.size}`): string {
    this.store({ ...content, id, parentId: this.subagentItemIds.get(sessionId) });
    this.openItemIds.set(sessionId, id);
    return id;
  }

  /** Starts a new message of the user's. */
  addPrompt(blocks: acp.ContentBlock[]): void {
    this.openItemIds.delete(this.sessionId);
    for (const block of blocks) this.appendToPrompt(block);
  }

  /** Makes the next text start a new item. For a turn that did not finish, it also shows why, once. */
  endTurn(problem?: string): void {
    const lastItem = [...this.items.values()].at(-1);
    const isAlreadyShown = lastItem?.kind === "error" && lastItem.text === problem;
    if (problem && !isAlreadyShown) this.addItem({ kind: "error", text: problem });
    this.openItemIds.delete(this.sessionId);
  }

  applyUpdate(sessionId: string, update: acp.SessionUpdate): void {
    switch (update.sessionUpdate) {
      case "user_message_chunk":
        this.appendToPrompt(update.content);
        break;
      case "agent_message_chunk":
        this.appendText("answer", blockText(update.content), sessionId);
        break;
      case "agent_thought_chunk":
        this.appendText("thought", blockText(update.content), sessionId);
        break;
      case "tool_call":
      case "tool_call_update":
        this.updateCall(sessionId, update);
        break;
      case "notice":
        // A notice that only informs is shown in the status line instead.
        if (update.severity !== "info") {
          const text = joinLines(update.title, update.description);
          this.addItem({ kind: "error", text }, sessionId);
        }
        break;
      case "subagent_update":
        this.updateSubagent(sessionId, update);
        break;
      case "session_info_update":
        if (sessionId === this.sessionId) this.recordTurnId(update);
        break;
    }
  }

  /** If the update reports that a turn has ended, puts the turn's id on its last top-level item. */
  private recordTurnId(update: acp.SessionInfoUpdate): void {
    const { turnId } = talariaMeta(update);
    if (!turnId) return;
    const lastItem = [...this.items.values()].findLast((item) => !item.parentId);
    if (!lastItem) return;

    this.store({ ...lastItem, turnId });
    this.endTurn();
  }

  /** Items are replaced, never changed in place, so that the view can skip those that are the same. */
  private store(item: ChatItem): void {
    this.items.set(item.id, item);
    this.changedIds.add(item.id);
  }

  private openItem(sessionId: string): ChatItem | undefined {
    return this.items.get(this.openItemIds.get(sessionId) ?? "");
  }

  /** Continues the session's open item if it is of the same kind, and otherwise starts a new one. */
  private appendText(kind: "answer" | "thought", text: string, sessionId: string): void {
    const item = this.openItem(sessionId);
    if (item?.kind === kind) this.store({ ...item, text: item.text + text });
    else this.addItem({ kind, text }, sessionId);
  }

  private appendToPrompt(block: acp.ContentBlock): void {
    const text = blockText(block);
    const attachmentNames = block.type === "text" ? [] : [attachmentName(block)];

    const item = this.openItem(this.sessionId);
    if (item?.kind !== "user") {
      this.addItem({ kind: "user", text, attachmentNames });
      return;
    }
    this.store({
      ...item,
      text: joinLines(item.text, text),
      attachmentNames: [...item.attachmentNames, ...attachmentNames],
    });
  }

  /** Creates or updates a tool call's item. The fields that the update leaves out keep their values. */
  private updateCall(sessionId: string, update: acp.ToolCallUpdate): void {
    const id = `${sessionId}/${update.toolCallId}`;
    if (!this.items.has(id)) this.addItem(blankCall(), sessionId, id);
    const call = this.items.get(id);
    if (call?.kind !== "call") return;

    const location = update.locations?.[0];
    const { text, diffs } = update.content ? summariseContent(update.content) : call;
    if (update.content) this.fullDiffs.set(id, diffsInContent(update.content));
    this.store({
      ...call,
      title: update.title ?? call.title,
      toolKind: update.kind ?? call.toolKind,
      status: update.status ?? call.status,
      location: location ? formatLocation(location) : call.location,
      changedPaths: talariaMeta(update).changed ?? call.changedPaths,
      text,
      diffs,
    });
  }

  private updateSubagent(parentSessionId: string, update: acp.SubagentUpdate): void {
    const { sessionId } = update;
    const state = subagentState(update);
    const item = this.items.get(this.subagentItemIds.get(sessionId) ?? "");
    if (item?.kind === "subagent" && !update.title) {
      this.store({ ...item, state });
      return;
    }

    // The subagent is new, or has been asked a follow-up, which gets an item of its own.
    const name = update.title ?? "Subagent";
    const goal = update.description ?? "";
    const id = this.addItem({ kind: "subagent", name, goal, state, sessionId }, parentSessionId);
    this.subagentItemIds.set(sessionId, id);
    this.openItemIds.delete(sessionId);
  }
}

function blankCall(): ItemContent {
  return { kind: "call", title: "", toolKind: "other", status: "pending", text: "", diffs: [] };
}

/** Returns the reason why the subagent stopped if it has, and otherwise what it is doing. */
function subagentState({ state }: acp.SubagentUpdate): string {
  const stopReason = state && "stopReason" in state ? state.stopReason : undefined;
  return String(stopReason ?? state?.state ?? "running");
}

function formatLocation({ path, line }: acp.ToolCallLocation): string {
  return line ? `${path}:${line}` : path;
}

/** Joins the texts that are not empty, one a line. */
function joinLines(...texts: (string | null | undefined)[]): string {
  return texts.filter(Boolean).join("\n");
}
