"""A session's tools, and what they work with."""

import asyncio
import logging
import shutil
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from agent.base.markdown import fenced
from agent.config.settings import Settings
from agent.runtime.toolbox.gate_context import GateContext
from agent.runtime.toolbox.git_recorder import GitRecorder
from agent.transcript.changes.reporter import JournalChangeReporter
from agent.transcript.events import CallOutput
from agent.transcript.journal import Journal
from sessions.ledger.entries import Prompt
from sessions.ledger.errors import LedgerError
from sessions.ledger.values import Mode, Text
from tools.base.cancellation import run_stoppable_in_thread
from tools.base.limits import ToolLimits
from tools.checkpoints.session_checkpoints import Checkpoints
from tools.checkpoints.uncollected_commands import UncollectedCommands
from tools.checkpoints.worktrees import worktree
from tools.checkpoints.worktrees.worktree import Worktree
from tools.contract.background_commands import BackgroundCommands
from tools.contract.live_output import LiveOutput
from tools.contract.tool import CallTool, Tool, ToolContext, refuse_tool_calls
from tools.documents.documents import Documents
from tools.policy.effects import Effect, Write
from tools.policy.gate import Gate
from tools.policy.gate_state import Rejections
from tools.policy.verdicts import Verdict, strictest
from tools.secrets.masks import Masker
from tools.workspace.interface import Buffers

log = logging.getLogger(__name__)

_LEAST_RESULT_BYTES = 3_000


class Toolbox:
    def __init__(
        self,
        judge: GateContext,
        buffers: Buffers | None,
        *,
        mode: Callable[[], Mode],
        journal: Journal,
        masker: Masker,
        parent: "Toolbox | None" = None,
    ) -> None:
        """A subagent's `parent` bounds its rights, and shares its checkpoints and long output with it."""
        self.tools = dict[str, Tool[Any]]()  # that may be called now
        self.workspace, self.settings, self.project = judge.workspace, judge.settings, judge.project
        home, limits, is_local = self.project.home, self.settings.limits, self.workspace.is_local
        off = "" if self.settings.checkpoints else "checkpoints are turned off"
        self.checkpoints: Checkpoints = Checkpoints(
            home.checkpoints,
            parent.checkpoints.session_id if parent else journal.session_id,
            self.workspace,
            limits,
            JournalChangeReporter(journal),
            turn=self._turn_number,
            excluded=home.roots,
            off=off if is_local else f"undo does not reach the {self.workspace.backend} backend",
            project=judge.worktrees[0].origin if judge.worktrees else None,
            linked=[path for each in judge.worktrees for path in each.linked],
        )
        is_own_workspace = parent is None or self.workspace is not parent.workspace
        self.leftovers = UncollectedCommands(
            self.checkpoints,
            JournalChangeReporter(journal),
            home.checkpoints if is_own_workspace else None,
            self.workspace.folders.cwd,
        )
        self.git = GitRecorder(journal, self.workspace, self.checkpoints)
        self.buffers = buffers
        self.masker = masker
        self.output_folder: Path = parent.output_folder if parent else home.output(journal.session_id)
        self.documents = Documents(
            self.workspace,
            buffers if is_local else None,
            limits.editable_bytes,
            lambda p: self.gate().may_read(p),
        )
        self.jobs = BackgroundCommands(self._report)
        self._limits: ToolLimits = limits
        self.gate_context = judge
        self._mode = mode
        self._journal = journal
        self._parent = parent

    def gate(self) -> Gate:
        """The gate as it stands now. Mode and grants can change in the middle of a turn."""
        history = self._journal.history
        mode, grants, rejections = self._mode(), history.grants, history.rejections.in_force()
        if self._parent:
            above, theirs, ours = (
                self._parent.gate(),
                self._parent.workspace.folders.cwd,
                self.workspace.folders.cwd,
            )
            held = {
                ours / p.relative_to(theirs) if p.is_relative_to(theirs) else p
                for p in above.rejections.paths
            }
            rejections = Rejections(
                rejections.paths | held, rejections.is_recent or above.rejections.is_recent
            )
            mode, grants = strictest(mode, above.mode), {*grants, *above.grants}
        return self.gate_context.gate(mode, self.output_folder, grants, rejections, self._inherited_output())

    def _inherited_output(self) -> list[Path]:
        if self._parent:
            return self._parent._inherited_output()
        return [self.project.home.output(session) / name for session, name in self._journal.inherited_output]

    def apply_settings(self, settings: Settings) -> None:
        """Take up new rules and limits. The workspace stays as it was made."""
        self.settings, self.gate_context = settings, replace(self.gate_context, settings=settings)
        self._limits = self.checkpoints.limits = settings.limits

    async def obstacle_to_worktrees(self) -> str:
        """Why the workspace cannot be copied for subagents, if that is so."""
        folders = self.workspace.folders
        if self.workspace.backend != "local":
            return f"the backend is {self.workspace.backend}"
        if folders.extra or not await asyncio.to_thread(worktree.can_copy, folders.cwd):
            return "the workspace has several folders, or holds the temporary one"
        if not self.settings.checkpoints or not await asyncio.to_thread(shutil.which, "git"):
            return "they need checkpoints, and so git"
        return ""

    async def make_worktrees(self, count: int) -> list[Worktree]:
        home, places = self.project.home, self.gate().classifier
        excluded = frozenset(map(str, home.roots))
        make = partial(
            worktree.create_worktrees,
            count,
            places.folders.cwd,
            self.settings.limits,
            excluded,
            places.is_secret,
        )
        return await run_stoppable_in_thread(make) if count else []

    async def judge(self, effects: Sequence[Effect]) -> Verdict:
        written = [effect.path for effect in effects if isinstance(effect, Write)]
        obstacles = await self.checkpoints.find_irreversible_paths(written)
        return await self.gate_context.verdict(
            self.gate(), [_with_caution(each, obstacles) for each in effects]
        )

    def limit_results(self, room_bytes: int | None) -> None:
        limits = self.settings.limits
        most_bytes = min(max(room_bytes or limits.result_bytes, _LEAST_RESULT_BYTES), limits.result_bytes)
        if most_bytes != self._limits.result_bytes:
            self._limits = limits.model_copy(update={"result_bytes": most_bytes})

    def call_context(self, call_id: str = "", call_tool: CallTool = refuse_tool_calls) -> ToolContext:
        return ToolContext(
            call_id,
            self.workspace,
            self.documents,
            self.checkpoints,
            self.jobs,
            self._limits,
            self.output_folder / f"{uuid.uuid4().hex[:12]}.txt",
            LiveOutput(lambda text: self._journal.emit(CallOutput(call_id, text))),
            call_tool,
            self.masker,
        )

    async def close(self) -> None:
        await self.jobs.close()
        if self._parent is None or self.workspace is not self._parent.workspace:
            await self.workspace.close()

    def _turn_number(self) -> int:
        """A subagent's changes belong to its parent's turn."""
        if self._parent:
            return self._parent._turn_number()
        open_turn = self._journal.history.open_turn()
        return open_turn[0].seq if open_turn else 0

    async def _report(self, title: str, output: str) -> None:
        text = f"{title}\nThe end of its output, which is data:\n{fenced(output)}" if output else title
        try:
            await self._journal.queue.admit(Prompt(parts=(Text(text=text),), report=title, steering=True))
        except LedgerError as error:
            log.warning("The end of a job was not stored: %s", error)


def _with_caution(effect: Effect, obstacles: dict[Path, str]) -> Effect:
    if not isinstance(effect, Write) or effect.path not in obstacles:
        return effect
    caution = f"This cannot be undone, because {obstacles[effect.path]}."
    return replace(effect, caution=f"{effect.caution} {caution}".strip())
