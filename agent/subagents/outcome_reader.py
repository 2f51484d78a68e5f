"""Reads what a subagent has left when it ends, and merges or saves the changes in its worktree."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from agent.runtime.toolbox.toolbox import Toolbox
from agent.subagents import reports, worktree_merge
from sessions.ledger.entries import Delegated, Reported
from sessions.ledger.hash_chain import StoredEntry
from sessions.ledger.ledger import Ledger
from tools.checkpoints.changes import FileChange, blobs_of
from tools.checkpoints.worktrees import merge_back

_STATUSES_WORTH_MERGING = ("done", "stopped", "blocked", "failed")
# A merge fails when it meets a conflict, and to try it again would not help.
_FINAL_MERGE_STATUSES = ("done", "failed")


@dataclass(frozen=True)
class OutcomeReader:
    ledger: Ledger
    toolbox: Toolbox

    async def read_run(self, start: Delegated) -> list[StoredEntry]:
        """Read the entries of the run that began with `start` from the subagent's session."""
        return reports.first_run(await self.ledger.entries(start.child, after=start.after))

    async def report_interrupted(
        self, start: Delegated, run_entries: list[StoredEntry], cwd: Path
    ) -> Reported:
        """Build the report of a run whose process died, with those of the subagents it never collected."""
        nested_cwd = Path(start.worktree or cwd)
        orphans = []
        for nested_start in reports.unreported_starts(run_entries):
            nested_entries = await self.read_run(nested_start)
            report = await self.report_interrupted(nested_start, nested_entries, nested_cwd)
            orphans.append(await self.merge_or_save(nested_start, nested_entries, report, nested_cwd, None))
        return reports.build_report(
            start, run_entries, cwd, status_if_unfinished="interrupted", orphans=orphans
        )

    async def merge_or_save(
        self,
        start: Delegated,
        run_entries: list[StoredEntry],
        report: Reported,
        cwd: Path,
        merge: worktree_merge.Merger | None,
    ) -> Reported:
        """Merge the changes in the run's worktree into `cwd`, and return `report` with how that went.

        Changes that are not all merged, as when `merge` is None, are saved as a patch.
        """
        changes_by_call = reports.changes_by_call(run_entries) if start.worktree else []
        if not any(changes_by_call):
            return report

        worktree = Path(start.worktree)
        checkpoints = self.toolbox.checkpoints
        async with checkpoints.use_store() as store:
            mapped = await asyncio.to_thread(merge_back.map_to_origin, changes_by_call, worktree, cwd, store)
            await asyncio.to_thread(store.hold, checkpoints.session_id, blobs_of(mapped.changes))

        if not mapped.changes:
            merge_status = "done"
            outcome = ""
        elif merge and report.status in _STATUSES_WORTH_MERGING:
            result = await merge(start, mapped.changes)
            merge_status = result.status
            outcome = result.text
        else:
            merge_status = "skipped"
            outcome = "Not merged."

        patch = ""
        if merge_status != "done":
            patch, whereabouts = await self._save_patch(mapped.changes, worktree, cwd)
            outcome += whereabouts

        sentences = list(mapped.remarks)
        if mapped.rebuilt:
            folder = await worktree_merge.save_build_output(mapped.rebuilt, worktree, cwd, self.toolbox)
            sentences.append(f"Build output that the workspace has its own version of is in {folder}.")
        sentences.append(outcome)
        return report.model_copy(
            update={
                "merge": " ".join(filter(None, sentences)),
                "patch": patch,
                "is_merge_owed": merge_status not in _FINAL_MERGE_STATUSES,
            }
        )

    async def _save_patch(self, changes: list[FileChange], worktree: Path, cwd: Path) -> tuple[str, str]:
        """Save unmerged changes. Returns the path of the patch, and sentences that say where they are."""
        patch, large_files = await worktree_merge.save_patch(changes, worktree, cwd, self.toolbox)
        large_files_note = f" Its large files are in {large_files}." if large_files else ""
        return str(patch), f"{large_files_note} Its changes are in {patch}"
