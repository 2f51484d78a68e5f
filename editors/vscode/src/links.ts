/** Opens the links that the user clicks in the chat. */

import { isAbsolute, join } from "node:path";
import * as vscode from "vscode";

const STATUS_MESSAGE_MS = 4_000;
const WEB_ADDRESS = /^https?:\/\//i;
// A path, and then perhaps `:7` or `#L7`. A column or last line after that (`:7:3`, `#L7-L9`) is ignored.
const PATH_AND_LINE = /^(.*?)(?:(?::|#L)(\d+)(?:[-:]L?\d+)?)?$/s;
// Two slashes or backslashes start the path of a network share.
const NETWORK_SHARE = /^[\\/]{2}/;

/** Opens a web address or a file, and nothing else: a model wrote the link, and a `command:` link would run. */
export async function openLink(link: string, folders: string[]): Promise<void> {
  if (WEB_ADDRESS.test(link)) {
    await vscode.env.openExternal(vscode.Uri.parse(link));
    return;
  }

  const [, target = link, line] = PATH_AND_LINE.exec(link) ?? [];
  const path = /^file:/i.test(target) ? vscode.Uri.parse(target).fsPath : target;
  for (const candidate of candidatePaths(path, folders)) {
    const isOpened = await openIfExists(vscode.Uri.file(candidate), line);
    if (isOpened) return;
  }
  vscode.window.setStatusBarMessage("Talaria: there is no such file.", STATUS_MESSAGE_MS);
}

/** Returns the absolute paths that `path` could mean. */
function candidatePaths(path: string, folders: string[]): string[] {
  // Merely looking at a network share sends it the user's credentials.
  if (NETWORK_SHARE.test(path)) return [];
  if (isAbsolute(path)) return [path];
  return folders.map((folder) => join(folder, path));
}

/** Opens a file at a line, counted from 1, or reveals a folder. Returns false if there is neither. */
async function openIfExists(uri: vscode.Uri, line?: string): Promise<boolean> {
  let stat: vscode.FileStat;
  try {
    stat = await vscode.workspace.fs.stat(uri);
  } catch {
    return false;
  }

  const options: vscode.TextDocumentShowOptions = {};
  if (line) {
    const position = new vscode.Position(Math.max(Number(line) - 1, 0), 0);
    options.selection = new vscode.Range(position, position);
  }
  const isFolder = (stat.type & vscode.FileType.Directory) !== 0;
  await vscode.commands.executeCommand(isFolder ? "revealInExplorer" : "vscode.open", uri, options);
  return true;
}
