/** Finished turns on a timeline, and the check of a session's hash chain. */

import { useState } from "preact/hooks";
import { describe } from "../chat/conversation";
import { visible } from "../view/markdown";
import { Mark, Markdown } from "../view/parts";
import { get, useLive } from "./api";
import { Badge, count, dollars, Facts, Fold, Loaded, Page, Paged, type Tone, Unreadable } from "./parts";

const EMPTY = "There are no receipts yet. Each turn gets one when it ends.";
const POLL_MS = 5_000;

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
  is_unreadable?: boolean; // and then it has only `session` and `ended`
  first_calls: { title: string; status: string; by: string | null }[];
}

interface Verdict {
  intact: boolean;
  problem: string | null;
  entries: number;
  hash: string;
}

function outcomeOf(outcome: string): [Tone, string] {
  const known: Record<string, [Tone, string]> = {
    end_turn: ["good", "Finished"],
    failed: ["bad", "Failed"],
    cancelled: ["plain", "Stopped"],
  };
  return known[outcome] ?? ["warn", outcome.replaceAll("_", " ")];
}

export function Receipts({ id }: { id: string }) {
  const dayOf = (receipt?: Receipt) =>
    receipt && new Date(receipt.ended).toLocaleDateString([], { dateStyle: "full" });
  return (
    <Page
      title={id ? "A session's receipts" : "Receipts"}
      tools={id && <a href="#/receipts">All sessions</a>}
    >
      {id && <Verify session={id} />}
      <Paged<Receipt> name="receipts" query={{ session: id }} everyMs={POLL_MS} empty={EMPTY}>
        {(receipts) => (
          <ol class="timeline">
            {receipts.map((receipt, place) => (
              <li key={`${receipt.session}/${receipt.turn}`}>
                {dayOf(receipt) !== dayOf(receipts[place - 1]) && <h2 class="day">{dayOf(receipt)}</h2>}
                {receipt.is_unreadable ? (
                  <Unreadable session={receipt.session} />
                ) : (
                  <Moment receipt={receipt} isAmongOthers={!id} />
                )}
              </li>
            ))}
          </ol>
        )}
      </Paged>
    </Page>
  );
}

function Moment({ receipt, isAmongOthers }: { receipt: Receipt; isAmongOthers: boolean }) {
  const { session, turn, calls, files, usage, first_calls } = receipt;
  const [tone, outcome] = outcomeOf(receipt.outcome);
  const seconds = (Date.parse(receipt.ended) - Date.parse(receipt.started)) / 1000;
  return (
    <article class={`card moment ${tone}`} aria-label={`Turn ${turn} of ${receipt.title}`}>
      <header>
        <h3 class="grow">{visible(receipt.prompts.join(" · ") || "No prompt")}</h3>
        <Badge tone={tone}>{outcome}</Badge>
      </header>
      <Facts
        of={[
          new Date(receipt.ended).toLocaleTimeString([], { timeStyle: "short" }),
          <a href={`#/receipts/${session}`}>{`turn ${turn} of ${session.slice(0, 8)}`}</a>,
          `${seconds.toFixed(1)} s`,
          receipt.model,
          typeof usage?.cost_usd === "number" &&
            dollars(usage.cost_usd) + (receipt.is_priced ? "" : " or more"),
          files > 0 && `${count(files, "file")} changed`,
          <code title={receipt.hash}>{receipt.hash.slice(0, 12)}</code>,
        ]}
      />
      {receipt.detail && <p class="ending">{visible(receipt.detail)}</p>}
      {first_calls.map(({ title, status, by }) => (
        <div class="step">
          <Mark state={status === "done" ? "completed" : status} />
          <span class="grow">
            {visible(title)}{" "}
            <span class="faint">
              {[status !== "done" && status, by && `answered by ${visible(by)}`].filter(Boolean).join(", ")}
            </span>
          </span>
        </div>
      ))}
      {calls > first_calls.length && (
        <p class="faint">And {count(calls - first_calls.length, "more call")}</p>
      )}
      <Fold label="The whole receipt">
        <Whole session={session} turn={turn} />
      </Fold>
      {isAmongOthers && <Verify session={session} />}
    </article>
  );
}

function Whole({ session, turn }: { session: string; turn: number }) {
  return (
    <Loaded live={useLive<string>("receipt", { id: session, turn }, 0)}>
      {(text) => <Markdown text={visible(text)} />}
    </Loaded>
  );
}

function Verify({ session }: { session: string }) {
  const [[look, text], setResult] = useState(["", ""]);
  const verify = async () => {
    setResult(["faint", "Checking every entry…"]);
    try {
      const { intact, problem, entries, hash } = await get<Verdict>("verdict", { id: session });
      const whole = `All ${entries} entries of this session are intact. Last hash: ${hash.slice(0, 12)}`;
      setResult(intact ? ["added", whole] : ["removed", `This session does not verify. ${problem}`]);
    } catch (error) {
      setResult(["removed", `It could not be checked. ${describe(error)}`]);
    }
  };
  return (
    <div class="verify">
      <button type="button" class="secondary" onClick={verify}>
        Verify
      </button>
      <span role="status" class={`grow ${look}`}>
        {visible(text ?? "")}
      </span>
    </div>
  );
}
