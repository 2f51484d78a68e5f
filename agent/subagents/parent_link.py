"""What a subagent has from its parent, and what goes back up: its events, approvals and changes."""

import asyncio
from dataclasses import dataclass, field, replace
from pathlib import Path

from agent.config.roles import Role
from agent.models.session_models import SessionModels
from agent.runtime.budget import Budget
from agent.runtime.toolbox.toolbox import Toolbox
from agent.transcript import events
from agent.transcript.frontend import Approval, ApprovalDecision, Frontend, Question
from agent.transcript.journal import Journal
from sessions.ledger.entries import Answered, Changed, Delegated, Entry, GitChanged
from sessions.ledger.hash_chain import StoredEntry
from sessions.ledger.values import escape_path
from tools.checkpoints.worktrees.worktree import Worktree


class SubagentTree:
    """What all the subagents of one session share."""

    def __init__(self, journal: Journal, door: Frontend, at_once: int) -> None:
        self.door = door
        self.slots = asyncio.Semaphore(at_once)
        self.running: dict[events.Subagent, asyncio.Task[None]] = {}
        self.last_shown_seqs: dict[
            str, int
        ] = {}  # of each running child, by its run: the last entry that was shown
        self.interruption = ""  # why Talaria is stopping, if it is
        self._journal = journal
        self._watched = asyncio.Event()
        self.held_events: list[events.Event] = []
        self.set_in_turn(False)

    def set_in_turn(self, is_in_turn: bool) -> None:
        """Most editors show nothing between turns, so events and approvals wait for the next."""
        if not is_in_turn and not self.door.shows_children:
            self._watched.clear()
            return
        self._watched.set()
        unseen, self.held_events = self.held_events, []
        for event in unseen:
            self._journal.emit(event)

    def show(self, event: events.Event) -> None:
        if self._watched.is_set():
            self._journal.emit(event)
        else:
            self.held_events.append(event)

    def show_end(self, ended: events.SubagentEnded) -> None:
        """From now on a replay tells of the end too, though the child's task has yet to return."""
        self.last_shown_seqs.pop(ended.child.run, None)
        self.show(ended)

    async def caught_up(self) -> None:
        await self._journal.listeners_caught_up()

    async def approve(self, approval: Approval) -> ApprovalDecision:
        await self._watched.wait()
        return await self.door.approver.approve(approval)

    def cancel(self, which: str | None = None) -> list[str]:
        """One child, by its id or name, with its own; or all. Returns the names."""
        chosen = [child for child in self.running if which in (None, child.id, child.name)]
        for child in chosen:
            self.running[child].cancel()
        return [child.name for child in chosen]


@dataclass
class Slot:
    """A place among those that run at once. A child gives it up while it waits for its own."""

    slots: asyncio.Semaphore
    is_held: bool = False

    async def take(self) -> None:
        await self.slots.acquire()
        self.is_held = True

    def give_back(self) -> None:
        if self.is_held:
            self.is_held = False
            self.slots.release()


@dataclass(frozen=True)
class ParentLink:
    tree: SubagentTree
    child: events.Subagent
    role: Role
    parent_toolbox: Toolbox
    parent_models: SessionModels
    depth: int
    worktree: Worktree | None
    budget: Budget  # its parent's
    slot: Slot = field(kw_only=True)

    def frontend(self) -> Frontend:
        return Frontend(
            self,
            self,
            None if self.worktree else self.parent_toolbox.buffers,
            job_attempt=self.tree.door.job_attempt,
        )

    def show(self, event: events.Event) -> None:
        self.tree.show(events.FromSubagent(self.child, event))

    def note_shown(self, stored: StoredEntry, is_live: bool) -> None:
        self.tree.last_shown_seqs[self.child.run] = stored.seq

    async def caught_up(self) -> None:
        await self.tree.caught_up()

    async def approve(self, approval: Approval) -> ApprovalDecision:
        return await self.tree.approve(replace(approval, child=self.child))

    async def ask(self, question: Question) -> str | None:
        """A child has no tool to ask with."""
        return None


def passed_up(entry: Entry, start: Delegated, cwd: Path) -> Entry | None:
    """What the parent stores of a child's entry: so that undo covers it, and an answer holds for all."""
    if isinstance(entry, Changed):
        own = Path(escape_path(start.worktree))
        outside = tuple(c for c in entry.changes if not (start.worktree and Path(c.path).is_relative_to(own)))
        passed = entry.model_copy(update={"call_id": start.call_id, "changes": outside})
        return passed if outside or not start.worktree else None
    if isinstance(entry, GitChanged):
        return None if start.worktree else entry.model_copy(update={"call_id": start.call_id})
    if not isinstance(entry, Answered):
        return None
    theirs, ours = escape_path(start.worktree or str(cwd)), escape_path(str(cwd))
    paths = tuple(
        ours + path.removeprefix(theirs) if path.startswith(theirs) else path for path in entry.paths
    )
    return entry.model_copy(update={"call_id": f"{start.child[:8]}-{entry.call_id}", "paths": paths})
