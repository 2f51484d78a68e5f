/** What the extension adds to VS Code. */

import * as vscode from "vscode";
import { blocksOf, fileAttachment, problemsBlock, selectionBlock } from "./context";
import { Diffs, SCHEME } from "./diffs";
import { Panel, VIEW } from "./panel";

let running: Panel | undefined;

export function activate(context: vscode.ExtensionContext): void {
  const { commands, languages, window, workspace } = vscode;
  const diffs = new Diffs();
  const panel = new Panel(context, diffs);
  running = panel;
  const actions = {
    newSession: () => panel.open(),
    history: () => panel.showHistory(),
    stop: () => panel.conversation.stop(),
    setup: () => panel.supervisor.remedy("setup"),
    restart: () => panel.supervisor.restart(),
    explain: () => {
      const editor = window.activeTextEditor;
      if (!editor) return;
      const range = editor.selection.isEmpty ? editor.visibleRanges[0] : editor.selection;
      return range && panel.ask("Explain this code.", [selectionBlock(editor.document, range)]);
    },
    fix: (uri: vscode.Uri, problems: vscode.Diagnostic[]) =>
      panel.ask("Fix this problem.", [problemsBlock([[uri, problems]]), ...blocksOf(fileAttachment(uri))]),
  };
  // What runs is not cut short for these. They count from the next restart.
  const refresh = () => !panel.conversation.hasWork && panel.supervisor.restart();
  context.subscriptions.push(
    ...Object.entries(actions).map(([name, run]) => commands.registerCommand(`talaria.${name}`, run)),
    window.registerWebviewViewProvider(VIEW, panel, { webviewOptions: { retainContextWhenHidden: true } }),
    window.onDidChangeActiveTextEditor(() => panel.showActiveFile()),
    window.onDidChangeTextEditorSelection(() => panel.showActiveFile()),
    workspace.registerTextDocumentContentProvider(SCHEME, diffs),
    workspace.onDidSaveTextDocument((document) => panel.conversation.reportSave(document.uri.toString())),
    workspace.onDidCloseTextDocument((document) => diffs.forget(document)),
    workspace.onDidGrantWorkspaceTrust(refresh),
    workspace.onDidChangeWorkspaceFolders(refresh),
    workspace.onDidChangeConfiguration((event) => event.affectsConfiguration("talaria") && refresh()),
    languages.registerCodeActionsProvider({ scheme: "file" }, { provideCodeActions }),
  );
}

export async function deactivate(): Promise<void> {
  await running?.supervisor.stop();
}

function provideCodeActions(
  document: vscode.TextDocument,
  range: vscode.Range,
  { diagnostics }: vscode.CodeActionContext,
): vscode.CodeAction[] {
  const action = (title: string, name: string, ...args: unknown[]) => ({
    title,
    kind: vscode.CodeActionKind.QuickFix,
    command: { title, command: `talaria.${name}`, arguments: args },
  });
  return [
    ...(diagnostics.length ? [action("Fix with Talaria", "fix", document.uri, diagnostics)] : []),
    ...(range.isEmpty ? [] : [action("Explain with Talaria", "explain")]),
  ];
}
