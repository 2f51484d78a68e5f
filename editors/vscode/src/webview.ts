/** The script that runs inside the webview. It mounts the chat view on VS Code's message channel. */

import type { MessageFromView } from "@talaria/ui/chat/messages";
import { mountChat } from "@talaria/ui/view";

declare function acquireVsCodeApi(): {
  postMessage(message: MessageFromView): void;
  getState(): string | undefined;
  setState(draft: string): void;
};

const api = acquireVsCodeApi();
mountChat(document.body, {
  canMentionFiles: true,
  draft: api.getState() ?? "",
  saveDraft: (draft) => api.setState(draft),
  send: (message) => api.postMessage(message),
  listen: (listener) => window.addEventListener("message", (event) => listener(event.data)),
});
