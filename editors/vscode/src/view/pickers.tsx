/** The session's options, its meter, and the other sessions. */

import type { SessionInfo } from "@agentclientprotocol/sdk";
import { useContext, useEffect, useRef, useState } from "preact/hooks";
import type { Status } from "../chat/messages";
import { Host } from "./parts";

const MOST_LISTED = 200;

export function Pickers({ status }: { status: Status }) {
  const { send } = useContext(Host);
  return (
    <div class="pickers">
      {status.options
        .filter((option) => option.type === "select")
        .map((option) => (
          <select
            aria-label={option.name}
            title={option.name}
            value={option.currentValue}
            onChange={(event) =>
              send({ type: "configure", option: option.id, value: event.currentTarget.value })
            }
          >
            {option.options
              .flatMap((each) => ("options" in each ? each.options : [each]))
              .map((each) => (
                <option value={each.value}>{each.name}</option>
              ))}
          </select>
        ))}
    </div>
  );
}

export function Meter({ usage }: Pick<Status, "usage">) {
  if (!usage) return null;
  const count = new Intl.NumberFormat("en", { notation: "compact" }).format;
  const cost = usage.cost && ` · $${usage.cost.amount.toFixed(usage.cost.amount < 1 ? 3 : 2)}`;
  const isPartial = (usage.cost?._meta?.talaria as { orMore?: boolean } | undefined)?.orMore;
  return (
    <div class="meter faint">
      <progress aria-label="Context used" value={usage.used} max={usage.size} />
      {count(usage.used)} of {count(usage.size)} tokens{cost}
      {isPartial && " or more"}
    </div>
  );
}

export function History({ sessions, close }: { sessions: SessionInfo[]; close(): void }) {
  const { send } = useContext(Host);
  const [query, setQuery] = useState("");
  const box = useRef<HTMLInputElement>(null);
  useEffect(() => box.current?.focus(), []);
  const words = query.toLowerCase().split(/\s+/);
  const found = sessions.filter(({ title }) => words.every((word) => title?.toLowerCase().includes(word)));
  const load = ({ sessionId }: SessionInfo) => {
    send({ type: "load", session: sessionId });
    close();
  };
  return (
    <section class="history" aria-label="Sessions" onKeyDown={(event) => event.key === "Escape" && close()}>
      <header>
        <input
          ref={box}
          aria-label="Search sessions"
          placeholder="Search sessions"
          onInput={(event) => setQuery(event.currentTarget.value)}
          onKeyDown={(event) => event.key === "Enter" && found[0] && load(found[0])}
        />
        <button type="button" class="quiet" onClick={close}>
          Close
        </button>
      </header>
      {found.slice(0, MOST_LISTED).map((session) => (
        <button type="button" class="file" onClick={() => load(session)}>
          <span class="name">{session.title}</span>
          <span class="faint">{new Date(session.updatedAt ?? 0).toLocaleDateString()}</span>
        </button>
      ))}
      {!found.length && <p class="faint">No session was found in this folder.</p>}
    </section>
  );
}
