/** The extension's entry point. It registers the chat view, the commands and the code actions. */

import * as vscode from "vscode";
import { attachmentBlock, fileAttachment, problemsBlock, selectionBlock } from "./attachments";
import { CHAT_VIEW_ID, ChatPanel } from "./chat-panel";
import { DIFF_SCHEME, DiffTabs } from "./diff-tabs";

let activePanel: ChatPanel | undefined;

export function activate(context: vscode.ExtensionContext): void {
  const { languages, window, workspace } = vscode;
  const diffTabs = new DiffTabs();
  const panel = new ChatPanel(context, diffTabs);
  activePanel = panel;

  const restartIfIdle = () => panel.supervisor.restartIfIdle();
  context.subscriptions.push(
    ...registerCommands(panel),
    window.registerWebviewViewProvider(CHAT_VIEW_ID, panel, {
      webviewOptions: { retainContextWhenHidden: true },
    }),
    window.onDidChangeActiveTextEditor(() => panel.postActiveFile()),
    window.onDidChangeTextEditorSelection(() => panel.postActiveFile()),
    workspace.registerTextDocumentContentProvider(DIFF_SCHEME, diffTabs),
    workspace.onDidSaveTextDocument((document) => panel.conversation.reportSave(document.uri.toString())),
    workspace.onDidCloseTextDocument((document) => diffTabs.releaseDocument(document)),
    workspace.onDidGrantWorkspaceTrust(restartIfIdle),
    workspace.onDidChangeWorkspaceFolders(restartIfIdle),
    workspace.onDidChangeConfiguration((event) => {
      if (event.affectsConfiguration("talaria")) void restartIfIdle();
    }),
    languages.registerCodeActionsProvider({ scheme: "file" }, { provideCodeActions }),
  );
}

export async function deactivate(): Promise<void> {
  await activePanel?.supervisor.stop();
}

function registerCommands(panel: ChatPanel): vscode.Disposable[] {
  const { registerCommand } = vscode.commands;
  return [
    registerCommand("talaria.newSession", () => panel.openSession()),
    registerCommand("talaria.history", () => panel.showHistory()),
    registerCommand("talaria.stop", () => panel.conversation.stop()),
    registerCommand("talaria.setup", () => panel.supervisor.applyRemedy("setup")),
    registerCommand("talaria.restart", () => panel.supervisor.restart()),
    registerCommand("talaria.explain", () => explainSelection(panel)),
    registerCommand("talaria.fix", (uri, problems) => fixProblems(panel, uri, problems)),
  ];
}

/** Asks about the selected code or, if nothing is selected, about the code that is on screen. */
async function explainSelection(panel: ChatPanel): Promise<void> {
  const editor = vscode.window.activeTextEditor;
  if (!editor) return;
  const range = editor.selection.isEmpty ? editor.visibleRanges[0] : editor.selection;
  if (range) await panel.sendPrompt("Explain this code.", [selectionBlock(editor.document, range)]);
}

function fixProblems(panel: ChatPanel, uri: vscode.Uri, problems: vscode.Diagnostic[]): Promise<void> {
  const blocks = [problemsBlock([[uri, problems]]), attachmentBlock(fileAttachment(uri))];
  return panel.sendPrompt("Fix this problem.", blocks);
}

/** Returns Talaria's entries for the light bulb menu. */
function provideCodeActions(
  document: vscode.TextDocument,
  range: vscode.Range,
  { diagnostics }: vscode.CodeActionContext,
): vscode.CodeAction[] {
  const actions: vscode.CodeAction[] = [];
  if (diagnostics.length > 0)
    actions.push(quickFix("Fix with Talaria", "talaria.fix", [document.uri, diagnostics]));
  if (!range.isEmpty) actions.push(quickFix("Explain with Talaria", "talaria.explain", []));
  return actions;
}

function quickFix(title: string, command: string, args: unknown[]): vscode.CodeAction {
  return { title, kind: vscode.CodeActionKind.QuickFix, command: { title, command, arguments: args } };
}
