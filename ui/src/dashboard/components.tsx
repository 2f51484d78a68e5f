/** Small components that the pages share. */

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";
import { CLICK_GUARD_MS } from "../view/events";
import { escapeInvisible } from "../view/invisible-characters";
import { Markdown } from "../view/markdown";
import { type Polled, usePolling } from "./api";
import { shortSessionId } from "./format";

const ROWS_PER_PAGE = 50;

type WithChildren<Props> = Props & { children?: ComponentChildren };

/** The name of a colour in pages.css. */
export type Tone = "good" | "bad" | "warn" | "busy" | "plain";

export function Page({
  title,
  actions,
  children,
}: WithChildren<{ title: string; actions?: ComponentChildren }>) {
  return (
    <div class="page">
      <header class="heading">
        <h1>{title}</h1>
        {actions}
      </header>
      {children}
    </div>
  );
}

/** Shows "Loading…" or an error, and passes the data to `children` once there is any. */
export function WhenLoaded<T>({
  polled,
  children,
}: {
  polled: Polled<T>;
  children(data: T): ComponentChildren;
}) {
  const { data, error, isUnreachable } = polled;
  // While old data is on show, the banner at the top already says that the server is unreachable.
  const isExplainedByBanner = isUnreachable && data !== undefined;
  return (
    <>
      {error && !isExplainedByBanner && (
        <p class="problem" role="alert">
          {escapeInvisible(error)}
        </p>
      )}
      {data === undefined && !error && <p class="faint">Loading…</p>}
      {data !== undefined && children(data)}
    </>
  );
}

/** What a page shows in place of an empty list. The text is Markdown. */
export function EmptyState({ text }: { text: string }) {
  return (
    <div class="empty faint">
      <Markdown text={text} />
    </div>
  );
}

interface PagedListProps<Row> {
  endpoint: string;
  query?: Record<string, string>;
  intervalMs?: number;
  emptyText: string;
  children(rows: Row[]): ComponentChildren;
}

/** Fetches the first rows of a list and passes them to `children`, with a button that fetches more. */
export function PagedList<Row>({ endpoint, query, intervalMs, emptyText, children }: PagedListProps<Row>) {
  const [limit, setLimit] = useState(ROWS_PER_PAGE);
  const polled = usePolling<Row[]>(endpoint, { ...query, limit }, intervalMs);
  return (
    <WhenLoaded polled={polled}>
      {(rows) => (
        <>
          {rows.length > 0 ? children(rows) : <EmptyState text={emptyText} />}
          {rows.length >= limit && (
            <button type="button" class="secondary more" onClick={() => setLimit(limit + ROWS_PER_PAGE)}>
              Show more
            </button>
          )}
        </>
      )}
    </WhenLoaded>
  );
}

/** Ignores clicks for a moment after its rows change, since they were aimed at what was there before. */
export function ClickGuardedList({ rows, children }: WithChildren<{ rows: { id: string }[] }>) {
  const ids = rows.map((row) => row.id).join();
  const [stableIds, setStableIds] = useState(ids);
  useLayoutEffect(() => {
    const timer = setTimeout(() => setStableIds(ids), CLICK_GUARD_MS);
    return () => clearTimeout(timer);
  }, [ids]);
  return <div class={stableIds === ids ? "cards" : "cards unsettled"}>{children}</div>;
}

/** A section that starts closed. Its content is rendered, and so fetched, only while it is open. */
export function Collapsible({ label, children }: WithChildren<{ label: string }>) {
  const [isOpen, setOpen] = useState(false);
  return (
    <details onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>{label}</summary>
      {isOpen && children}
    </details>
  );
}

export function UnreadableSession({ sessionId }: { sessionId: string }) {
  return (
    <p class="problem">
      <a href={`#/receipts/${sessionId}`}>Session {shortSessionId(sessionId)}</a> cannot be read, and is left
      out.
    </p>
  );
}

export function Badge({ tone = "plain", children }: WithChildren<{ tone?: Tone }>) {
  return <span class={`badge ${tone}`}>{children}</span>;
}

/** Shows short facts on one line, and skips those that are empty, false or null. */
export function FactLine({ facts }: { facts: ComponentChildren[] }) {
  return (
    <p class="facts faint">
      {facts.filter(Boolean).map((fact) => (
        <span>{typeof fact === "string" ? escapeInvisible(fact) : fact}</span>
      ))}
    </p>
  );
}

export function ErrorText({ text }: { text: string }) {
  return <p class="ending">{escapeInvisible(text)}</p>;
}

const MAX_TITLE_LENGTH = 200;
const STATE_TONES: Record<string, Tone> = {
  done: "good",
  job: "good",
  active: "good",
  running: "busy",
  triage: "busy",
  parked: "warn",
  failed: "bad",
};

export function isTitleTruncated(title: string): boolean {
  return title.length > MAX_TITLE_LENGTH;
}

/** The header of the card of a job, a schedule or an inbox item: its title, and a badge with its state. */
export function StateHeader({ title, state }: { title: string; state: string }) {
  const shownTitle = isTitleTruncated(title) ? `${title.slice(0, MAX_TITLE_LENGTH)}…` : title;
  return (
    <header>
      <h2 class="grow">{escapeInvisible(shownTitle)}</h2>
      <Badge tone={STATE_TONES[state]}>{state}</Badge>
    </header>
  );
}
