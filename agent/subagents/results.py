"""Takes in what a subagent has left when it ends: its report, its cost and its changes."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from agent.runtime.toolbox.toolbox import Toolbox
from agent.subagents import reports, worktree_merge
from sessions.ledger.entries import Delegated, Reported
from sessions.ledger.hash_chain import StoredEntry
from sessions.ledger.ledger import Ledger
from sessions.ledger.values import ChildStatus
from tools.checkpoints.changes import blobs_of
from tools.checkpoints.worktrees import merge_back

_WORTH_MERGING = ("done", "stopped", "blocked", "failed")


@dataclass(frozen=True)
class Collector:
    ledger: Ledger
    toolbox: Toolbox

    async def run_of(self, start: Delegated) -> list[StoredEntry]:
        return reports.first_run(await self.ledger.entries(start.child, after=start.after))

    async def report(
        self, start: Delegated, run: list[StoredEntry], cwd: Path, otherwise: ChildStatus
    ) -> Reported:
        """With those of its own children that a crash kept it from collecting."""
        orphans = []
        for below in reports.outstanding(run):
            own_run, place = await self.run_of(below), Path(start.worktree or cwd)
            orphan = await self.report(below, own_run, place, "interrupted")
            orphans.append(await self.merge(below, own_run, orphan, place, None))
        return reports.report_of(start, run, cwd, otherwise=otherwise, orphans=orphans)

    async def merge(
        self,
        start: Delegated,
        run: list[StoredEntry],
        report: Reported,
        cwd: Path,
        merger: worktree_merge.Merger | None,
    ) -> Reported:
        """`report` with what became of its worktree's changes. With no `merger` they are only saved."""
        calls = reports.changes_by_call(run) if start.worktree else []
        if not any(calls):
            return report
        async with self.toolbox.checkpoints.use_store() as store:
            cargo = await asyncio.to_thread(merge_back.map_to_origin, calls, Path(start.worktree), cwd, store)
            held = self.toolbox.checkpoints.session_id, blobs_of(cargo.changes)
            await asyncio.to_thread(store.hold, *held)
        status, said, patch = "skipped" if cargo.changes else "done", "Not merged." * bool(cargo.changes), ""
        if cargo.changes and merger and report.status in _WORTH_MERGING:
            result = await merger(start, cargo.changes)
            status, said = result.status, result.text
        if status != "done":
            saved, large_files = await worktree_merge.save_patch(
                cargo.changes, Path(start.worktree), cwd, self.toolbox
            )
            patch = str(saved)
            if large_files:
                said += f" Its large files are in {large_files}."
            said += f" Its changes are in {patch}"
        remarks = list(cargo.remarks)
        if cargo.rebuilt:
            folder = await worktree_merge.save_build_output(
                cargo.rebuilt, Path(start.worktree), cwd, self.toolbox
            )
            remarks.append(f"Build output that the workspace has its own version of is in {folder}.")
        said = " ".join(filter(None, [*remarks, said]))
        is_owed = status not in ("done", "failed")  # a conflict is an answer too
        return report.model_copy(update={"merge": said, "patch": patch, "is_merge_owed": is_owed})
