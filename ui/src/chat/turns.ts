/** Divides the chat's items into turns, as the server does, and works out what each turn changed. */

import type { CallItem, ChatItem, DiffSummary } from "./messages";
import { isInFolder } from "./paths";
import { isSteering } from "./slash-commands";

export interface Turn {
  items: ChatItem[];
  /** The server's id for the turn. Only a turn that has ended, and did anything, has one. */
  id?: string;
}

/** The items inside each subagent, by the id of its item. The top-level items are under `undefined`. */
export type ItemsByParent = Map<string | undefined, ChatItem[]>;

export interface TurnChanges {
  /** The ids of the tool calls that edited files. */
  editIds: string[];
  /** One summary for each edited file, with the line counts of all its edits added up. */
  editedFiles: DiffSummary[];
  /** The other files that changed, for which there is no diff. */
  otherPaths: string[];
}

export function groupByParent(items: Iterable<ChatItem>): ItemsByParent {
  const groups: ItemsByParent = new Map();
  for (const item of items) {
    const siblings = groups.get(item.parentId);
    if (siblings) siblings.push(item);
    else groups.set(item.parentId, [item]);
  }
  return groups;
}

/** A turn starts at each prompt that does not steer a running one, and after each item that ends a turn. */
export function groupIntoTurns(topLevelItems: ChatItem[]): Turn[] {
  const turns: Turn[] = [];
  for (const item of topLevelItems) {
    const isNewPrompt = item.kind === "user" && !isSteering(item.text);
    let turn = turns.at(-1);
    if (!turn || turn.id || isNewPrompt) {
      turn = { items: [] };
      turns.push(turn);
    }
    turn.items.push(item);
    turn.id = item.turnId;
  }
  return turns;
}

/** Returns the turn that gets the Undo button: the last that did anything, and none while one is running. */
export function findUndoableTurn(turns: Turn[], { isBusy }: { isBusy: boolean }): Turn | undefined {
  return isBusy ? undefined : turns.findLast((turn) => turn.id);
}

/** Returns the files that a turn and its subagents changed. `folders` are those of the session. */
export function collectChanges(turn: Turn, itemsByParent: ItemsByParent, folders: string[]): TurnChanges {
  const calls = findCalls(turn.items, itemsByParent);

  // A subagent's edits in its own worktree are left out. They come back as a call of its parent's.
  const changesProject = (call: CallItem, path: string) =>
    !call.parentId || folders.some((folder) => isInFolder(path, folder));

  const edits = calls
    .filter((call) => call.status === "completed")
    .filter((call) => call.diffs.some(({ path }) => changesProject(call, path)));
  const editedFiles = addUpByPath(edits.flatMap((call) => call.diffs));

  const otherPaths = new Set<string>();
  for (const call of calls) {
    for (const path of call.changedPaths ?? []) {
      if (changesProject(call, path) && !editedFiles.has(path)) otherPaths.add(path);
    }
  }
  return {
    editIds: edits.map((call) => call.id),
    editedFiles: [...editedFiles.values()],
    otherPaths: [...otherPaths],
  };
}

/** Returns the tool calls among the items and inside their subagents, at any depth. */
function findCalls(items: ChatItem[], itemsByParent: ItemsByParent): CallItem[] {
  return items.flatMap((item) => {
    if (item.kind === "call") return [item];
    return findCalls(itemsByParent.get(item.id) ?? [], itemsByParent);
  });
}

function addUpByPath(diffs: DiffSummary[]): Map<string, DiffSummary> {
  const totals = new Map<string, DiffSummary>();
  for (const diff of diffs) {
    const { added = 0, removed = 0 } = totals.get(diff.path) ?? {};
    totals.set(diff.path, { ...diff, added: added + diff.added, removed: removed + diff.removed });
  }
  return totals;
}
