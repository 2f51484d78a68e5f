/** The list of changed files under a finished turn, with its Review, Diff and Undo buttons. */

import { useContext } from "preact/hooks";
import { collectChanges, type ItemsByParent, type Turn } from "../chat/turns";
import { ViewContext } from "./context";
import { ChangedFileButton, displayPath } from "./diff-view";
import { isRepeatClick } from "./events";

const MAX_LISTED_PATHS = 20;

interface TurnSummaryProps {
  turn: Turn;
  itemsByParent: ItemsByParent;
  canUndo: boolean;
}

export function TurnSummary({ turn, itemsByParent, canUndo }: TurnSummaryProps) {
  const { folders, send } = useContext(ViewContext);
  const { editIds, editedFiles, otherPaths } = collectChanges(turn, itemsByParent, folders);
  const fileCount = editedFiles.length + otherPaths.length;
  if (fileCount === 0) return null;

  const unlistedCount = otherPaths.length - MAX_LISTED_PATHS;
  return (
    <section class="changes" aria-label="Changes">
      <header>
        <span class="name">{`Changed ${fileCount} ${fileCount === 1 ? "file" : "files"}`}</span>
        {editedFiles.length > 0 && (
          <button type="button" class="quiet" onClick={() => send({ type: "review", ids: editIds })}>
            Review
          </button>
        )}
        {canUndo && (
          <>
            <CommandButton
              command={`/diff turn ${turn.id}`}
              label="Diff"
              title="List all that it changed, by commands too"
            />
            <CommandButton
              command={`/undo turn ${turn.id}`}
              label="Undo"
              title="Take back this turn: its files and its conversation"
            />
          </>
        )}
      </header>
      {editedFiles.map((diff) => (
        <ChangedFileButton diff={diff} sourceIds={editIds} />
      ))}
      {otherPaths.slice(0, MAX_LISTED_PATHS).map((path) => (
        <button type="button" class="file" data-link={path}>
          <span class="name">{displayPath(path, folders)}</span>
        </button>
      ))}
      {unlistedCount > 0 && <p class="faint line">And {unlistedCount} more</p>}
    </section>
  );
}

/** A button that sends a slash command as if the user had typed it. */
function CommandButton({ command, label, title }: { command: string; label: string; title: string }) {
  const { send } = useContext(ViewContext);
  const onClick = (event: MouseEvent) => {
    // By the second half of a double click, an older turn's button may lie under the pointer.
    if (!isRepeatClick(event)) send({ type: "send", text: command, attachments: [] });
  };
  return (
    <button type="button" class="quiet" title={title} onClick={onClick}>
      {label}
    </button>
  );
}
