/** The chat view as a page, and the form that starts a session. */

import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { escapeInvisible } from "../../view/invisible-characters";
import { mountChat } from "../../view/mount";
import { NO_POLLING, usePolling } from "../api";
import type { ChatConnection } from "../chat-connection";
import { Page, WhenLoaded } from "../components";
import { SessionList, type SessionSummary } from "./sessions";

const RECENT_SESSION_COUNT = 5;

interface ChatPageProps {
  connection: ChatConnection;
  /** With an empty id, the page shows the form for a new session. */
  sessionId: string;
  isShown: boolean;
}

/** This page stays mounted behind the others, so that its connection and its draft last. */
export function ChatPage({ connection, sessionId, isShown }: ChatPageProps) {
  const [isStarting, setStarting] = useState(false);
  const [sessionExists, setSessionExists] = useState(false);
  const viewRef = useRef<HTMLDivElement>(null);

  useLayoutEffect(() => {
    if (viewRef.current) mountChat(viewRef.current, connection);
  }, [connection]);
  useLayoutEffect(() => setStarting(false), [sessionId, isShown]);

  const startSession = (folder: string) => {
    connection.openSession(folder);
    setStarting(true);
  };

  // While a session is starting, the view is shown so that it can say what went wrong.
  const showsView = sessionId ? sessionExists : isStarting;
  return (
    <div class="chat-page" hidden={!isShown}>
      {sessionId && (
        <SessionHeader
          key={sessionId}
          connection={connection}
          sessionId={sessionId}
          onLookup={setSessionExists}
        />
      )}
      {!sessionId && isShown && <NewSessionForm onStart={startSession} showsRecent={!isStarting} />}
      <div class="view" ref={viewRef} hidden={!showsView} />
    </div>
  );
}

interface SessionHeaderProps {
  connection: ChatConnection;
  sessionId: string;
  onLookup(sessionExists: boolean): void;
}

/** Looks the session up, shows its title and folder, and opens it in the chat if it exists. */
function SessionHeader({ connection, sessionId, onLookup }: SessionHeaderProps) {
  const polled = usePolling<SessionSummary>("session", { id: sessionId });
  const isRefused = Boolean(polled.error) && !polled.isUnreachable;
  const found = isRefused ? undefined : polled.data;
  const sessionExists = found !== undefined;

  useEffect(() => {
    if (found) connection.openSession(found.cwd, found.id);
    onLookup(sessionExists);
  }, [connection, sessionExists]);

  return (
    <WhenLoaded polled={polled}>
      {(session) => (
        <header class="heading">
          <div class="name">
            <h1 class="name">{escapeInvisible(session.title || "New session")}</h1>
            <p class="name faint">{escapeInvisible(session.cwd)}</p>
          </div>
          <a href={`#/receipts/${session.id}`}>Receipts</a>
          <a href="#/chat">New</a>
        </header>
      )}
    </WhenLoaded>
  );
}

function NewSessionForm({ onStart, showsRecent }: { onStart(folder: string): void; showsRecent: boolean }) {
  const knownFolders = usePolling<string[]>("folders", {}, NO_POLLING).data ?? [];
  const recentSessions = usePolling<SessionSummary[]>("sessions", { limit: RECENT_SESSION_COUNT }).data ?? [];
  const [typedFolder, setTypedFolder] = useState<string>();
  const folder = typedFolder ?? knownFolders[0] ?? "";

  const submit = (event: Event) => {
    event.preventDefault();
    onStart(folder.trim());
  };

  return (
    <Page title="New session">
      <form class="start" onSubmit={submit}>
        <label>
          Folder on Talaria's machine
          <input
            list="folders"
            required
            autocapitalize="off"
            spellcheck={false}
            value={folder}
            onInput={(event) => setTypedFolder(event.currentTarget.value)}
          />
        </label>
        <datalist id="folders">
          {knownFolders.map((knownFolder) => (
            <option value={knownFolder} />
          ))}
        </datalist>
        <button type="submit" class="primary">
          Start
        </button>
      </form>
      {showsRecent && recentSessions.length > 0 && (
        <>
          <h2>Or go on with one</h2>
          <SessionList sessions={recentSessions} />
        </>
      )}
    </Page>
  );
}
