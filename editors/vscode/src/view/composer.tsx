/** Where a prompt is written, with its attachments and completions. */

import { useContext, useEffect, useRef, useState } from "preact/hooks";
import type { Attachment, Channel, Status } from "../chat/messages";
import { Host } from "./parts";
import { Pickers } from "./pickers";

const MENTION = /(?:^|\s)@(\S*)$/;

interface Props {
  status: Status;
  channel: Channel;
  unsent: { text: string; attachments: Attachment[] }[]; // which it takes back
  active?: Attachment;
  mentions?: { query: string; found: Attachment[] };
}

interface Choice {
  label: string;
  detail?: string;
  text: string; // takes the place of all before the caret
  attachment?: Attachment;
}

function choicesFor(before: string, { status, mentions }: Props): Choice[] {
  if (/^\/\w*$/.test(before)) {
    return status.commands
      .filter(({ name }) => name.startsWith(before.slice(1).toLowerCase()))
      .map(({ name, description }) => ({ label: `/${name}`, detail: description, text: `/${name} ` }));
  }
  const query = MENTION.exec(before)?.[1];
  if (query === undefined || mentions?.query !== query) return [];
  const start = before.slice(0, before.length - query.length);
  return mentions.found.map((each) => ({
    label: each.label,
    text: `${start}${each.label} `,
    attachment: each,
  }));
}

/** Whatever lines of it are selected. */
function fileOf(attachment: Attachment): string {
  return attachment.kind === "file" ? attachment.uri.replace(/#.*/, "") : attachment.label;
}

function readImage(file: File): Promise<Attachment> {
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.onload = () => {
      const data = String(reader.result).replace(/^.*?,/, "");
      resolve({ kind: "image", label: file.name || "Image", mimeType: file.type, data });
    };
    reader.readAsDataURL(file);
  });
}

function useDraft(props: Props) {
  const { send } = useContext(Host);
  const [[text, caret], setDraft] = useState<[string, number]>([props.channel.draft, 0]);
  const [attached, setAttached] = useState<Attachment[]>([]);
  const [leftOut, leaveOut] = useState<string>();
  const [selected, select] = useState(0);
  const isCommand = /^\/[\w-]+(\s|$)/.test(text);
  const { active } = props;
  const isNew = active && fileOf(active) !== leftOut && !attached.some(({ label }) => label === active.label);
  const attachments = [...(isNew && !isCommand ? [active] : []), ...attached];
  const canSend = props.status.phase === "ready" && Boolean(text.trim() || attached.length);
  const attach = (one: Attachment) => setAttached((all) => [...all, one]);
  const write = (value: string, place = value.length) => {
    const query = MENTION.exec(value.slice(0, place))?.[1];
    if (query !== undefined) send({ type: "mention", query });
    setDraft([value, place]);
    props.channel.keep(value);
    select(0);
  };
  useEffect(() => {
    const back = props.unsent.splice(0);
    if (!back.length) return;
    write([...back.map((each) => each.text), text].filter(Boolean).join("\n\n"));
    for (const one of back.flatMap((each) => each.attachments)) attach(one);
  });
  return {
    ...{ text, attachments, canSend, selected, select, attach, write },
    choices: selected < 0 ? [] : choicesFor(text.slice(0, caret), props),
    accept(choice: Choice) {
      if (choice.attachment) attach(choice.attachment);
      write(choice.text + text.slice(caret), choice.text.length);
    },
    remove: (one: Attachment) =>
      one === active ? leaveOut(fileOf(one)) : setAttached(attached.filter((each) => each !== one)),
    submit(prefix = "") {
      if (!canSend) return;
      send({ type: "send", text: (isCommand ? "" : prefix) + text.trim(), attachments });
      write("");
      setAttached([]);
    },
  };
}

type Draft = ReturnType<typeof useDraft>;

function onKey(event: KeyboardEvent, draft: Draft, stop?: () => void): void {
  const { choices, selected } = draft;
  const choice = choices[selected];
  const isEnter = event.key === "Enter" && !event.shiftKey;
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.isComposing) return;
  if (choice && step) draft.select((selected + step + choices.length) % choices.length);
  else if (choice && event.key === "Escape") draft.select(-1);
  else if (choice && (event.key === "Tab" || (isEnter && choice.label !== draft.text))) draft.accept(choice);
  else if (isEnter) draft.submit(stop && (event.ctrlKey || event.metaKey) ? "/steer " : "");
  else if (stop && event.key === "Escape") stop();
  else return;
  event.preventDefault();
  event.stopPropagation();
}

export function Composer(props: Props) {
  const { send } = useContext(Host);
  const draft = useDraft(props);
  const box = useRef<HTMLTextAreaElement>(null);
  const { isBusy } = props.status;
  const hint = `${props.channel.hasFiles ? "@ for files, " : ""}/ for commands`;
  const stop = () => send({ type: "stop" });
  useEffect(() => {
    const focus = () => document.activeElement === document.body && box.current?.focus();
    if (document.hasFocus()) focus();
    window.addEventListener("focus", focus);
    return () => window.removeEventListener("focus", focus);
  }, []);
  const paste = (event: ClipboardEvent) => {
    for (const file of event.clipboardData?.files ?? []) {
      if (file.type.startsWith("image/")) void readImage(file).then(draft.attach);
    }
  };
  return (
    <div class="composer">
      <Choices draft={draft} />
      <Chips draft={draft} />
      <textarea
        ref={box}
        aria-label="Message"
        aria-controls="choices"
        aria-activedescendant={draft.choices.length ? `choice-${draft.selected}` : undefined}
        placeholder={isBusy ? "Enter queues, Ctrl+Enter steers" : `Ask Talaria. ${hint}`}
        value={draft.text}
        onInput={({ currentTarget }) => draft.write(currentTarget.value, currentTarget.selectionStart)}
        onKeyDown={(event) => onKey(event, draft, isBusy ? stop : undefined)}
        onPaste={paste}
      />
      <div class="bar">
        <Pickers status={props.status} />
        {isBusy && draft.canSend && (
          <button type="button" class="secondary" onClick={() => draft.submit("/steer ")}>
            Steer
          </button>
        )}
        {isBusy && !draft.canSend ? (
          <button type="button" class="secondary" onClick={stop}>
            Stop
          </button>
        ) : (
          <button type="button" class="primary" disabled={!draft.canSend} onClick={() => draft.submit()}>
            {isBusy ? "Queue" : "Send"}
          </button>
        )}
      </div>
    </div>
  );
}

function Choices({ draft }: { draft: Draft }) {
  return (
    <div id="choices" role="listbox" aria-label="Completions" hidden={!draft.choices.length}>
      {draft.choices.map((choice, place) => (
        <div
          id={`choice-${place}`}
          role="option"
          tabIndex={-1}
          aria-selected={place === draft.selected}
          ref={(element) => void (place === draft.selected && element?.scrollIntoView({ block: "nearest" }))}
          onMouseDown={(event) => {
            event.preventDefault();
            draft.accept(choice);
          }}
        >
          {choice.label} <span class="faint">{choice.detail}</span>
        </div>
      ))}
    </div>
  );
}

function Chips({ draft }: { draft: Draft }) {
  return (
    <div>
      {draft.attachments.map((one) => (
        <button
          type="button"
          class="chip"
          aria-label={`Remove ${one.label}`}
          onClick={() => draft.remove(one)}
        >
          {one.label} ×
        </button>
      ))}
    </div>
  );
}
