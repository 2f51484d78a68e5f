/** The receipts of finished turns on a timeline, and the check of a session's hash chain. */

import { useState } from "preact/hooks";
import { errorMessage } from "../../chat/errors";
import { escapeInvisible } from "../../view/invisible-characters";
import { Markdown } from "../../view/markdown";
import { StatusIcon } from "../../view/status-icon";
import { get, NO_POLLING, usePolling } from "../api";
import {
  Badge,
  Collapsible,
  ErrorText,
  FactLine,
  Page,
  PagedList,
  type Tone,
  UnreadableSession,
  WhenLoaded,
} from "../components";
import { formatCount, formatDollars, shortSessionId } from "../format";

const EMPTY_TEXT = "There are no receipts yet. Each turn gets one when it ends.";
const POLL_MS = 5_000;
const SHORT_HASH_LENGTH = 12;
const OUTCOME_BADGES: Record<string, { tone: Tone; label: string }> = {
  end_turn: { tone: "good", label: "Finished" },
  failed: { tone: "bad", label: "Failed" },
  cancelled: { tone: "plain", label: "Stopped" },
};

interface ReceiptCall {
  title: string;
  status: string;
  /** Who answered the call's approval, if it had one. */
  by: string | null;
}

interface Receipt {
  session: string;
  title: string | null;
  turn: number;
  started: string;
  ended: string;
  prompts: string[];
  outcome: string;
  detail: string;
  model: string | null;
  usage: { cost_usd: number | null } | null;
  is_priced: boolean;
  calls: number;
  files: number;
  hash: string;
  /** An unreadable receipt has no other fields than `session` and `ended`. */
  is_unreadable?: boolean;
  first_calls: ReceiptCall[];
}

interface Verification {
  intact: boolean;
  problem: string | null;
  entries: number;
  hash: string;
}

/** With an empty `sessionId`, the page shows the receipts of all sessions. */
export function ReceiptsPage({ sessionId }: { sessionId: string }) {
  const title = sessionId ? "A session's receipts" : "Receipts";
  return (
    <Page title={title} actions={sessionId && <a href="#/receipts">All sessions</a>}>
      {sessionId && <VerifyButton sessionId={sessionId} />}
      <PagedList<Receipt>
        endpoint="receipts"
        query={{ session: sessionId }}
        intervalMs={POLL_MS}
        emptyText={EMPTY_TEXT}
      >
        {(receipts) => <Timeline receipts={receipts} hasVerifyButtons={!sessionId} />}
      </PagedList>
    </Page>
  );
}

function Timeline({ receipts, hasVerifyButtons }: { receipts: Receipt[]; hasVerifyButtons: boolean }) {
  const days = receipts.map(({ ended }) => new Date(ended).toLocaleDateString([], { dateStyle: "full" }));
  return (
    <ol class="timeline">
      {receipts.map((receipt, index) => (
        <li key={`${receipt.session}/${receipt.turn}`}>
          {days[index] !== days[index - 1] && <h2 class="day">{days[index]}</h2>}
          {receipt.is_unreadable ? (
            <UnreadableSession sessionId={receipt.session} />
          ) : (
            <ReceiptCard receipt={receipt} hasVerifyButton={hasVerifyButtons} />
          )}
        </li>
      ))}
    </ol>
  );
}

function ReceiptCard({ receipt, hasVerifyButton }: { receipt: Receipt; hasVerifyButton: boolean }) {
  const { session, turn, outcome } = receipt;
  const badge = OUTCOME_BADGES[outcome] ?? { tone: "warn", label: outcome.replaceAll("_", " ") };
  const unlistedCallCount = receipt.calls - receipt.first_calls.length;
  return (
    <article class={`card receipt ${badge.tone}`} aria-label={`Turn ${turn} of ${receipt.title}`}>
      <header>
        <h3 class="grow">{escapeInvisible(receipt.prompts.join(" · ") || "No prompt")}</h3>
        <Badge tone={badge.tone}>{badge.label}</Badge>
      </header>
      <ReceiptFacts receipt={receipt} />
      {receipt.detail && <ErrorText text={receipt.detail} />}
      {receipt.first_calls.map((call) => (
        <CallLine call={call} />
      ))}
      {unlistedCallCount > 0 && <p class="faint">And {formatCount(unlistedCallCount, "more call")}</p>}
      <Collapsible label="The whole receipt">
        <FullReceipt sessionId={session} turn={turn} />
      </Collapsible>
      {hasVerifyButton && <VerifyButton sessionId={session} />}
    </article>
  );
}

function ReceiptFacts({ receipt }: { receipt: Receipt }) {
  const { session, turn, files, hash } = receipt;
  const seconds = (Date.parse(receipt.ended) - Date.parse(receipt.started)) / 1000;
  const cost = receipt.usage?.cost_usd;
  const facts = [
    new Date(receipt.ended).toLocaleTimeString([], { timeStyle: "short" }),
    <a href={`#/receipts/${session}`}>{`turn ${turn} of ${shortSessionId(session)}`}</a>,
    `${seconds.toFixed(1)} s`,
    receipt.model,
    typeof cost === "number" && formatDollars(cost, { isPartial: !receipt.is_priced }),
    files > 0 && `${formatCount(files, "file")} changed`,
    <code title={hash}>{hash.slice(0, SHORT_HASH_LENGTH)}</code>,
  ];
  return <FactLine facts={facts} />;
}

function CallLine({ call }: { call: ReceiptCall }) {
  const isDone = call.status === "done";
  const remarks: string[] = [];
  if (!isDone) remarks.push(call.status);
  if (call.by) remarks.push(`answered by ${escapeInvisible(call.by)}`);
  return (
    <div class="step">
      <StatusIcon state={isDone ? "completed" : call.status} />
      <span class="grow">
        {escapeInvisible(call.title)} <span class="faint">{remarks.join(", ")}</span>
      </span>
    </div>
  );
}

function FullReceipt({ sessionId, turn }: { sessionId: string; turn: number }) {
  const polled = usePolling<string>("receipt", { id: sessionId, turn }, NO_POLLING);
  return <WhenLoaded polled={polled}>{(text) => <Markdown text={escapeInvisible(text)} />}</WhenLoaded>;
}

function VerifyButton({ sessionId }: { sessionId: string }) {
  const [result, setResult] = useState({ className: "", text: "" });
  const verify = async () => {
    setResult({ className: "faint", text: "Checking every entry…" });
    setResult(await verifySession(sessionId));
  };
  return (
    <div class="verify">
      <button type="button" class="secondary" onClick={verify}>
        Verify
      </button>
      <span role="status" class={`grow ${result.className}`}>
        {escapeInvisible(result.text)}
      </span>
    </div>
  );
}

/** Has the server check the session's hash chain. Returns the outcome in words, and a class that colours it. */
async function verifySession(sessionId: string): Promise<{ className: string; text: string }> {
  try {
    const { intact, problem, entries, hash } = await get<Verification>("verdict", { id: sessionId });
    if (!intact) return { className: "removed", text: `This session does not verify. ${problem}` };

    const lastHash = hash.slice(0, SHORT_HASH_LENGTH);
    return {
      className: "added",
      text: `All ${entries} entries of this session are intact. Last hash: ${lastHash}`,
    };
  } catch (error) {
    return { className: "removed", text: `It could not be checked. ${errorMessage(error)}` };
  }
}
