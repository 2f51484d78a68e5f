/** The messages that pass between a conversation and the view that shows it. All of them are plain JSON. */

import type * as acp from "@agentclientprotocol/sdk";

export interface DiffSummary {
  path: string;
  added: number;
  removed: number;
  /** The first lines of a unified diff. */
  lines: string[];
  omittedLineCount: number;
}

export type ItemContent =
  | { kind: "user"; text: string; attachmentNames: string[] }
  | { kind: "answer" | "thought"; text: string }
  | { kind: "error"; text: string }
  | { kind: "subagent"; name: string; goal: string; state: string; sessionId: string }
  | {
      kind: "call";
      title: string;
      toolKind: string;
      status: string;
      /** The call's output, in Markdown. */
      text: string;
      diffs: DiffSummary[];
      /** The files that the call changed without giving a diff, as a shell command does. */
      changedPaths?: string[];
      /** The file that the call is about, as `path` or `path:line`. */
      location?: string;
    };

/** One thing that the chat shows: a message, a tool call, a subagent or an error. */
export type ChatItem = ItemContent & {
  id: string;
  /** The id of the subagent item that this one is shown inside. */
  parentId?: string;
  /** The server's id for a turn. It is set on the last item of each turn that did anything. */
  turnId?: string;
};

export type CallItem = Extract<ChatItem, { kind: "call" }>;
export type SubagentItem = Extract<ChatItem, { kind: "subagent" }>;

export function isRunningSubagent(item?: ChatItem): boolean {
  return item?.kind === "subagent" && (item.state === "running" || item.state === "requires_action");
}

export interface Approval {
  kind: "approval";
  id: string;
  title: string;
  command?: string;
  /** The explanation, in Markdown. */
  text: string;
  diffs: DiffSummary[];
  options: acp.PermissionOption[];
}

export interface QuestionField {
  name: string;
  title: string;
  /** A field with no choices takes free text. */
  choices: string[];
}

export interface Question {
  kind: "question";
  id: string;
  title: string;
  fields: QuestionField[];
}

/** Something that the agent waits for the user to answer. */
export type UserRequest = Approval | Question;

export type Attachment =
  | { kind: "file"; label: string; uri: string }
  | { kind: "selection" | "problems"; label: string }
  | { kind: "image"; label: string; mimeType: string; data: string };

/** An action that the view offers for getting past an obstacle. */
export type Remedy = "install" | "setup" | "trust" | "folder" | "restart";

/** The reason why the chat cannot be used. One that passes by itself has no remedy. */
export interface Obstacle {
  title: string;
  text: string;
  remedy?: Remedy;
}

/** Everything that the view shows besides the items. */
export interface ChatStatus {
  phase: "starting" | "ready" | "blocked";
  obstacle?: Obstacle;
  /** The session's working folder, followed by its additional folders. */
  folders: string[];
  isBusy: boolean;
  queuedPrompts: string[];
  requests: UserRequest[];
  plan: acp.PlanEntry[];
  options: acp.SessionConfigOption[];
  commands: acp.AvailableCommand[];
  usage?: acp.UsageUpdate;
  notice?: { title: string; description?: string | null };
}

export type MessageToView =
  // With `reset`, the items replace all that the view has. Otherwise they are the new and changed ones.
  | { type: "state"; reset: boolean; items: ChatItem[]; status: ChatStatus }
  | { type: "unsent"; text: string; attachments: Attachment[] }
  | { type: "activeFile"; file?: Attachment }
  | { type: "mentions"; query: string; found: Attachment[] }
  | { type: "history"; sessions: acp.SessionInfo[] };

export type UserReply =
  | { type: "approve"; requestId: string; optionId: string; reason: string }
  // An answer without values declines the question.
  | { type: "answer"; requestId: string; values?: Record<string, string> };

export type MessageFromView =
  | UserReply
  | { type: "ready" | "stop" }
  | { type: "send"; text: string; attachments: Attachment[] }
  | { type: "configure"; optionId: string; value: string }
  | { type: "stopSubagent" | "loadSession"; sessionId: string }
  // Each id is that of a tool call's item or of an approval.
  | { type: "review"; ids: string[]; path?: string }
  | { type: "openLink"; link: string }
  | { type: "findMentions"; query: string }
  | { type: "remedy"; remedy: Remedy };

/** All that the view needs from the program that shows it. */
export interface ViewChannel {
  /** Whether typing `@` finds files. */
  canMentionFiles: boolean;
  /** The text that was last given to `saveDraft`. */
  draft: string;
  saveDraft(draft: string): void;
  send(message: MessageFromView): void;
  listen(listener: (message: MessageToView) => void): void;
}
