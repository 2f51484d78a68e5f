/** The conversation: turns, and in them messages, calls and subagents. */

import { memo } from "preact/compat";
import { useContext, useState } from "preact/hooks";
import { type FileDiff, type Item, isRunning } from "../chat/messages";
import { visible } from "./markdown";
import { DiffView, FileButton, Host, isWithin, Mark, Markdown, nameIn } from "./parts";
import type { Turn } from "./turns";

const MOST_FILES = 20;

export type Children = Map<string | undefined, Item[]>;
type Of<Kind> = Extract<Item, { kind: Kind }>;

export function ItemView({ item, tree }: { item: Item; tree: Children }) {
  return item.kind === "subagent" ? <Subagent item={item} tree={tree} /> : <Leaf item={item} />;
}

const Leaf = memo(({ item }: { item: Exclude<Item, { kind: "subagent" }> }) => {
  switch (item.kind) {
    case "user":
      return (
        <article class="user" aria-label="You">
          <div>{item.text}</div>
          {item.attached.map((name) => (
            <span class="chip">{name}</span>
          ))}
        </article>
      );
    case "answer":
      return (
        <article class="answer" aria-label="Talaria">
          <Markdown text={item.text} />
        </article>
      );
    case "thought":
      return <Thought text={item.text} />;
    case "error":
      return <p class="ending">{item.text}</p>;
    case "call":
      return <Call item={item} />;
  }
});

function Thought({ text }: { text: string }) {
  const [isOpen, setOpen] = useState(false);
  return (
    <details class="thought" onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>Thinking</summary>
      {isOpen && <Markdown text={text} />}
    </details>
  );
}

function Call({ item }: { item: Of<"call"> }) {
  const [chosen, choose] = useState<boolean>();
  const isOpen =
    chosen ?? (item.status === "in_progress" || (item.status === "failed" && item.tool !== "execute"));
  return (
    <section class="call">
      <header>
        <button type="button" class="title" aria-expanded={isOpen} onClick={() => choose(!isOpen)}>
          <Mark state={item.status} />
          <span class={item.tool === "execute" ? "name command" : "name"}>{visible(item.title)}</span>
        </button>
        {item.place && (
          <button type="button" class="quiet" data-link={item.place} title={item.place}>
            Open
          </button>
        )}
      </header>
      {isOpen && item.diffs.map((diff) => <DiffView diff={diff} item={item.id} />)}
      {isOpen && item.text && (
        <div class="output">
          <Markdown text={item.text} />
        </div>
      )}
    </section>
  );
}

function Subagent({ item, tree }: { item: Of<"subagent">; tree: Children }) {
  const { send } = useContext(Host);
  const [chosen, choose] = useState<boolean>();
  const isOpen = chosen ?? isRunning(item);
  return (
    <section class="subagent" aria-label={`Subagent ${item.name}`}>
      <header>
        <button type="button" class="title" aria-expanded={isOpen} onClick={() => choose(!isOpen)}>
          <Mark state={item.state} />
          <b>{item.name}</b>
          <span class="name">{visible(item.goal)}</span>
        </button>
        {isRunning(item) && (
          <button
            type="button"
            class="quiet"
            onClick={() => send({ type: "stopSubagent", session: item.session })}
          >
            Stop
          </button>
        )}
      </header>
      {isOpen && (
        <div class="branch">
          {tree.get(item.id)?.map((each) => (
            <ItemView key={each.id} item={each} tree={tree} />
          ))}
        </div>
      )}
    </section>
  );
}

/** What a finished turn changed. Only the last can be undone. */
export function TurnEnd({ turn, tree, isLast }: { turn: Turn; tree: Children; isLast: boolean }) {
  const { roots, send } = useContext(Host);
  const within = (item: Item): Item[] => [item, ...(tree.get(item.id) ?? []).flatMap(within)];
  const calls = turn.items.flatMap(within).filter((item) => item.kind === "call");
  // A subagent's edits in a worktree come back as a call of its parent's.
  const isKept = (call: Of<"call">, path: string) =>
    !call.within || roots.some((root) => isWithin(path, root));
  const edits = calls.filter(
    (call) => call.status === "completed" && call.diffs.some(({ path }) => isKept(call, path)),
  );
  const files = new Map<string, FileDiff>();
  for (const diff of edits.flatMap((call) => call.diffs)) {
    const { added = 0, removed = 0 } = files.get(diff.path) ?? {};
    files.set(diff.path, { ...diff, added: added + diff.added, removed: removed + diff.removed });
  }
  const changed = calls.flatMap((call) => call.changed?.filter((path) => isKept(call, path)) ?? []);
  const others = [...new Set(changed)].filter((path) => !files.has(path));
  const count = files.size + others.length;
  if (!count) return null;
  const items = edits.map((call) => call.id);
  const onClick = (name: string) => (event: MouseEvent) => {
    // By the second half of a double click, an older turn's button may lie under the pointer.
    if (event.detail < 2) send({ type: "send", text: `${name} turn ${turn.id}`, attachments: [] });
  };
  const command = (name: string, label: string, title: string) => (
    <button type="button" class="quiet" title={title} onClick={onClick(name)}>
      {label}
    </button>
  );
  return (
    <section class="changes" aria-label="Changes">
      <header>
        <span class="name">{`Changed ${count} file${count > 1 ? "s" : ""}`}</span>
        {files.size > 0 && (
          <button type="button" class="quiet" onClick={() => send({ type: "review", items })}>
            Review
          </button>
        )}
        {isLast && command("/diff", "Diff", "List all that it changed, by commands too")}
        {isLast && command("/undo", "Undo", "Take back this turn: its files and its conversation")}
      </header>
      {[...files.values()].map((diff) => (
        <FileButton diff={diff} items={items} />
      ))}
      {others.slice(0, MOST_FILES).map((path) => (
        <button type="button" class="file" data-link={path}>
          <span class="name">{nameIn(roots, path)}</span>
        </button>
      ))}
      {others.length > MOST_FILES && <p class="faint line">And {others.length - MOST_FILES} more</p>}
    </section>
  );
}
