/**
 * Reads and writes files for the agent through VS Code. A read sees unsaved text. A write is an edit that
 * the user can undo, and is then saved so that commands see it.
 */

import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { RequestError } from "@agentclientprotocol/sdk";
import type { EditorFiles } from "@talaria/ui/chat/acp-client";
import * as vscode from "vscode";

const RELOAD_TIMEOUT_MS = 2_000;
const RELOAD_POLL_MS = 50;
const JSON_RPC_INTERNAL_ERROR = -32603;

export class VsCodeFiles implements EditorFiles {
  /** For each path, the hash of the text that the agent last read. */
  private lastReadHashes = new Map<string, string>();

  async read(path: string): Promise<string> {
    const uri = vscode.Uri.file(path);
    const document = findOpenDocument(uri);
    const text = document?.isDirty ? document.getText() : await readFromDisk(uri);
    if (text === undefined) throw RequestError.resourceNotFound(uri.toString());

    this.lastReadHashes.set(path, sha256(text));
    return text;
  }

  /** Refuses to overwrite unsaved text that the agent has not read. */
  async write(path: string, text: string): Promise<void> {
    const uri = vscode.Uri.file(path);
    const textOnDisk = await readFromDisk(uri);
    if (textOnDisk === undefined && !findOpenDocument(uri)?.isDirty) return createFile(uri, text);

    const document = await vscode.workspace.openTextDocument(uri);
    if (textOnDisk !== undefined) await waitForReload(document, textOnDisk);

    const hasUnreadTyping = document.isDirty && this.lastReadHashes.get(path) !== sha256(document.getText());
    if (hasUnreadTyping) throw fileError("the user is typing in it");
    await replaceAndSave(document, text);
  }
}

async function createFile(uri: vscode.Uri, text: string): Promise<void> {
  const edit = new vscode.WorkspaceEdit();
  edit.createFile(uri, { contents: new TextEncoder().encode(text) });
  const isApplied = await vscode.workspace.applyEdit(edit);
  if (!isApplied) throw fileError("VS Code did not create it");
}

async function replaceAndSave(document: vscode.TextDocument, text: string): Promise<void> {
  const textEdits = [smallestEdit(document, text)];
  const lineEnding = firstLineEnding(text) ?? document.eol;
  if (lineEnding !== document.eol) textEdits.push(vscode.TextEdit.setEndOfLine(lineEnding));

  const edit = new vscode.WorkspaceEdit();
  edit.set(document.uri, textEdits);
  const isApplied = await vscode.workspace.applyEdit(edit);
  if (!isApplied) throw fileError("it changed meanwhile, or is read-only");

  const isSaved = await document.save();
  if (!isSaved && document.isDirty) throw fileError("it is changed in the editor, but not saved");
}

function firstLineEnding(text: string): vscode.EndOfLine | undefined {
  const ending = /\r?\n/.exec(text)?.[0];
  if (!ending) return undefined;
  return ending === "\n" ? vscode.EndOfLine.LF : vscode.EndOfLine.CRLF;
}

/** Replaces only the lines between the first and last difference, so the cursor, folds and breakpoints stay. */
function smallestEdit(document: vscode.TextDocument, text: string): vscode.TextEdit {
  const oldLines = splitLines(document.getText());
  const newLines = splitLines(text);
  const maxCommon = Math.min(oldLines.length, newLines.length);

  let sameAtStart = 0;
  while (sameAtStart < maxCommon - 1 && oldLines[sameAtStart] === newLines[sameAtStart]) {
    sameAtStart += 1;
  }
  let sameAtEnd = 0;
  while (sameAtStart + sameAtEnd < maxCommon && oldLines.at(-1 - sameAtEnd) === newLines.at(-1 - sameAtEnd)) {
    sameAtEnd += 1;
  }

  const range = document.validateRange(new vscode.Range(sameAtStart, 0, oldLines.length - sameAtEnd, 0));
  const replacement = newLines.slice(sameAtStart, newLines.length - sameAtEnd).join("");
  return vscode.TextEdit.replace(range, replacement);
}

/** Returns the lines, each ending in LF, except the last, which has no ending and so may be empty. */
function splitLines(text: string): string[] {
  const lines = text.split(/\r?\n/);
  return lines.map((line, index) => (index < lines.length - 1 ? `${line}\n` : line));
}

function withLfEndings(text: string): string {
  return text.replaceAll("\r\n", "\n");
}

/** Waits until the document matches the disk, because VS Code will not save over a change that it has not seen. */
async function waitForReload(document: vscode.TextDocument, textOnDisk: string): Promise<void> {
  const expectedText = withLfEndings(textOnDisk);
  for (let waitedMs = 0; waitedMs < RELOAD_TIMEOUT_MS; waitedMs += RELOAD_POLL_MS) {
    if (document.isDirty || withLfEndings(document.getText()) === expectedText) return;
    await sleep(RELOAD_POLL_MS);
  }
  throw fileError("it has changed on disk, and VS Code has not reloaded it");
}

/** Returns undefined if the file does not exist. */
async function readFromDisk(uri: vscode.Uri): Promise<string | undefined> {
  try {
    const bytes = await vscode.workspace.fs.readFile(uri);
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch (error) {
    if (error instanceof vscode.FileSystemError && error.code === "FileNotFound") return undefined;
    // The decoder throws a TypeError if the file is not UTF-8, and VS Code then chooses the encoding.
    if (error instanceof TypeError) return (await vscode.workspace.openTextDocument(uri)).getText();
    throw fileError(String(error));
  }
}

function findOpenDocument(uri: vscode.Uri): vscode.TextDocument | undefined {
  return vscode.workspace.textDocuments.find((document) => document.uri.toString() === uri.toString());
}

function sha256(text: string): string {
  return createHash("sha256").update(text).digest("hex");
}

function fileError(reason: string): RequestError {
  return new RequestError(JSON_RPC_INTERNAL_ERROR, reason);
}
