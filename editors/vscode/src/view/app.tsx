/** The chat view. It knows its host only as a channel. */

import { render } from "preact";
import { useContext, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Channel, Item, Remedy, Status, ToView } from "../chat/messages";
import { AskView } from "./asks";
import { Composer } from "./composer";
import { type Children, ItemView, TurnEnd } from "./items";
import { visible } from "./markdown";
import { catchLinks, Host, Mark, Markdown } from "./parts";
import { History, Meter } from "./pickers";
import { turnsOf } from "./turns";
import "./base.css";
import "./chat.css";

const PAGE = 100; // items that are drawn, from the end
const REMEDIES: Record<Remedy, string> = {
  install: "Open the setting",
  setup: "Set up a model",
  trust: "Manage trust",
  folder: "Open a folder",
  restart: "Try again",
};

type Unsent = Extract<ToView, { type: "unsent" }>;
type Latest = { [Type in ToView["type"]]?: Extract<ToView, { type: Type }> };

export function mount(element: HTMLElement, channel: Channel): void {
  const items = new Map<string, Item>();
  const latest: Latest = {};
  const unsent: Unsent[] = [];
  const closeHistory = () => {
    latest.history = undefined;
    draw();
  };
  const draw = () => render(<App {...{ channel, items, latest, unsent, closeHistory }} />, element);
  channel.listen((message) => {
    if (message.type === "unsent") unsent.push(message);
    if (message.type === "state") {
      if (message.status.asks.length > (latest.state?.status.asks.length ?? 0)) latest.history = undefined;
      if (message.reset) items.clear();
      for (const item of message.items) items.set(item.id, item);
    }
    Object.assign(latest, { [message.type]: message });
    draw();
  });
  catchLinks(element, (link) => channel.send({ type: "open", link }));
  channel.send({ type: "ready" });
}

function App(props: {
  channel: Channel;
  items: Map<string, Item>;
  latest: Latest;
  unsent: Unsent[];
  closeHistory(): void;
}) {
  const { state, active, mentions, history } = props.latest;
  const roots = state?.status.roots.join("\0") ?? "";
  const host = useMemo(
    () => ({ roots: roots.split("\0"), send: props.channel.send }),
    [roots, props.channel],
  );
  if (!state) return null;
  const { status } = state;
  const [ask] = status.asks;
  const doing = ask ? `Waiting for you: ${ask.title}` : status.isBusy ? "Working" : "Ready";
  return (
    <Host.Provider value={host}>
      {history && <History sessions={history.sessions} close={props.closeHistory} />}
      <div class="chat" hidden={Boolean(history)}>
        <Log items={props.items} status={status} />
        <Obstacle obstacle={status.obstacle} />
        <Plan {...status} />
        {ask && <AskView key={ask.id} ask={ask} />}
        {status.asks.length > 1 && <p class="faint line">{status.asks.length - 1} more waiting</p>}
        {status.queued.map((text) => (
          <p class="faint line">Queued: {text}</p>
        ))}
        <p class="faint line" role="status" title={status.notice?.description ?? ""}>
          <span class="unseen">{doing}</span>
          {status.phase === "starting" ? "Starting…" : status.notice?.title}
        </p>
        <Composer
          channel={props.channel}
          unsent={props.unsent}
          status={status}
          active={active?.file}
          mentions={mentions}
        />
        <Meter usage={status.usage} />
      </div>
    </Host.Provider>
  );
}

function Log({ items, status }: { items: Map<string, Item>; status: Status }) {
  const [count, setCount] = useState(PAGE);
  const box = useRef<HTMLDivElement>(null);
  const view = useRef({ follows: true, top: 0, first: 0, prompt: "" }).current;
  const tree: Children = new Map();
  for (const item of items.values()) tree.get(item.within)?.push(item) ?? tree.set(item.within, [item]);
  const all = tree.get(undefined) ?? [];
  const prompt = all.findLast((item) => item.kind === "user")?.id ?? "";
  if (prompt !== view.prompt) Object.assign(view, { prompt, follows: true });
  // While the user reads further up, nothing is taken away from above.
  view.first = Math.max(Math.min(all.length - count, view.follows ? Infinity : view.first), 0);
  const follow = () => void (view.follows && box.current?.scrollTo({ top: box.current.scrollHeight }));
  useLayoutEffect(follow);
  useLayoutEffect(() => onResize(box.current, follow), []); // as when a phone's keyboard opens
  const onScroll = ({
    currentTarget: { scrollHeight, scrollTop, clientHeight },
  }: {
    currentTarget: Element;
  }) => {
    view.follows = scrollHeight - scrollTop - clientHeight < 30 || (view.follows && scrollTop >= view.top);
    view.top = scrollTop;
  };
  const turns = turnsOf(all);
  const lastWork = turns.findLast((turn) => turn.id);
  const ends = new Map(turns.map((turn) => [turn.items.at(-1), turn]));
  return (
    <div
      class="log"
      role="log"
      aria-label="Conversation"
      aria-busy={status.isBusy}
      // biome-ignore lint/a11y/noNoninteractiveTabindex: so that keys can scroll it
      tabIndex={0}
      ref={box}
      onScroll={onScroll}
    >
      {!all.length && status.phase === "ready" && <Welcome />}
      {view.first > 0 && (
        <button type="button" class="quiet" onClick={() => setCount(all.length - view.first + PAGE)}>
          Show earlier messages
        </button>
      )}
      {all.slice(view.first).flatMap((item) => {
        const turn = ends.get(item);
        const hasEnded = turn && !(status.isBusy && turn === turns.at(-1));
        return [
          <ItemView key={item.id} item={item} tree={tree} />,
          hasEnded && (
            <TurnEnd
              key={`${item.id}-end`}
              turn={turn}
              tree={tree}
              isLast={!status.isBusy && turn === lastWork}
            />
          ),
        ];
      })}
      {status.isBusy && !status.asks.length && <Mark state="running" />}
    </div>
  );
}

function onResize(element: Element | null, react: () => void): () => void {
  const observer = new ResizeObserver(react);
  if (element) observer.observe(element);
  return () => observer.disconnect();
}

function Welcome() {
  return (
    <div class="welcome faint">
      <h2>Talaria</h2>
      <p>Ask about your code, or for a change. Any turn can be undone.</p>
    </div>
  );
}

function Obstacle({ obstacle }: Pick<Status, "obstacle">) {
  const { send } = useContext(Host);
  if (!obstacle) return null;
  const remedies = new Set<Remedy>(obstacle.remedy ? [obstacle.remedy, "restart"] : []);
  return (
    <section class="ask" role="alert">
      <h2>{obstacle.title}</h2>
      <Markdown text={obstacle.text} />
      <div class="buttons">
        {[...remedies].map((remedy, place) => (
          <button
            type="button"
            class={place ? "secondary" : "primary"}
            onClick={() => send({ type: "remedy", remedy })}
          >
            {REMEDIES[remedy]}
          </button>
        ))}
      </div>
    </section>
  );
}

function Plan({ plan, isBusy }: Status) {
  const done = plan.filter((step) => step.status === "completed").length;
  return plan.length ? (
    <details class="plan" open={done < plan.length}>
      <summary>
        Plan: {done} of {plan.length} done
      </summary>
      {plan.map((step) => (
        <div class="step">
          <Mark state={step.status === "in_progress" && !isBusy ? "pending" : step.status} />{" "}
          {visible(step.content)}
        </div>
      ))}
    </details>
  ) : null;
}
