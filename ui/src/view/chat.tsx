/** The layout of the chat: the log, what waits for the user, the status line and the message box. */

import type { SessionInfo } from "@agentclientprotocol/sdk";
import { useContext, useMemo } from "preact/hooks";
import type { ChatItem, ChatStatus, Obstacle, Remedy, ViewChannel } from "../chat/messages";
import { Composer } from "./composer";
import { ViewContext } from "./context";
import type { DraftInputs } from "./draft";
import { escapeInvisible } from "./invisible-characters";
import { ChatLog } from "./log";
import { Markdown } from "./markdown";
import { RequestCard } from "./request-card";
import { UsageMeter } from "./session-controls";
import { SessionHistory } from "./session-history";
import { StatusIcon } from "./status-icon";

const REMEDY_LABELS: Record<Remedy, string> = {
  install: "Open the setting",
  setup: "Set up a model",
  trust: "Manage trust",
  folder: "Open a folder",
  restart: "Try again",
};

/** All that the host has told the view so far. */
export interface ViewState extends DraftInputs {
  items: Map<string, ChatItem>;
  status?: ChatStatus;
  /** While this is set, the list of sessions is shown in place of the chat. */
  history?: SessionInfo[];
}

interface ChatProps {
  channel: ViewChannel;
  state: ViewState;
  closeHistory(): void;
}

export function Chat({ channel, state, closeHistory }: ChatProps) {
  const { items, status, history } = state;

  // Each status brings a new array of folders. Comparing them as one string keeps the context the same.
  const joinedFolders = status?.folders.join("\0") ?? "";
  const context = useMemo(
    () => ({ folders: joinedFolders.split("\0"), send: channel.send }),
    [joinedFolders, channel],
  );
  if (!status) return null;

  const [request, ...laterRequests] = status.requests;
  return (
    <ViewContext.Provider value={context}>
      {history && <SessionHistory sessions={history} close={closeHistory} />}
      <div class="chat" hidden={Boolean(history)}>
        <ChatLog items={items} status={status} />
        {status.obstacle && <ObstacleCard obstacle={status.obstacle} />}
        {status.plan.length > 0 && <Plan status={status} />}
        {request && <RequestCard key={request.id} request={request} />}
        {laterRequests.length > 0 && <p class="faint line">{laterRequests.length} more waiting</p>}
        {status.queuedPrompts.map((text) => (
          <p class="faint line">Queued: {text}</p>
        ))}
        <p class="faint line" role="status" title={status.notice?.description ?? ""}>
          <span class="unseen">{screenReaderStatus(status)}</span>
          {status.phase === "starting" ? "Starting…" : status.notice?.title}
        </p>
        <Composer channel={channel} status={status} inputs={state} />
        {status.usage && <UsageMeter usage={status.usage} />}
      </div>
    </ViewContext.Provider>
  );
}

function screenReaderStatus({ requests, isBusy }: ChatStatus): string {
  if (requests[0]) return `Waiting for you: ${requests[0].title}`;
  return isBusy ? "Working" : "Ready";
}

/** Says why the chat cannot be used. Beside the obstacle's own remedy, it offers to try again. */
function ObstacleCard({ obstacle }: { obstacle: Obstacle }) {
  const { send } = useContext(ViewContext);
  const remedies = new Set<Remedy>(obstacle.remedy ? [obstacle.remedy, "restart"] : []);
  return (
    <section class="ask" role="alert">
      <h2>{obstacle.title}</h2>
      <Markdown text={obstacle.text} />
      <div class="buttons">
        {[...remedies].map((remedy) => (
          <button
            type="button"
            class={remedy === obstacle.remedy ? "primary" : "secondary"}
            onClick={() => send({ type: "remedy", remedy })}
          >
            {REMEDY_LABELS[remedy]}
          </button>
        ))}
      </div>
    </section>
  );
}

function Plan({ status: { plan, isBusy } }: { status: ChatStatus }) {
  const doneCount = plan.filter((step) => step.status === "completed").length;
  return (
    <details class="plan" open={doneCount < plan.length}>
      <summary>
        Plan: {doneCount} of {plan.length} done
      </summary>
      {plan.map((step) => {
        const isPaused = step.status === "in_progress" && !isBusy;
        return (
          <div class="step">
            <StatusIcon state={isPaused ? "pending" : step.status} /> {escapeInvisible(step.content)}
          </div>
        );
      })}
    </details>
  );
}
