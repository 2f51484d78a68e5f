/** What passes between a conversation and the view that shows it. All of it is plain JSON. */

import type * as acp from "@agentclientprotocol/sdk";

export interface FileDiff {
  path: string;
  added: number;
  removed: number;
  lines: string[]; // the start of a unified diff
  more: number; // lines that are left out
}

export type Body =
  | { kind: "user"; text: string; attached: string[] }
  | { kind: "answer" | "thought"; text: string }
  | { kind: "error"; text: string }
  | { kind: "subagent"; name: string; goal: string; state: string; session: string }
  | {
      kind: "call";
      title: string;
      tool: string;
      status: string;
      text: string; // Markdown
      diffs: FileDiff[];
      changed?: string[]; // files that it has no diff for
      place?: string;
    };

export type Item = Body & {
  id: string;
  within?: string; // the id of the subagent that it belongs to
  turnId?: string; // on the last item of a turn that did anything: the server's name for that turn
};

export function isRunning(item?: Item): boolean {
  return item?.kind === "subagent" && (item.state === "running" || item.state === "requires_action");
}

export interface Field {
  name: string;
  title: string;
  choices: string[];
}

export type Ask = { id: string; title: string } & (
  | {
      kind: "approval";
      command?: string;

      text: string;
      diffs: FileDiff[];
      options: acp.PermissionOption[];
    }
  | { kind: "question"; fields: Field[] }
);

export type Attachment =
  | { kind: "file"; label: string; uri: string }
  | { kind: "selection" | "problems"; label: string }
  | { kind: "image"; label: string; mimeType: string; data: string };

export interface Status {
  phase: "starting" | "ready" | "blocked";
  obstacle?: { title: string; text: string; remedy?: Remedy }; // none if it passes by itself
  roots: string[];
  isBusy: boolean;
  queued: string[];
  asks: Ask[];
  plan: acp.PlanEntry[];
  options: acp.SessionConfigOption[];
  commands: acp.AvailableCommand[];
  usage?: acp.UsageUpdate;
  notice?: { title: string; description?: string | null };
}

export type Remedy = "install" | "setup" | "trust" | "folder" | "restart";

export type ToView =
  | { type: "state"; reset: boolean; items: Item[]; status: Status }
  | { type: "unsent"; text: string; attachments: Attachment[] }
  | { type: "active"; file?: Attachment }
  | { type: "mentions"; query: string; found: Attachment[] }
  | { type: "history"; sessions: acp.SessionInfo[] };

export type FromView =
  | { type: "ready" | "stop" }
  | { type: "send"; text: string; attachments: Attachment[] }
  | { type: "approve"; ask: string; option: string; reason: string }
  | { type: "answer"; ask: string; values?: Record<string, string> }
  | { type: "configure"; option: string; value: string }
  | { type: "stopSubagent" | "load"; session: string }
  | { type: "review"; items: string[]; path?: string }
  | { type: "open"; link: string }
  | { type: "mention"; query: string }
  | { type: "remedy"; remedy: Remedy };

/** All that the view needs of whatever hosts it. */
export interface Channel {
  hasFiles: boolean; // to mention with @
  draft: string; // as `keep` last left it
  keep(draft: string): void;
  send(message: FromView): void;
  listen(listener: (message: ToView) => void): void;
}
