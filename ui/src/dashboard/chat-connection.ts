/** Connects the chat view to `talaria serve` over a WebSocket, and reconnects when the connection is lost. */

import type { ContentBlock } from "@agentclientprotocol/sdk";
import { createWebSocketStream } from "@agentclientprotocol/sdk/experimental/ws-client";
import { Conversation } from "../chat/conversation";
import type { Attachment, MessageFromView, MessageToView, ViewChannel } from "../chat/messages";
import { refreshAll } from "./api";
import { openLink } from "./links";
import { closeReviewOfApproval, openReviewDialog } from "./review-dialog";
import { showErrorToast } from "./toast";

const FIRST_RETRY_MS = 250;
const MAX_RETRY_MS = 5_000;
const CONNECTION_LOST = {
  title: "The connection is lost",
  text: "Connecting again. A running turn goes on, even with no page open.",
};

export class ChatConnection implements ViewChannel {
  readonly canMentionFiles = false;
  draft = "";
  private folder = "";
  /** The session that the page should show. It is undefined while a new one is being created. */
  private wantedSessionId?: string;
  /** The session that has opened since the user last asked for one, if any has. */
  private openedSessionId?: string;
  private latestOpening?: Promise<void>;
  private viewListener = (_message: MessageToView) => {};
  private isStarted = false;
  private retryMs = FIRST_RETRY_MS;
  private conversation = new Conversation({
    name: "the dashboard",
    version: "1",
    isServerResident: true,
    folders: () => [this.folder],
    postToView: (message) => this.viewListener(message),
    onSessionOpened: (sessionId) => {
      this.openedSessionId = sessionId;
      this.retryMs = FIRST_RETRY_MS;
    },
    onRequestOpened: refreshAll,
    onRequestClosed: (id) => {
      closeReviewOfApproval(id);
      refreshAll();
    },
  });

  constructor(private onSessionCreated: (sessionId: string) => void) {}

  /** Opens a stored session, or else a new one in `folder`. The first call also connects. */
  openSession(folder: string, sessionId?: string): void {
    if (sessionId && sessionId === this.wantedSessionId) return;
    this.folder = folder;
    this.wantedSessionId = sessionId;
    this.openedSessionId = undefined;

    if (this.isStarted) void this.adoptNewSession(this.conversation.openSession(sessionId));
    else void this.stayConnected();
  }

  /** Gives up the present socket, which could take minutes to notice by itself that the network has gone. */
  dropConnection(): void {
    if (!this.isStarted) return;
    this.conversation.disconnect();
    this.conversation.showObstacle(CONNECTION_LOST);
  }

  saveDraft(draft: string): void {
    this.draft = draft;
  }

  // This is an arrow function because the view passes it around without the object.
  send = (message: MessageFromView): void => {
    this.handleViewMessage(message).catch(showErrorToast);
  };

  listen(listener: (message: MessageToView) => void): void {
    this.viewListener = listener;
  }

  /** If `opening` creates a session, makes it the page's, unless the user has asked for another meanwhile. */
  private async adoptNewSession(opening: Promise<void>): Promise<void> {
    this.latestOpening = opening;
    await opening;

    const { sessionId } = this.conversation;
    const isStillWanted = !this.wantedSessionId && opening === this.latestOpening;
    if (!isStillWanted || sessionId !== this.openedSessionId) return;
    this.wantedSessionId = sessionId;
    this.onSessionCreated(sessionId);
  }

  /** Connects, and after each lost connection connects again, with a wait that doubles. */
  private async stayConnected(): Promise<never> {
    this.isStarted = true;
    const url = new URL("acp", location.href).href.replace(/^http/, "ws");
    // A browser cannot set a WebSocket's headers, so the token travels as a subprotocol.
    const protocols = ["acp", `talaria.token.${window.talaria.token}`];

    let isReconnecting = false;
    while (true) {
      const stream = createWebSocketStream(url, { protocols });
      void this.adoptNewSession(this.conversation.connect(stream, this.wantedSessionId));
      if (isReconnecting) this.conversation.showObstacle(CONNECTION_LOST);

      await this.conversation.closed;
      this.dropConnection();
      await new Promise((resolve) => setTimeout(resolve, this.retryMs));
      this.retryMs = Math.min(this.retryMs * 2, MAX_RETRY_MS);
      isReconnecting = true;
    }
  }

  private async handleViewMessage(message: MessageFromView): Promise<void> {
    const { conversation } = this;
    switch (message.type) {
      case "ready":
        return conversation.resetView();
      case "send": {
        const hasRun = await conversation.send(message.text, imageBlocks(message.attachments));
        if (!hasRun) this.viewListener({ ...message, type: "unsent" });
        return;
      }
      case "review":
        return openReviewDialog(conversation.fullDiffs(message.ids, message.path), message.ids[0]);
      case "openLink":
        return openLink(message.link);
      case "remedy":
        if (message.remedy === "setup") return location.assign("#/providers");
        return this.adoptNewSession(conversation.openSession(this.wantedSessionId));
      default:
        return conversation.handleViewMessage(message);
    }
  }
}

/** Pasted images are the only attachments that the dashboard has. */
function imageBlocks(attachments: Attachment[]): ContentBlock[] {
  const images = attachments.filter((attachment) => attachment.kind === "image");
  return images.map(({ mimeType, data }) => ({ type: "image", mimeType, data }));
}
