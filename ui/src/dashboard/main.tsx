/** The dashboard's entry point, with its menu and routes. The sign-in page loads it. */

import "./disable-eval";
import { type ComponentType, render } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { interceptLinks } from "../view/markdown";
import { signOut, usePolling } from "./api";
import { ChatConnection } from "./chat-connection";
import { EmptyState, Page } from "./components";
import { openLink } from "./links";
import { ApprovalsPage } from "./pages/approvals";
import { ChatPage } from "./pages/chat";
import { InboxPage } from "./pages/inbox";
import { JobsPage } from "./pages/jobs";
import { ProposalsPage } from "./pages/proposals";
import { ProvidersPage } from "./pages/providers";
import { ReceiptsPage } from "./pages/receipts";
import { SchedulesPage } from "./pages/schedules";
import { SessionsPage } from "./pages/sessions";
import { UsagePage } from "./pages/usage";
import "./layout.css";
import "./pages.css";

interface Route {
  name: string;
  label: string;
  /** The chat's route has no component, because the chat stays mounted behind the other pages. */
  Component?: ComponentType<{ sessionId: string }>;
}

const ROUTES: Route[] = [
  { name: "chat", label: "Chat" },
  { name: "sessions", label: "Sessions", Component: SessionsPage },
  { name: "approvals", label: "Approvals", Component: ApprovalsPage },
  { name: "receipts", label: "Receipts", Component: ReceiptsPage },
  { name: "proposals", label: "Proposals", Component: ProposalsPage },
  { name: "jobs", label: "Jobs", Component: JobsPage },
  { name: "schedules", label: "Schedules", Component: SchedulesPage },
  { name: "inbox", label: "Inbox", Component: InboxPage },
  { name: "usage", label: "Cost", Component: UsagePage },
  { name: "providers", label: "Providers", Component: ProvidersPage },
];
const NOT_FOUND: Route = { name: "", label: "Not found", Component: NotFoundPage };

/** How many things wait for the user, by the name of the page that shows them. */
type WaitingCounts = Record<string, number>;

/** Follows the end of the page's address, which has the form `#/page` or `#/page/session-id`. */
function useRoute(): { route: Route; sessionId: string } {
  const [hash, setHash] = useState(location.hash);
  useLayoutEffect(() => window.addEventListener("hashchange", () => setHash(location.hash)), []);

  const [, name, sessionId = ""] = hash.split("/");
  const route = ROUTES.find((candidate) => candidate.name === (name || "chat"));
  return { route: route ?? NOT_FOUND, sessionId };
}

function Dashboard({ connection }: { connection: ChatConnection }) {
  const { route, sessionId } = useRoute();
  const { data: waitingCounts = {}, isUnreachable } = usePolling<WaitingCounts>("waiting");

  // The chat keeps its session while another page is shown.
  const chatSessionId = useRef("");
  if (route.name === "chat") chatSessionId.current = sessionId;

  useEffect(() => {
    const prefix = waitingCounts.approvals ? `(${waitingCounts.approvals}) ` : "";
    document.title = `${prefix}${route.label} · Talaria`;
  }, [waitingCounts.approvals, route]);
  useEffect(() => {
    if (isUnreachable) connection.dropConnection();
  }, [isUnreachable, connection]);

  return (
    <>
      <Menu currentPage={route.name} chatSessionId={chatSessionId.current} waitingCounts={waitingCounts} />
      <main>
        {isUnreachable && (
          <p class="banner" role="alert">
            Talaria does not answer, so this page may be out of date. Trying again…
          </p>
        )}
        <ChatPage connection={connection} sessionId={chatSessionId.current} isShown={route.name === "chat"} />
        {route.Component && <route.Component key={`${route.name}/${sessionId}`} sessionId={sessionId} />}
      </main>
    </>
  );
}

interface MenuProps {
  currentPage: string;
  chatSessionId: string;
  waitingCounts: WaitingCounts;
}

/** The links to the pages. On a narrow screen they are behind a Menu button. */
function Menu({ currentPage, chatSessionId, waitingCounts }: MenuProps) {
  const [isOpen, setOpen] = useState(false);
  const closeOnEscape = (event: KeyboardEvent) => {
    if (event.key === "Escape") setOpen(false);
  };
  return (
    <nav aria-label="Pages" class={isOpen ? "open" : ""} onKeyDown={closeOnEscape}>
      <header>
        <b class="name">Talaria</b>
        {Boolean(waitingCounts.approvals) && currentPage !== "approvals" && (
          <a class="badge warn narrow" href="#/approvals">
            {waitingCounts.approvals} waiting
          </a>
        )}
        <button
          type="button"
          class="secondary narrow"
          aria-expanded={isOpen}
          onClick={() => setOpen(!isOpen)}
        >
          Menu
        </button>
      </header>
      <div class="links">
        {ROUTES.map(({ name, label }) => (
          <a
            href={name === "chat" && chatSessionId ? `#/chat/${chatSessionId}` : `#/${name}`}
            aria-current={name === currentPage ? "page" : undefined}
            onClick={() => setOpen(false)}
          >
            {label} {Boolean(waitingCounts[name]) && <span class="badge warn">{waitingCounts[name]}</span>}
          </a>
        ))}
        <button type="button" class="faint" onClick={signOut}>
          Sign out
        </button>
      </div>
    </nav>
  );
}

function NotFoundPage() {
  return (
    <Page title="Not found">
      <EmptyState text="The dashboard has no such page." />
    </Page>
  );
}

const root = document.createElement("div");
root.className = "dashboard";
document.body.prepend(root);
interceptLinks(root, openLink);

const chatConnection = new ChatConnection((sessionId) => location.assign(`#/chat/${sessionId}`));
render(<Dashboard connection={chatConnection} />, root);
