/** The message box, with its completions, attachments and buttons. */

import type { RefObject } from "preact";
import { useContext, useEffect, useRef } from "preact/hooks";
import type { Attachment, ChatStatus, ViewChannel } from "../chat/messages";
import { ViewContext } from "./context";
import { type Draft, type DraftInputs, useDraft } from "./draft";
import { OptionPickers } from "./session-controls";

interface ComposerProps {
  channel: ViewChannel;
  status: ChatStatus;
  inputs: DraftInputs;
}

export function Composer({ channel, status, inputs }: ComposerProps) {
  const { send } = useContext(ViewContext);
  const draft = useDraft(channel, status, inputs);
  const textareaRef = useRef<HTMLTextAreaElement>(null);
  useDefaultFocus(textareaRef);

  const { isBusy } = status;
  const stop = () => send({ type: "stop" });
  const hint = channel.canMentionFiles ? "@ for files, / for commands" : "/ for commands";

  const onKeyDown = (event: KeyboardEvent) => {
    if (event.isComposing) return;
    const isHandled = handleCompletionKey(event, draft) || handlePromptKey(event, draft, { isBusy, stop });
    if (!isHandled) return;
    event.preventDefault();
    event.stopPropagation();
  };
  const attachPastedImages = (event: ClipboardEvent) => {
    for (const file of event.clipboardData?.files ?? []) {
      if (file.type.startsWith("image/")) void readImage(file).then(draft.attachments.add);
    }
  };

  return (
    <div class="composer">
      <CompletionList draft={draft} />
      <AttachmentChips attachments={draft.attachments} />
      <textarea
        ref={textareaRef}
        aria-label="Message"
        aria-controls="choices"
        aria-activedescendant={draft.completions.length > 0 ? `choice-${draft.selectedIndex}` : undefined}
        placeholder={isBusy ? "Enter queues, Ctrl+Enter steers" : `Ask Talaria. ${hint}`}
        value={draft.text}
        onInput={({ currentTarget }) => draft.setText(currentTarget.value, currentTarget.selectionStart)}
        onKeyDown={onKeyDown}
        onPaste={attachPastedImages}
      />
      <div class="bar">
        <OptionPickers options={status.options} />
        {isBusy && draft.canSend && (
          <button type="button" class="secondary" onClick={() => draft.submit({ steer: true })}>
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

/** Gives the element the focus whenever the window gets it and nothing in the page has it. */
function useDefaultFocus(elementRef: RefObject<HTMLElement>): void {
  useEffect(() => {
    const focusIfFree = () => {
      if (document.activeElement === document.body) elementRef.current?.focus();
    };
    if (document.hasFocus()) focusIfFree();
    window.addEventListener("focus", focusIfFree);
    return () => window.removeEventListener("focus", focusIfFree);
  }, []);
}

/** Moves through, accepts or dismisses the completions. Returns whether the key was used. */
function handleCompletionKey(event: KeyboardEvent, draft: Draft): boolean {
  const { completions, selectedIndex } = draft;
  const completion = completions[selectedIndex];
  if (!completion) return false;

  // Enter sends a command that has been typed in full, and does not complete it again.
  const isAccepted = event.key === "Tab" || (isSendKey(event) && completion.label !== draft.text);
  const count = completions.length;
  if (event.key === "ArrowDown") draft.select((selectedIndex + 1) % count);
  else if (event.key === "ArrowUp") draft.select((selectedIndex - 1 + count) % count);
  else if (event.key === "Escape") draft.dismissCompletions();
  else if (isAccepted) draft.acceptCompletion(completion);
  else return false;
  return true;
}

/** Enter sends. During a turn, Ctrl+Enter steers and Escape stops. Returns whether the key was used. */
function handlePromptKey(
  event: KeyboardEvent,
  draft: Draft,
  turn: { isBusy: boolean; stop(): void },
): boolean {
  if (isSendKey(event)) {
    draft.submit({ steer: turn.isBusy && (event.ctrlKey || event.metaKey) });
    return true;
  }
  if (turn.isBusy && event.key === "Escape") {
    turn.stop();
    return true;
  }
  return false;
}

function isSendKey(event: KeyboardEvent): boolean {
  return event.key === "Enter" && !event.shiftKey;
}

function readImage(file: File): Promise<Attachment> {
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.onload = () => {
      const dataUrl = String(reader.result);
      const base64 = dataUrl.slice(dataUrl.indexOf(",") + 1);
      resolve({ kind: "image", label: file.name || "Image", mimeType: file.type, data: base64 });
    };
    reader.readAsDataURL(file);
  });
}

function CompletionList({ draft }: { draft: Draft }) {
  return (
    <div id="choices" role="listbox" aria-label="Completions" hidden={draft.completions.length === 0}>
      {draft.completions.map((completion, index) => (
        <div
          id={`choice-${index}`}
          role="option"
          tabIndex={-1}
          aria-selected={index === draft.selectedIndex}
          ref={(element) => {
            if (index === draft.selectedIndex) element?.scrollIntoView({ block: "nearest" });
          }}
          onMouseDown={(event) => {
            // The focus must stay in the message box.
            event.preventDefault();
            draft.acceptCompletion(completion);
          }}
        >
          {completion.label} <span class="faint">{completion.detail}</span>
        </div>
      ))}
    </div>
  );
}

function AttachmentChips({ attachments }: { attachments: Draft["attachments"] }) {
  return (
    <div>
      {attachments.all.map((attachment) => (
        <button
          type="button"
          class="chip"
          aria-label={`Remove ${attachment.label}`}
          onClick={() => attachments.remove(attachment)}
        >
          {attachment.label} ×
        </button>
      ))}
    </div>
  );
}
