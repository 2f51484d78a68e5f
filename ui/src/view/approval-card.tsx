/** The card on which the user allows or rejects an action, in the chat and on the dashboard's Approvals page. */

import { useContext, useEffect, useState } from "preact/hooks";
import type { Approval } from "../chat/messages";
import { ViewContext } from "./context";
import { DiffPreview } from "./diff-view";
import { CLICK_GUARD_MS, isEnterKey, isRepeatClick } from "./events";
import { escapeInvisible } from "./invisible-characters";
import { Markdown } from "./markdown";

// The title of a subagent's approval starts with the subagent's name in square brackets.
const SUBAGENT_PREFIX = /^\[.*?\]/;

export function ApprovalCard({ approval }: { approval: Approval }) {
  const { send } = useContext(ViewContext);
  const [reason, setReason] = useState("");

  // The buttons start disabled, since this card may have replaced another just as that one was clicked.
  const [isEnabled, setEnabled] = useState(false);
  useEffect(() => {
    setTimeout(() => setEnabled(true), CLICK_GUARD_MS);
  }, []);

  const rejectOption = approval.options.find((option) => option.kind === "reject_once");
  const choose = (optionId: string) => {
    const isRejection = optionId === rejectOption?.optionId;
    send({ type: "approve", requestId: approval.id, optionId, reason: isRejection ? reason.trim() : "" });
  };

  return (
    <section class="ask" aria-label="Approval">
      <h2>{escapeInvisible(approvalHeading(approval))}</h2>
      {approval.command !== undefined && (
        <pre class="whole in-order">{escapeInvisible(approval.command)}</pre>
      )}
      {approval.diffs.map((diff) => (
        <DiffPreview diff={diff} sourceId={approval.id} />
      ))}
      <Markdown text={escapeInvisible(approval.text)} />
      <div class="buttons">
        {approval.options.map((option) => (
          <button
            type="button"
            class={option.kind === "allow_once" ? "primary" : "secondary"}
            disabled={!isEnabled}
            onClick={(event) => {
              if (!isRepeatClick(event)) choose(option.optionId);
            }}
          >
            {escapeInvisible(option.name)}
          </button>
        ))}
      </div>
      {rejectOption && (
        <input
          aria-label="Reason to reject"
          placeholder="Or reject, and say what to do instead"
          value={reason}
          onInput={(event) => setReason(event.currentTarget.value)}
          onKeyDown={(event) => {
            if (isEnterKey(event)) choose(rejectOption.optionId);
          }}
        />
      )}
    </section>
  );
}

/** A command is shown in full below the heading, so the heading does not repeat it. */
function approvalHeading({ title, command }: Approval): string {
  if (command === undefined) return title;
  const subagent = SUBAGENT_PREFIX.exec(title)?.[0] ?? "";
  return `${subagent} Run this command?`;
}
