/** The list of all sessions, with a search of what was said and done in them. */

import { useEffect, useState } from "preact/hooks";
import { escapeInvisible } from "../../view/invisible-characters";
import { Badge, FactLine, Page, PagedList } from "../components";
import { formatTime } from "../format";

const SEARCH_DELAY_MS = 200;

export interface SessionSummary {
  id: string;
  title: string | null;
  cwd: string;
  model: string | null;
  updated: string;
  /** For a subagent's session, the id of the session that started it. */
  parent: string | null;
  state: "running" | "waiting" | null;
  /** The text that matched a search. */
  excerpt?: string;
}

export function SessionsPage() {
  const [typedText, setTypedText] = useState("");
  const [searchWords, setSearchWords] = useState("");
  useEffect(() => {
    const timer = setTimeout(() => setSearchWords(typedText.trim()), SEARCH_DELAY_MS);
    return () => clearTimeout(timer);
  }, [typedText]);

  const emptyText = searchWords ? "No session has all of these words." : "There are no sessions yet.";
  return (
    <Page title="Sessions" actions={<a href="#/chat">New session</a>}>
      <input
        type="search"
        aria-label="Search sessions"
        placeholder="Search all that was said and done"
        onInput={(event) => setTypedText(event.currentTarget.value)}
      />
      <PagedList<SessionSummary> endpoint="sessions" query={{ words: searchWords }} emptyText={emptyText}>
        {(sessions) => <SessionList sessions={sessions} />}
      </PagedList>
    </Page>
  );
}

/** Each row links to its session's chat. A subagent's row links to the chat of its parent. */
export function SessionList({ sessions }: { sessions: SessionSummary[] }) {
  return (
    <ul class="cards">
      {sessions.map(({ id, title, cwd, model, updated, parent, state, excerpt }) => (
        <li key={id}>
          <a class="card" href={`#/chat/${parent ?? id}`}>
            <header>
              <h2 class="grow">{escapeInvisible(title || "No prompt yet")}</h2>
              {state === "running" && <Badge tone="busy">Running</Badge>}
              {state === "waiting" && <Badge tone="warn">Waits for you</Badge>}
            </header>
            {excerpt && <p>{escapeInvisible(excerpt)}</p>}
            <FactLine facts={[formatTime(updated), parent && "a subagent", model, cwd]} />
          </a>
        </li>
      ))}
    </ul>
  );
}
