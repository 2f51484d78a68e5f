/** The chat view's entry point. The view knows the program that shows it only as a channel. */

import { render } from "preact";
import type { MessageToView, ViewChannel } from "../chat/messages";
import { Chat, type ViewState } from "./chat";
import { interceptLinks } from "./markdown";
import "./base.css";
import "./chat.css";

/** Draws the chat inside `element`, and draws it again after each message that comes over the channel. */
export function mountChat(element: HTMLElement, channel: ViewChannel): void {
  const state: ViewState = { items: new Map(), unsentPrompts: [] };
  const draw = () => render(<Chat channel={channel} state={state} closeHistory={closeHistory} />, element);
  const closeHistory = () => {
    state.history = undefined;
    draw();
  };

  channel.listen((message) => {
    applyMessage(state, message);
    draw();
  });
  interceptLinks(element, (link) => channel.send({ type: "openLink", link }));
  channel.send({ type: "ready" });
}

function applyMessage(state: ViewState, message: MessageToView): void {
  switch (message.type) {
    case "state": {
      // The list of sessions would hide a new approval or question.
      const hasNewRequest = message.status.requests.length > (state.status?.requests.length ?? 0);
      if (hasNewRequest) state.history = undefined;
      if (message.reset) state.items.clear();
      for (const item of message.items) state.items.set(item.id, item);
      state.status = message.status;
      break;
    }
    case "unsent":
      state.unsentPrompts.push(message);
      break;
    case "activeFile":
      state.activeFile = message.file;
      break;
    case "mentions":
      state.mentions = message;
      break;
    case "history":
      state.history = message.sessions;
      break;
  }
}
