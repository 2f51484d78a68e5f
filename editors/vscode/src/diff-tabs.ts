/** Shows changes in VS Code's own diff view. */

import { basename } from "node:path";
import type { Diff } from "@agentclientprotocol/sdk";
import * as vscode from "vscode";

export const DIFF_SCHEME = "talaria-diff";

/** Each side of a diff is a virtual document, whose URI has `sourceId/number` as its query. */
export class DiffTabs implements vscode.TextDocumentContentProvider {
  private textsByQuery = new Map<string, string>();
  private documentCount = 0;

  provideTextDocumentContent(uri: vscode.Uri): string {
    return this.textsByQuery.get(uri.query) ?? "";
  }

  /** Frees the text of a document that has been closed, if it was one side of a diff. */
  releaseDocument(document: vscode.TextDocument): void {
    if (document.uri.scheme === DIFF_SCHEME) this.textsByQuery.delete(document.uri.query);
  }

  /** Opens the diffs in one tab. `sourceId` is that of their approval or tool call, for use with `close`. */
  async open(sourceId: string, diffs: Diff[], { preserveFocus }: { preserveFocus: boolean }): Promise<void> {
    const files = diffs.map(({ path, oldText, newText }) => ({
      uri: vscode.Uri.file(path),
      before: this.createDocument(sourceId, path, oldText ?? ""),
      after: this.createDocument(sourceId, path, newText),
    }));

    if (files.length > 1) {
      const rows = files.map(({ uri, before, after }) => [uri, before, after]);
      await vscode.commands.executeCommand("vscode.changes", "Talaria's changes", rows);
    } else if (files[0]) {
      const { uri, before, after } = files[0];
      const title = `${basename(uri.fsPath)} (Talaria)`;
      await vscode.commands.executeCommand("vscode.diff", before, after, title, { preserveFocus });
    }
  }

  /** Closes the single-file diff tabs that were opened for an approval or tool call. */
  async close(sourceId: string): Promise<void> {
    const allTabs = vscode.window.tabGroups.all.flatMap((group) => group.tabs);
    const tabs = allTabs.filter((tab) => showsDiffFrom(tab, sourceId));
    const preserveFocus = true;
    await vscode.window.tabGroups.close(tabs, preserveFocus);
  }

  private createDocument(sourceId: string, path: string, text: string): vscode.Uri {
    this.documentCount += 1;
    const query = `${sourceId}/${this.documentCount}`;
    this.textsByQuery.set(query, text);
    return vscode.Uri.file(path).with({ scheme: DIFF_SCHEME, query });
  }
}

function showsDiffFrom(tab: vscode.Tab, sourceId: string): boolean {
  if (!(tab.input instanceof vscode.TabInputTextDiff)) return false;
  const { scheme, query } = tab.input.modified;
  return scheme === DIFF_SCHEME && query.startsWith(`${sourceId}/`);
}
