/** Turns the before and after texts of a file into the diffs that the chat shows. */

import type { Diff } from "@agentclientprotocol/sdk";
import { structuredPatch } from "diff";
import type { DiffSummary } from "./messages";

const MAX_SUMMARY_LINES = 40;
const CONTEXT_LINES = 2;
const DIFF_TIMEOUT_MS = 200;
const HUNK_SEPARATOR = "⋯";

/** Returns one diff for each file, from before its first change to after its last. */
export function mergeDiffsByPath(diffs: Diff[]): Diff[] {
  const merged = new Map<string, Diff>();
  for (const diff of diffs) {
    const earliest = merged.get(diff.path) ?? diff;
    merged.set(diff.path, { ...earliest, newText: diff.newText });
  }
  return [...merged.values()];
}

export function summariseDiff(diff: Diff, maxLines = MAX_SUMMARY_LINES): DiffSummary {
  const lines = unifiedDiffLines(diff.oldText ?? "", diff.newText);
  return {
    path: diff.path,
    added: lines.filter((line) => line.startsWith("+")).length,
    removed: lines.filter((line) => line.startsWith("-")).length,
    lines: lines.slice(0, maxLines),
    omittedLineCount: Math.max(lines.length - maxLines, 0),
  };
}

/** If comparing the texts takes too long, every old line is shown as removed and every new one as added. */
function unifiedDiffLines(oldText: string, newText: string): string[] {
  const options = { context: CONTEXT_LINES, timeout: DIFF_TIMEOUT_MS };
  const patch = structuredPatch("", "", oldText, newText, "", "", options);
  if (!patch) return [...prefixLines("-", oldText), ...prefixLines("+", newText)];

  return patch.hunks.flatMap((hunk, index) => {
    // The only line that starts with a backslash is "\ No newline at end of file".
    const lines = hunk.lines.filter((line) => !line.startsWith("\\"));
    return index === 0 ? lines : [HUNK_SEPARATOR, ...lines];
  });
}

function prefixLines(prefix: string, text: string): string[] {
  return text ? text.split("\n").map((line) => prefix + line) : [];
}
