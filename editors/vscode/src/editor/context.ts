/** What can be attached to a prompt, and where a link in the chat leads. */

import { isAbsolute, join } from "node:path";
import type { ContentBlock } from "@agentclientprotocol/sdk";
import * as vscode from "vscode";
import type { Attachment } from "../chat/messages";
import { isSecretFile } from "./secrets";

const MOST_FOUND = 20;
const MOST_PROBLEMS = 100;
const OTHERS: Attachment[] = [
  { kind: "selection", label: "selection" },
  { kind: "problems", label: "problems" },
];

export function fileAttachment(uri: vscode.Uri, range?: vscode.Range): Attachment {
  const name = vscode.workspace.asRelativePath(uri);
  const plain = vscode.Uri.file(uri.fsPath).toString();
  if (!range || range.isEmpty) return { kind: "file", label: name, uri: plain };
  const [first, last] = [range.start.line + 1, range.end.line + (range.end.character ? 1 : 0)];
  return { kind: "file", label: `${name}:${first}-${last}`, uri: `${plain}#L${first}:${last}` };
}

export function activeFile(): Attachment | undefined {
  const editor = vscode.window.activeTextEditor;
  const uri = editor?.document.uri;
  const isOurs = uri?.scheme === "file" && vscode.workspace.getWorkspaceFolder(uri);
  return uri && isOurs && !isSecretFile(uri.path) ? fileAttachment(uri, editor?.selection) : undefined;
}

export async function mentions(query: string): Promise<Attachment[]> {
  const wanted = query.toLowerCase();
  const anyCase = [...query].map((c) => (/\p{L}/u.test(c) ? `[${c.toLowerCase()}${c.toUpperCase()}]` : c));
  const glob = `**/*${anyCase.map((c) => (/^[[\]{}*?]$/.test(c) ? "?" : c)).join("")}*`;
  const files = await vscode.workspace.findFiles(glob, "**/{node_modules,.git,.venv,__pycache__}/**", 200);
  const found = files.map((uri) => fileAttachment(uri)).sort((a, b) => a.label.length - b.label.length);
  return [...OTHERS.filter(({ label }) => label.startsWith(wanted)), ...found].slice(0, MOST_FOUND);
}

export function blocksOf(attachment: Attachment): ContentBlock[] {
  switch (attachment.kind) {
    case "file":
      return [{ type: "resource_link", uri: attachment.uri, name: attachment.label }];
    case "image":
      return [{ type: "image", mimeType: attachment.mimeType, data: attachment.data }];
    case "problems":
      return [problemsBlock(vscode.languages.getDiagnostics())];
    case "selection": {
      const editor = vscode.window.activeTextEditor;
      if (!editor || editor.selection.isEmpty) return [embedded("selection", "Nothing is selected.")];
      return [selectionBlock(editor.document, editor.selection)];
    }
  }
}

export function selectionBlock(document: vscode.TextDocument, range: vscode.Range): ContentBlock {
  const where = `${vscode.workspace.asRelativePath(document.uri)}:${range.start.line + 1}`;
  const text = isSecretFile(document.uri.path) ? "It may hold secrets." : document.getText(range);
  return embedded("selection", `From ${where}:\n${text}`);
}

export function problemsBlock(found: [vscode.Uri, readonly vscode.Diagnostic[]][]): ContentBlock {
  const all = found.flatMap(([uri, problems]) => problems.map((problem) => ({ uri, problem })));
  all.sort((a, b) => a.problem.severity - b.problem.severity);
  const lines = all.slice(0, MOST_PROBLEMS).map(({ uri, problem: { range, severity, message } }) => {
    const where = `${vscode.workspace.asRelativePath(uri)}:${range.start.line + 1}`;
    return `${where}: ${vscode.DiagnosticSeverity[severity]}: ${message}`;
  });
  if (all.length > MOST_PROBLEMS) lines.push(`And ${all.length - MOST_PROBLEMS} more.`);
  return embedded("problems", lines.join("\n") || "The editor shows no problems.");
}

/** A web address or a file. Nothing else, since a model wrote it: a command: link would run. */
export async function openLink(link: string, folders: string[]): Promise<void> {
  if (/^https?:\/\//i.test(link)) {
    await vscode.env.openExternal(vscode.Uri.parse(link));
    return;
  }
  const [, name = link, line] = /^(.*?)(?:(?::|#L)(\d+)(?:[-:]L?\d+)?)?$/s.exec(link) ?? [];
  const path = /^file:/i.test(name) ? vscode.Uri.parse(name).fsPath : name;
  const place = new vscode.Position(Math.max(Number(line ?? 1) - 1, 0), 0);
  const isRemote = /^[\\/]{2}/.test(path); // to look at a network share sends the user's credentials
  for (const each of isRemote
    ? []
    : isAbsolute(path)
      ? [path]
      : folders.map((folder) => join(folder, path))) {
    const uri = vscode.Uri.file(each);
    const status = await vscode.workspace.fs.stat(uri).then(undefined, () => undefined);
    if (!status) continue;
    const command = status.type & vscode.FileType.Directory ? "revealInExplorer" : "vscode.open";
    await vscode.commands.executeCommand(
      command,
      uri,
      line ? { selection: new vscode.Range(place, place) } : {},
    );
    return;
  }
  vscode.window.setStatusBarMessage("Talaria: there is no such file.", 4_000);
}

function embedded(name: string, text: string): ContentBlock {
  return { type: "resource", resource: { uri: `editor:${name}`, text } };
}
