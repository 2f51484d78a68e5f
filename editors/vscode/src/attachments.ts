/** Finds what can be attached to a prompt (files, the selection, problems), and turns it into ACP blocks. */

import type { ContentBlock } from "@agentclientprotocol/sdk";
import type { Attachment } from "@talaria/ui/chat/messages";
import * as vscode from "vscode";
import { isSecretFile } from "./secret-files";

const MAX_SEARCHED_FILES = 200;
const MAX_MENTIONS = 20;
const MAX_PROBLEMS = 100;
const EXCLUDED_FOLDERS = "**/{node_modules,.git,.venv,__pycache__}/**";
const GLOB_SYNTAX = "[]{}*?";
const SPECIAL_MENTIONS: Attachment[] = [
  { kind: "selection", label: "selection" },
  { kind: "problems", label: "problems" },
];

/** Returns an attachment of the whole file, or of the lines in `range` if that is not empty. */
export function fileAttachment(uri: vscode.Uri, range?: vscode.Range): Attachment {
  const name = vscode.workspace.asRelativePath(uri);
  const fileUri = vscode.Uri.file(uri.fsPath).toString();
  if (!range || range.isEmpty) return { kind: "file", label: name, uri: fileUri };

  // VS Code counts lines from 0. A selection that ends at the very start of a line does not include it.
  const firstLine = range.start.line + 1;
  const lastLine = range.end.character === 0 ? range.end.line : range.end.line + 1;
  return {
    kind: "file",
    label: `${name}:${firstLine}-${lastLine}`,
    uri: `${fileUri}#L${firstLine}:${lastLine}`,
  };
}

/** Returns the active editor's file or selected lines, unless it is outside the workspace or holds secrets. */
export function activeFileAttachment(): Attachment | undefined {
  const editor = vscode.window.activeTextEditor;
  if (!editor) return undefined;

  const { uri } = editor.document;
  const isInWorkspace = uri.scheme === "file" && vscode.workspace.getWorkspaceFolder(uri) !== undefined;
  if (!isInWorkspace || isSecretFile(uri.path)) return undefined;
  return fileAttachment(uri, editor.selection);
}

/** Returns what `@query` could mean: `selection` or `problems` first, and then files, shortest path first. */
export async function findMentions(query: string): Promise<Attachment[]> {
  const glob = `**/*${[...query].map(globForCharacter).join("")}*`;
  const uris = await vscode.workspace.findFiles(glob, EXCLUDED_FOLDERS, MAX_SEARCHED_FILES);
  const files = uris.map((uri) => fileAttachment(uri));
  files.sort((a, b) => a.label.length - b.label.length);

  const special = SPECIAL_MENTIONS.filter(({ label }) => label.startsWith(query.toLowerCase()));
  return [...special, ...files].slice(0, MAX_MENTIONS);
}

/** Returns a glob that matches a letter in either case. A character of glob syntax becomes a wildcard. */
function globForCharacter(character: string): string {
  const isLetter = /\p{L}/u.test(character);
  if (isLetter) return `[${character.toLowerCase()}${character.toUpperCase()}]`;
  return GLOB_SYNTAX.includes(character) ? "?" : character;
}

/** The selection and the problems are read now, when the prompt is sent. */
export function attachmentBlock(attachment: Attachment): ContentBlock {
  switch (attachment.kind) {
    case "file":
      return { type: "resource_link", uri: attachment.uri, name: attachment.label };
    case "image":
      return { type: "image", mimeType: attachment.mimeType, data: attachment.data };
    case "problems":
      return problemsBlock(vscode.languages.getDiagnostics());
    case "selection": {
      const editor = vscode.window.activeTextEditor;
      if (!editor || editor.selection.isEmpty) return textResourceBlock("selection", "Nothing is selected.");
      return selectionBlock(editor.document, editor.selection);
    }
  }
}

/** The text of a file of secrets is withheld. */
export function selectionBlock(document: vscode.TextDocument, range: vscode.Range): ContentBlock {
  const text = isSecretFile(document.uri.path) ? "It may hold secrets." : document.getText(range);
  return textResourceBlock("selection", `From ${formatLocation(document.uri, range)}:\n${text}`);
}

/** Lists the problems one a line, the most severe first. */
export function problemsBlock(problemsByFile: [vscode.Uri, readonly vscode.Diagnostic[]][]): ContentBlock {
  const problems = problemsByFile.flatMap(([uri, diagnostics]) =>
    diagnostics.map((diagnostic) => ({ uri, diagnostic })),
  );
  problems.sort((a, b) => a.diagnostic.severity - b.diagnostic.severity);

  const lines = problems.slice(0, MAX_PROBLEMS).map(({ uri, diagnostic }) => {
    const severity = vscode.DiagnosticSeverity[diagnostic.severity];
    return `${formatLocation(uri, diagnostic.range)}: ${severity}: ${diagnostic.message}`;
  });
  if (problems.length > MAX_PROBLEMS) lines.push(`And ${problems.length - MAX_PROBLEMS} more.`);
  return textResourceBlock("problems", lines.join("\n") || "The editor shows no problems.");
}

function formatLocation(uri: vscode.Uri, range: vscode.Range): string {
  return `${vscode.workspace.asRelativePath(uri)}:${range.start.line + 1}`;
}

function textResourceBlock(name: string, text: string): ContentBlock {
  return { type: "resource", resource: { uri: `editor:${name}`, text } };
}
