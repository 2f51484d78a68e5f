"""A session's subagents: started side by side, waited for or left running, and each collected once."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Protocol

from agent.base.errors import EXPECTED_ERRORS, ParkedError
from agent.config.roles import Role
from agent.runtime.budget import Budget
from agent.runtime.tool_calls.runner import ToolCallRunner
from agent.subagents import reports, worktree_merge
from agent.subagents.parent_link import ParentLink, Slot, SubagentTree, passed_up
from agent.subagents.report_text import describe_report
from agent.subagents.results import Collector
from agent.subagents.tasks import (
    ChildTurns,
    ParentState,
    SubagentTask,
    may_write,
    see_through,
    store_start,
    was_undone,
)
from agent.transcript import events
from agent.transcript.frontend import Frontend
from agent.transcript.journal import Journal
from sessions.ledger.entries import Delegated, Entry, Note, Prompt, Reported
from sessions.ledger.errors import UnknownSessionError
from sessions.ledger.hash_chain import StoredEntry
from sessions.ledger.ledger import Ledger, SessionRecord
from sessions.ledger.values import ChildStatus
from tools.base.cancellation import uninterrupted
from tools.base.errors import ToolError
from tools.checkpoints.worktrees import worktree as worktrees
from tools.checkpoints.worktrees.worktree import Worktree
from tools.contract.long_output import fit_to_result_limits

log = logging.getLogger(__name__)


@dataclass
class _Run:
    start: Delegated
    task: asyncio.Task[None]
    fault: str = ""  # that kept it from starting
    has_ended: bool = False
    is_parked: bool = False


class ChildSession(ChildTurns, Protocol):
    """What a parent needs of a subagent's session."""

    subagents: "SubagentManager"

    async def restore(self, *, closes_jobs_turn: bool = False) -> None: ...

    async def close(self) -> None: ...


class SubagentManager:
    def __init__(
        self,
        ledger: Ledger,
        journal: Journal,
        frontend: Frontend,
        parent_link: ParentLink | None,
        max_running: int,
        *,
        get_parent: Callable[[], ParentState],
        make_child: Callable[[SessionRecord, ParentLink], ChildSession],
    ) -> None:
        """`parent_link` is given if the session that owns this manager is itself a subagent."""
        self._ledger = ledger
        self._journal = journal
        self._frontend = frontend
        self._lineage = parent_link
        self._parts = get_parent
        self._make_child = make_child
        self._runs: dict[str, _Run] = {}  # A run stays here until its report is collected.
        self.tree = parent_link.tree if parent_link else SubagentTree(journal, frontend, max_running)
        self.budget = Budget(journal.history, parent_link.budget if parent_link else None)

    @asynccontextmanager
    async def in_turn(self) -> AsyncIterator[None]:
        if self._lineage:
            yield
            return
        self.tree.set_in_turn(True)
        try:
            yield
        finally:  # those that were cancelled with the turn are shown to end within it
            ending = [task for task in self.tree.running.values() if task.cancelling()]
            await uninterrupted(asyncio.gather(*ending, return_exceptions=True))
            self.tree.set_in_turn(False)

    def starts(self) -> list[Delegated]:
        return [s.entry for s in self._journal.history.delegations if isinstance(s.entry, Delegated)]

    @property
    def has_background(self) -> bool:
        """A child's own would be ended with its turn."""
        return self._lineage is None and self._frontend.stays_between_turns

    async def find(self, name: str) -> Delegated:
        """The latest start of a child that can be asked a follow-up. Raises ToolError."""
        starts = {start.name: start for start in self.starts()}
        if name not in starts or not await self._is_own(starts[name]):
            raise ToolError(f"This session has no subagent {name[:60]!r}. Give a new task without `child`.")
        if starts[name].child in self._runs:
            raise ToolError(f"{name} has not reported yet. Its report will come as a note.")
        return starts[name]

    async def can_go_on(self, start: Delegated) -> bool:
        """From where it stopped: it had begun, and what it did is still in place."""
        if start.worktree or not await self._is_own(start):
            return False
        return (await self._ledger.get(start.child)).head > 0 and not was_undone(start, self._journal.history)

    async def statuses(self) -> dict[str, str]:
        """Each child's by its name, and that of any descendant that is running."""
        ending = [task for task in self.tree.running.values() if task.cancelling()]
        await asyncio.gather(*map(asyncio.shield, ending), return_exceptions=True)
        states: dict[str, str] = {}
        for start in self.starts():
            otherwise: ChildStatus = "cancelled" if start.child in self._runs else "interrupted"
            run = await self._collector.run_of(start)
            report = reports.report_after(start, self._journal.history.branch)
            states[start.name] = (
                report or reports.report_of(start, run, self._cwd, otherwise=otherwise)
            ).status
        return states | {child.name: "running" for child in self.tree.running}

    async def run(
        self, tasks: Sequence[SubagentTask], call_id: str, calls: ToolCallRunner
    ) -> list[Reported | Delegated]:
        """A report for each task, in order; or for one that is left running, its start."""
        writers = [task for task in tasks if may_write(task.role, self._parts().toolbox)]
        is_crowded = len(writers) > 1 or any(task.in_background for task in writers)
        obstacle = await self._parts().toolbox.obstacle_to_worktrees() if is_crowded else ""
        if is_crowded and self._frontend.job_attempt:
            obstacle = "a job can outlast its process"
        if obstacle:
            detail = f"They cannot have worktrees, because {obstacle}."
            self._journal.emit(events.Notice("info", "Subagents that write will run one at a time", detail))
            tasks = [replace(task, in_background=False) if task in writers else task for task in tasks]
            writers = [task for task in tasks if may_write(task.role, self._parts().toolbox)]
        one_writer = asyncio.Lock()
        places = await self._parts().toolbox.make_worktrees(len(writers) * (is_crowded and not obstacle))
        runs, unused, branch = list[_Run](), iter(places), self._journal.history.branch
        reported = [task.begun and reports.report_after(task.begun, branch) for task in tasks]
        try:
            for task in (task for task, report in zip(tasks, reported, strict=True) if not report):
                place = next(unused, None) if task in writers else None
                lock = one_writer if task in writers and not place else None
                runs.append(await uninterrupted(self._begin(task, call_id, place, lock)))
            done = await self._await_all([run for run in runs if not run.start.in_background], calls)
        except ParkedError:
            raise
        except BaseException:
            await uninterrupted(self._abandon(call_id, places))
            raise
        outcomes = (done.get(run.start.child, run.start) for run in runs)
        return [report or next(outcomes) for report in reported]

    async def collect_background_reports(
        self, calls: ToolCallRunner, besides: Sequence[Delegated] = ()
    ) -> None:
        """Tell the model of those that ended in the background, or in a process that died."""
        history = self._journal.history
        starts = reports.outstanding(s for s in history.delegations if s.seq > history.imported)
        for start in (start for start in starts if start not in besides):
            run = self._runs.get(start.child)
            if run.has_ended if run else await self._settle_orphan(start):
                await self._collect(start, calls, is_late=True)
        calls.turn_goes_on = True  # a merge that is rejected here is no verdict on this turn

    async def collect_parked_reports(self) -> None:
        """Those that were parked in a turn that now ends without them."""
        for start in reports.outstanding(self._journal.history.open_turn()):
            if await self._settle_orphan(start):
                await self._collect(start, None)

    async def merge_again(self, start: Delegated, calls: ToolCallRunner) -> Reported:
        return await self._collect(start, calls)

    async def cancel_undone(self) -> None:
        """End those whose turn was taken back, and store what they cost."""
        for run in [run for run in self._runs.values() if run.start not in self.starts()]:
            await uninterrupted(self._abandon(run.start.call_id, ()))

    async def close(self) -> None:
        for run in self._runs.values():
            run.task.cancel()
        await asyncio.gather(*(run.task for run in self._runs.values()), return_exceptions=True)

    async def _begin(
        self, task: SubagentTask, call_id: str, place: Worktree | None, lock: asyncio.Lock | None
    ) -> _Run:
        start = task.begun or await store_start(
            self._ledger, self._journal, self._parts(), task, call_id, place
        )
        record, role = (
            await self._ledger.get(start.child),
            reports.role_of(start) if task.begun else task.role,
        )
        parts, child = self._parts(), self._child_of(start)
        depth, slot = self._lineage.depth + 1 if self._lineage else 1, Slot(self.tree.slots)
        lineage = ParentLink(
            self.tree, child, role, parts.toolbox, parts.models, depth, place, self.budget, slot=slot
        )
        self.tree.show(events.SubagentStarted(child))
        self.tree.last_shown_seqs[child.run] = record.head
        self.tree.running[child] = living = asyncio.create_task(self._live(start, record, lineage, lock))
        self._runs[start.child] = _Run(start, living)
        await asyncio.sleep(0)  # so that a cancel finds it inside its `try`
        return self._runs[start.child]

    async def _live(
        self, start: Delegated, record: SessionRecord, lineage: ParentLink, lock: asyncio.Lock | None
    ) -> None:
        run = self._runs[start.child]
        try:
            async with lock or nullcontext():
                if lock and any(other.is_parked for other in self._runs.values()):
                    run.is_parked = True  # the one before it may be in the middle of its changes
                    return
                await lineage.slot.take()
                child = self._make_child(record, lineage)
                child.journal.on_shown = lineage.note_shown
                try:
                    await child.restore()
                    child.journal.history.grants.clear()  # it has its parent's, as they stand
                    child.journal.listeners = [child.frontend.listener]
                    child.journal.on_stored = partial(self._mirror, start)
                    child.subagents.budget.begin_turn(None, None, None)
                    self.budget.running_children[start.child] = child.subagents.budget
                    error = await see_through(child, start, str(self._cwd))
                    run.fault, run.is_parked = str(error or ""), isinstance(error, ParkedError)
                finally:
                    await uninterrupted(child.close())
        except EXPECTED_ERRORS as error:
            run.fault = str(error)
        finally:
            lineage.slot.give_back()
            await uninterrupted(self._end(start, lineage.child))

    async def _end(self, start: Delegated, child: events.Subagent) -> None:
        try:
            await asyncio.to_thread(worktrees.remove, start.worktree)
            report, _ = await self._report(start)
            self.tree.show_end(events.SubagentEnded(child, report.status, report.detail or report.result))
            self._runs[start.child].has_ended = True
            if start.in_background:
                title = f"Subagent {start.name}: {report.status}"
                await self._journal.queue.admit(
                    Prompt(parts=(), report=title, steering=True, child=start.child)
                )
        except EXPECTED_ERRORS as error:
            log.warning("The end of %s was not stored: %s", child.name, error)
            self.tree.show_end(events.SubagentEnded(child, "failed", str(error)))
        finally:
            del self.tree.running[child]
            self.tree.last_shown_seqs.pop(child.run, None)

    async def _await_all(self, runs: list[_Run], calls: ToolCallRunner) -> dict[str, Reported]:
        done: dict[str, Reported] = {}
        if self._lineage:
            self._lineage.slot.give_back()
        waiting = list(runs)
        while waiting:
            await asyncio.wait([run.task for run in waiting], return_when=asyncio.FIRST_COMPLETED)
            run = next(run for run in waiting if run.task.done())
            if not run.task.cancelled() and (error := run.task.exception()):
                log.error("A subagent failed unexpectedly", exc_info=error)
            waiting.remove(run)
            if not run.is_parked:
                done[run.start.child] = await self._collect(run.start, calls)
        if any(run.is_parked for run in runs):
            raise ParkedError
        if self._lineage:
            await self._lineage.slot.take()
        return done

    async def _abandon(self, call_id: str, places: Sequence[Worktree]) -> None:
        runs = [run for run in self._runs.values() if run.start.call_id == call_id]
        for run in runs:
            run.task.cancel()
        await asyncio.gather(*(run.task for run in runs), return_exceptions=True)
        for place in places:
            await asyncio.to_thread(worktrees.remove, str(place.path))
        for run in runs:
            if run.is_parked and await self._settle_orphan(run.start):
                del self._runs[run.start.child]  # so that it is reported as an orphan, with those below it
            await self._collect(run.start, None)

    async def _collect(
        self, start: Delegated, calls: ToolCallRunner | None, *, is_late: bool = False
    ) -> Reported:
        """With no `calls`, nothing is merged."""
        report, run = await self._report(start)
        if reports.report_after(start, self._journal.history.stored):
            report = reports.as_earlier(report)
            calls = None if is_late else calls  # the user took back the turn that merged it
        elif start.in_background:
            await self._journal.record(*filter(None, (passed_up(s.entry, start, self._cwd) for s in run)))
        merger = worktree_merge.merger(calls, self._journal) if calls else None
        report = await self._collector.merge(start, run, report, self._cwd, merger)
        entries: list[Entry] = [report]
        if is_late:
            context = self._parts().toolbox.call_context()
            text = await fit_to_result_limits(
                describe_report(report), context.long_output_file, context.limits
            )
            entries.append(Note(text=text, title=f"Subagent {start.name}: {report.status}."))
        try:
            await self._journal.record(*entries)
        finally:
            self._runs.pop(start.child, None)
            self.budget.running_children.pop(start.child, None)
        return report

    async def _report(self, start: Delegated) -> tuple[Reported, list[StoredEntry]]:
        run, live = await self._collector.run_of(start), self._runs.get(start.child)
        if not live:
            return await self._collector.report(start, run, self._cwd, "interrupted"), run
        report = reports.report_of(start, run, self._cwd, otherwise="cancelled")
        if live.fault and not run:
            report = report.model_copy(update={"status": "failed", "detail": live.fault})
        return report, run

    async def _settle_orphan(self, start: Delegated) -> bool:
        """Close the turn of a child whose process died. False if it lives on in another."""
        if not await self._is_own(start):
            return False
        record = await self._ledger.get(start.child)
        parts, child = self._parts(), self._child_of(start)
        tree, slot = self.tree, Slot(self.tree.slots)
        lineage = ParentLink(
            tree, child, Role(), parts.toolbox, parts.models, 1, None, self.budget, slot=slot
        )
        orphan = self._make_child(record, lineage)
        try:
            await orphan.restore(closes_jobs_turn=True)
            if orphan.journal.history.open_turn():
                return False
            for grandchild in reports.outstanding(orphan.journal.history.branch):
                await orphan.subagents._settle_orphan(grandchild)
        finally:
            await orphan.close()
        await asyncio.to_thread(worktrees.remove_abandoned)
        return True

    async def _is_own(self, start: Delegated) -> bool:
        """In a fork or an import it is another session's."""
        try:
            child = await self._ledger.get(start.child)
        except UnknownSessionError:
            return False
        return child.options.parent == self._journal.session_id and not child.imported

    async def _mirror(self, start: Delegated, entry: Entry) -> None:
        mirrored = passed_up(entry, start, self._cwd)
        if mirrored and not start.in_background:
            await self._journal.record(mirrored)
        elif mirrored:  # it is stored with the report, but a rejection must hold at once
            self._journal.history.rejections.add(mirrored)

    def _child_of(self, start: Delegated) -> events.Subagent:
        return reports.child_of(
            start, self._journal.session_id, self._lineage.child.name if self._lineage else ""
        )

    @property
    def _collector(self) -> Collector:
        return Collector(self._ledger, self._parts().toolbox)

    @property
    def _cwd(self) -> Path:
        return self._parts().toolbox.workspace.folders.cwd
