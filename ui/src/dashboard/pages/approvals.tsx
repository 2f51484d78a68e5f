/** The approvals that running turns and parked jobs wait for, each on the same card that the chat shows. */

import type { Diff, PermissionOption } from "@agentclientprotocol/sdk";
import { useEffect, useMemo } from "preact/hooks";
import { summariseDiff } from "../../chat/diffs";
import type { Approval, MessageFromView } from "../../chat/messages";
import { ViewContext } from "../../view/context";
import { escapeInvisible } from "../../view/invisible-characters";
import { RequestCard } from "../../view/request-card";
import { post, usePolling } from "../api";
import { ClickGuardedList, EmptyState, FactLine, Page, WhenLoaded } from "../components";
import { closeReviewOfApproval, openReviewDialog } from "../review-dialog";
import { showErrorToast, showToast } from "../toast";

interface PendingApproval {
  id: string;
  session: string;
  task: string | null;
  cwd: string;
  job?: string;
  subagent?: string;
  /** The explanation, in Markdown. */
  text: string;
  /** What a lasting permission would cover. It is empty if none is offered. */
  always: string;
  card: {
    title: string;
    command: string | null;
    /** The code to be run, if any, which `text` already includes. */
    code: string | null;
    diffs: { path: string; old: string | null; new: string | null }[];
  };
}

export function ApprovalsPage() {
  const polled = usePolling<PendingApproval[]>("approvals");
  return (
    <Page title="Approvals">
      <WhenLoaded polled={polled}>
        {(approvals) => (
          <ClickGuardedList rows={approvals}>
            {approvals.map((pending) => (
              <ApprovalRow key={pending.id} pending={pending} />
            ))}
            {approvals.length === 0 && <EmptyState text="Nothing waits for you." />}
          </ClickGuardedList>
        )}
      </WhenLoaded>
    </Page>
  );
}

/** The chat's approval card, under a line that says which session or job is asking. */
function ApprovalRow({ pending }: { pending: PendingApproval }) {
  const { id, session, task, cwd, job, subagent } = pending;
  const approval = useMemo(() => toChatApproval(pending), [id]);
  const context = useMemo(
    () => ({ folders: [cwd], send: (message: MessageFromView) => handleCardMessage(pending, message) }),
    [id],
  );
  useEffect(() => {
    return () => closeReviewOfApproval(id);
  }, [id]);

  return (
    <section class="card">
      <a href={job ? "#/jobs" : `#/chat/${session}`}>{escapeInvisible(task || "A session")}</a>
      <FactLine facts={[job && `job ${job}`, subagent && `subagent ${subagent}`, `in ${cwd}`]} />
      <ViewContext.Provider value={context}>
        <RequestCard request={approval} />
      </ViewContext.Provider>
    </section>
  );
}

function toChatApproval(pending: PendingApproval): Approval {
  const { id, card, text, always } = pending;

  const options: PermissionOption[] = [{ optionId: "once", kind: "allow_once", name: "Allow once" }];
  if (always) {
    options.push({ optionId: "always", kind: "allow_always", name: `Allow ${always.replaceAll("`", "")}` });
  }
  options.push({ optionId: "reject", kind: "reject_once", name: "Reject" });

  const command = card.code === null ? card.command : null;
  const diffs = fullDiffs(pending).map((diff) => summariseDiff(diff));
  return { kind: "approval", id, title: card.title, text, command: command ?? undefined, diffs, options };
}

function fullDiffs({ card }: PendingApproval): Diff[] {
  return card.diffs.map((diff) => ({ path: diff.path, oldText: diff.old, newText: diff.new ?? "" }));
}

function handleCardMessage(pending: PendingApproval, message: MessageFromView): void {
  if (message.type === "review") {
    const diffs = fullDiffs(pending).filter((diff) => diff.path === message.path);
    openReviewDialog(diffs, pending.id);
  } else if (message.type === "approve") {
    const answer = { id: pending.id, choice: message.optionId, reason: message.reason };
    post<string>("approvals", answer).then(showToast, showErrorToast);
  }
}
