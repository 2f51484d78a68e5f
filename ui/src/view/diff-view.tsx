/** Shows the change to a file. */

import { useContext } from "preact/hooks";
import type { DiffSummary } from "../chat/messages";
import { isInFolder } from "../chat/paths";
import { ViewContext } from "./context";
import { escapeInvisible } from "./invisible-characters";

const LINE_CLASSES: Record<string, string> = { "+": "plus", "-": "minus" };

/** Returns the path as it is shown: relative to the working folder, which is the first, if it is inside it. */
export function displayPath(path: string, folders: string[]): string {
  const workingFolder = folders[0] ?? "";
  const shortPath = isInFolder(path, workingFolder) ? path.slice(workingFolder.length + 1) : path;
  return escapeInvisible(shortPath);
}

/** A file's name and line counts. A click opens what the calls or approvals in `sourceIds` do to the file. */
export function ChangedFileButton({ diff, sourceIds }: { diff: DiffSummary; sourceIds: string[] }) {
  const { folders, send } = useContext(ViewContext);
  const review = () => send({ type: "review", ids: sourceIds, path: diff.path });
  return (
    <button type="button" class="file" title="Show in the diff view" onClick={review}>
      <span class="name">{displayPath(diff.path, folders)}</span>
      <span class="added">+{diff.added}</span>
      <span class="removed">−{diff.removed}</span>
    </button>
  );
}

/** The first lines of a diff. `sourceId` is the id of the tool call or approval that it belongs to. */
export function DiffPreview({ diff, sourceId }: { diff: DiffSummary; sourceId: string }) {
  const { send } = useContext(ViewContext);
  const review = () => send({ type: "review", ids: [sourceId], path: diff.path });
  return (
    <div class="diff">
      <ChangedFileButton diff={diff} sourceIds={[sourceId]} />
      <DiffLines lines={diff.lines} />
      {diff.omittedLineCount > 0 && (
        <button type="button" class="quiet" onClick={review}>
          Show {diff.omittedLineCount} more {diff.omittedLineCount === 1 ? "line" : "lines"}
        </button>
      )}
    </div>
  );
}

export function DiffLines({ lines }: { lines: string[] }) {
  return (
    <pre>
      {lines.map((line) => {
        const withoutCarriageReturn = line.replace(/\r$/, "");
        return <div class={LINE_CLASSES[line.charAt(0)]}>{escapeInvisible(withoutCarriageReturn)}</div>;
      })}
    </pre>
  );
}
