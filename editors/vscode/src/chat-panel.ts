/** The chat in the sidebar. It passes messages between the webview, the conversation and the editor. */

import { randomUUID } from "node:crypto";
import type { ContentBlock, Diff } from "@agentclientprotocol/sdk";
import { Conversation } from "@talaria/ui/chat/conversation";
import { errorMessage } from "@talaria/ui/chat/errors";
import type { MessageFromView, MessageToView } from "@talaria/ui/chat/messages";
import * as vscode from "vscode";
import { activeFileAttachment, attachmentBlock, findMentions } from "./attachments";
import type { DiffTabs } from "./diff-tabs";
import { VsCodeFiles } from "./editor-files";
import { openLink } from "./links";
import { ServerSupervisor, workspaceFolderPaths } from "./server-supervisor";

export const CHAT_VIEW_ID = "talaria.chat";
const LAST_SESSION_KEY = "session";

export class ChatPanel implements vscode.WebviewViewProvider {
  readonly conversation: Conversation;
  readonly supervisor: ServerSupervisor;
  private view?: vscode.WebviewView;
  private latestMentionQuery = "";

  constructor(
    private context: vscode.ExtensionContext,
    private diffTabs: DiffTabs,
  ) {
    const { workspaceState } = context;
    this.conversation = new Conversation({
      name: "VS Code",
      version: context.extension.packageJSON.version,
      files: new VsCodeFiles(),
      folders: workspaceFolderPaths,
      postToView: (message) => this.postToView(message),
      onSessionOpened: (sessionId) => workspaceState.update(LAST_SESSION_KEY, sessionId),
      onTurnEnded: (outcome) => this.notifyIfAway(`Talaria has ${outcome}.`),
      onRequestOpened: (id, diffs) => this.announceRequest(id, diffs),
      onRequestClosed: (id) => diffTabs.close(id),
    });
    this.supervisor = new ServerSupervisor(this.conversation, () => workspaceState.get(LAST_SESSION_KEY));
  }

  /** VS Code calls this when the user first opens the chat. */
  resolveWebviewView(view: vscode.WebviewView): void {
    this.view = view;
    view.onDidDispose(() => {
      this.view = undefined;
    });

    const distFolder = vscode.Uri.joinPath(this.context.extensionUri, "dist");
    view.webview.options = { enableScripts: true, localResourceRoots: [distFolder] };
    view.webview.onDidReceiveMessage((message) => this.handleViewMessage(message).catch(showError));
    view.webview.html = webviewHtml(view.webview, distFolder);
  }

  postActiveFile(): void {
    this.postToView({ type: "activeFile", file: activeFileAttachment() });
  }

  /** Shows the chat and sends a prompt. If the prompt does not run, its text goes into the message box. */
  async sendPrompt(text: string, blocks: ContentBlock[]): Promise<void> {
    await this.reveal();
    const hasRun = await this.conversation.send(text, blocks);
    if (!hasRun) this.postToView({ type: "unsent", text, attachments: [] });
  }

  async showHistory(): Promise<void> {
    await this.reveal();
    const sessions = await this.conversation.listSessions();
    this.postToView({ type: "history", sessions });
  }

  /** Opens a stored session, or else a new one. If that would stop running work, the user is asked first. */
  async openSession(sessionId?: string): Promise<void> {
    if (this.conversation.wouldInterruptWork) {
      if (sessionId === this.conversation.sessionId) return;
      const question = "Stop what is running, and leave this session?";
      const choice = await vscode.window.showWarningMessage(question, { modal: true }, "Stop");
      if (!choice) return;
      await this.conversation.stop();
    }
    await this.reveal();
    await this.conversation.openSession(sessionId);
  }

  private async reveal(): Promise<void> {
    this.supervisor.ensureStarted();
    await vscode.commands.executeCommand(`${CHAT_VIEW_ID}.focus`);
  }

  private async handleViewMessage(message: MessageFromView): Promise<void> {
    const { conversation } = this;
    switch (message.type) {
      case "ready":
        this.supervisor.ensureStarted();
        this.postActiveFile();
        return conversation.resetView();
      case "send": {
        const hasRun = await conversation.send(message.text, message.attachments.map(attachmentBlock));
        if (!hasRun) this.postToView({ ...message, type: "unsent" });
        return;
      }
      case "loadSession":
        return this.openSession(message.sessionId);
      case "review": {
        const diffs = conversation.fullDiffs(message.ids, message.path);
        return this.diffTabs.open(message.ids[0] ?? "", diffs, { preserveFocus: false });
      }
      case "openLink":
        return openLink(message.link, workspaceFolderPaths());
      case "findMentions":
        return this.postMentions(message.query);
      case "remedy":
        return this.supervisor.applyRemedy(message.remedy);
      default:
        return conversation.handleViewMessage(message);
    }
  }

  private async postMentions(query: string): Promise<void> {
    this.latestMentionQuery = query;
    const found = await findMentions(query);
    // The result of an earlier search that ended late would empty the list of completions.
    if (query === this.latestMentionQuery) this.postToView({ type: "mentions", query, found });
  }

  /** Also keeps the badge on the view's icon at the number of approvals and questions that wait. */
  private postToView(message: MessageToView): void {
    if (!this.view) return;
    void this.view.webview.postMessage(message);
    if (message.type !== "state") return;

    const waitingCount = message.status.requests.length;
    const shownCount = this.view.badge?.value ?? 0;
    if (waitingCount !== shownCount) this.view.badge = { value: waitingCount, tooltip: "Waiting for you" };
  }

  /** Tells the user of a new approval or question, and opens a change to a single file in the diff view. */
  private announceRequest(id: string, diffs: Diff[]): void {
    this.notifyIfAway("Talaria is waiting for you.");
    if (diffs.length === 1 && this.view?.visible) void this.diffTabs.open(id, diffs, { preserveFocus: true });
  }

  /** Never pass this a model's text, because a notification turns text into links that run commands. */
  private async notifyIfAway(text: string): Promise<void> {
    if (this.view?.visible && vscode.window.state.focused) return;
    const choice = await vscode.window.showInformationMessage(text, "Show");
    if (choice) await this.reveal();
  }
}

/** Returns the page that loads the chat view, with a policy that lets it load and run nothing else. */
function webviewHtml(webview: vscode.Webview, distFolder: vscode.Uri): string {
  const assetUri = (name: string) => webview.asWebviewUri(vscode.Uri.joinPath(distFolder, name));
  const nonce = randomUUID();
  const policy = [
    "default-src 'none'",
    `style-src ${webview.cspSource}`,
    `script-src 'nonce-${nonce}'`,
    "base-uri 'none'",
    "form-action 'none'",
  ].join("; ");
  return `<!DOCTYPE html>
    <html lang="en">
      <head>
        <meta charset="utf-8">
        <meta http-equiv="Content-Security-Policy" content="${policy}">
        <link rel="stylesheet" href="${assetUri("view.css")}">
        <title>Talaria</title>
      </head>
      <body><script nonce="${nonce}" src="${assetUri("view.js")}"></script></body></html>`;
}

function showError(error: unknown): void {
  // The space breaks any Markdown link in the message, which could otherwise run a command.
  const text = errorMessage(error).replaceAll("](", "] (");
  void vscode.window.showErrorMessage(text);
}
