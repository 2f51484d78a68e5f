/** The dialog that shows whole diffs, in place of an editor's diff view. */

import type { Diff } from "@agentclientprotocol/sdk";
import { render } from "preact";
import { summariseDiff } from "../chat/diffs";
import { DiffLines } from "../view/diff-view";
import { escapeInvisible } from "../view/invisible-characters";
import { showToast } from "./toast";

let shownSourceId: string | undefined;
const dialog = document.createElement("dialog");
dialog.ariaLabel = "Changes in full";
document.body.append(dialog);

/** `sourceId` is the id of the approval or tool call that the diffs belong to. */
export function openReviewDialog(diffs: Diff[], sourceId?: string): void {
  shownSourceId = sourceId;
  render(<FullDiffs diffs={diffs} />, dialog);
  dialog.showModal();
  dialog.scrollTo(0, 0);
}

/** Closes the dialog if it shows this approval, so that the next approval is not mistaken for the one read. */
export function closeReviewOfApproval(approvalId: string): void {
  if (!dialog.open || shownSourceId !== approvalId) return;
  dialog.close();
  showToast("That change no longer waits for you.");
}

function FullDiffs({ diffs }: { diffs: Diff[] }) {
  return (
    <>
      <header>
        <h2 class="name">Changes in full</h2>
        <button type="button" class="secondary" onClick={() => dialog.close()}>
          Close
        </button>
      </header>
      {diffs.map((diff) => (
        <section class="diff wrapped">
          <h3>{escapeInvisible(diff.path)}</h3>
          <DiffLines lines={summariseDiff(diff, Infinity).lines} />
        </section>
      ))}
    </>
  );
}
