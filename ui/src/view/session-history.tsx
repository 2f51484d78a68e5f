/** The list of a folder's sessions, with a search of their titles. */

import type { SessionInfo } from "@agentclientprotocol/sdk";
import { useContext, useEffect, useRef, useState } from "preact/hooks";
import { ViewContext } from "./context";

const MAX_LISTED_SESSIONS = 200;

export function SessionHistory({ sessions, close }: { sessions: SessionInfo[]; close(): void }) {
  const { send } = useContext(ViewContext);
  const [query, setQuery] = useState("");
  const searchRef = useRef<HTMLInputElement>(null);
  useEffect(() => searchRef.current?.focus(), []);

  const words = query.toLowerCase().split(/\s+/);
  const matches = sessions.filter(({ title }) => words.every((word) => title?.toLowerCase().includes(word)));

  const load = ({ sessionId }: SessionInfo) => {
    send({ type: "loadSession", sessionId });
    close();
  };
  const closeOnEscape = (event: KeyboardEvent) => {
    if (event.key === "Escape") close();
  };
  const loadFirstOnEnter = (event: KeyboardEvent) => {
    if (event.key === "Enter" && matches[0]) load(matches[0]);
  };

  return (
    <section class="history" aria-label="Sessions" onKeyDown={closeOnEscape}>
      <header>
        <input
          ref={searchRef}
          aria-label="Search sessions"
          placeholder="Search sessions"
          onInput={(event) => setQuery(event.currentTarget.value)}
          onKeyDown={loadFirstOnEnter}
        />
        <button type="button" class="quiet" onClick={close}>
          Close
        </button>
      </header>
      {matches.slice(0, MAX_LISTED_SESSIONS).map((session) => (
        <button type="button" class="file" onClick={() => load(session)}>
          <span class="name">{session.title}</span>
          <span class="faint">{new Date(session.updatedAt ?? 0).toLocaleDateString()}</span>
        </button>
      ))}
      {matches.length === 0 && <p class="faint">No session was found in this folder.</p>}
    </section>
  );
}
