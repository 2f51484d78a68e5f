"""An open session: its options, its workspace, and the turns that this process runs in it."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from agent.base.errors import BadRequestError
from agent.commands import builtin
from agent.commands.options import OPTION_COMMANDS, answer_option_during_turn
from agent.config.settings import LoadedSettings, Settings
from agent.features.plugins.feature import PluginsFeature
from agent.features.secrets.feature import SecretsFeature
from agent.host.services import Outfitter
from agent.models.cost_guard import CostGuard
from agent.models.session_models import SessionModels
from agent.runtime.context.archive import with_archive
from agent.runtime.context.compaction import Compactor
from agent.runtime.context.image_fitting import ImageFitter
from agent.runtime.guided.guidance import Guidance
from agent.runtime.model_retry import ModelRetry
from agent.runtime.tool_calls.tool_selection import ToolSelector
from agent.runtime.toolbox.toolbox import Toolbox
from agent.session.feature_set import FeatureSet
from agent.session.role_selection import Casting
from agent.session.settings_reloader import Reloader
from agent.session.tools.ask_user import question_tool
from agent.session.tools.plan import leave_plan_tool, plan_tool
from agent.session.tools.search_sessions import search_sessions_tool
from agent.session.turn import Submission, Turn
from agent.session.turn_cleanup import holding, recover
from agent.session.turn_runner import Work
from agent.subagents.delegate_tool import delegate_tool
from agent.subagents.display import replay_events
from agent.subagents.manager import Parent, SubagentManager
from agent.subagents.parent_link import ParentLink
from agent.transcript.events import CommandsChanged, Notice, OptionsChanged, Titled
from agent.transcript.frontend import Frontend
from agent.transcript.journal import Journal
from sessions.ledger.entries import Prompt
from sessions.ledger.ledger import SessionRecord
from sessions.ledger.turn_queue import Admission, Lease
from sessions.ledger.values import Mode, Options, Part, Text
from tools.base.cancellation import uninterrupted
from tools.builtin.read_file import READ_FILE
from tools.builtin.registry import WORKSPACE_TOOLS
from tools.policy.verdicts import strictest
from tools.workspace.interface import Workspace


class Session:
    def __init__(
        self,
        record: SessionRecord,
        loaded: LoadedSettings,
        door: Frontend,
        outfitter: Outfitter,
        lineage: ParentLink | None = None,
        parent: "Session | None" = None,
    ) -> None:
        self.lineage = lineage  # if it is a subagent's
        self.id = record.id
        self.title = record.title
        self.options = record.options
        self.frontend = door
        self.journal = Journal(outfitter.ledger, record)
        self.outfitter = outfitter
        self._parent = parent
        self._notices: list[Notice] | None = []  # kept between turns, when editors show nothing
        self._ledger = outfitter.ledger
        self._turns: list[Turn] = []
        self._last_option_command: Submission | None = None
        self._line: list[asyncio.Task[Any]] = []  # what holds or awaits the lease in this process, in order
        self.config = Reloader(outfitter, loaded, self.tell)
        self._work = Work(self)
        self.loosest: Mode | None = None  # that its role allows
        self.subagents = SubagentManager(
            self, self._ledger, lambda: Parent(self.toolbox, self.recovery.models), self._make_child
        )
        self.features: FeatureSet = FeatureSet(self, parent.features if parent else None)
        self._secret_screen = self.features.get(SecretsFeature).screen
        self.journal.screen = self._secret_screen.screen
        self.casting = Casting(self, lineage.role if lineage else None)
        self.tool_selector: ToolSelector = ToolSelector(
            self, self.features, parent.tool_selector if parent else None
        )
        parents_guard = parent.cost_guard if parent else None
        self.cost_guard: CostGuard = CostGuard(self.journal, door.approver, self._has_budget, parents_guard)
        self._equip()
        self._offered = self._describe_commands()

    @property
    def settings(self) -> Settings:
        return self._parent.settings if self._parent else self.config.loaded.settings

    @property
    def is_trusted(self) -> bool:
        return self._parent.is_trusted if self._parent else self.config.loaded.is_trusted

    @property
    def models(self) -> SessionModels:
        return self.recovery.models

    @property
    def workspace(self) -> Workspace:
        return self.toolbox.workspace

    def tell(self, notice: Notice) -> None:
        if self._notices is None:
            self.journal.emit(notice)
        elif notice not in self._notices:
            self._notices.append(notice)

    @contextmanager
    def showing_notices(self) -> Iterator[None]:
        waiting, self._notices = self._notices or [], None
        try:
            for notice in waiting:
                self.journal.emit(notice)
            yield
        finally:
            self._notices = []

    def offer_commands(self) -> None:
        before, self._offered = self._offered, self._describe_commands()
        if before != self._offered:
            self.journal.emit(CommandsChanged())

    def submit(self, parts: Sequence[Part], key: str = "") -> Submission:
        """Queue a prompt. It runs after those already submitted, here or in another process.

        `/mode`, `/model` and `/thinking` do not wait for a running turn, which they are often meant for.
        """
        if all(isinstance(part, Text) and not part.text.strip() for part in parts):
            raise BadRequestError("prompt: it is empty.")
        # A subagent's prompt is a model's words, and so never a command.
        prompt = Prompt(parts=tuple(parts)) if self.lineage else builtin.read_prompt(parts)
        if prompt.local and (name := builtin.child_to_cancel(prompt)):  # its turn would come too late
            self.subagents.tree.cancel(name)
        if key:
            prompt = prompt.model_copy(update={"key": key})
        if prompt.local and builtin.split_command(parts)[0] in OPTION_COMMANDS:
            self._last_option_command = self._submit_option_command(prompt)
            return self._last_option_command
        return self.run(prompt)

    def _submit_option_command(self, prompt: Prompt) -> Submission:
        if all(turn.task.done() for turn in self._turns):
            return self.run(prompt)

        name, argument = builtin.split_command(prompt.parts)
        submission = Submission(answer_option_during_turn(self, name, argument, self._last_option_command))
        self._line.append(submission.task)
        return submission

    def run(self, start: Prompt | Admission | None) -> Turn:
        """A prompt, or one that is in the queue already. With neither, the open turn of a job goes on."""
        earlier = [task for task in self._line if not task.done()]
        lease_s, is_durable = self.settings.limits.lease_s, self.frontend.job_attempt is not None
        turn = Turn(start, self._work, self.journal, self.toolbox, earlier, lease_s, is_durable=is_durable)
        self._turns = [*(turn for turn in self._turns if not turn.task.done()), turn]
        self._line = [*earlier, turn.task]
        return turn

    def cancel(self) -> None:
        """Cancel the running turn and those queued behind it, and all subagents."""
        if self.lineage is None:
            self.subagents.tree.cancel()
        for turn in self._turns:
            turn.cancel()

    def interrupt(self, cause: str) -> None:
        """As `cancel`, but because Talaria is stopping. `cause` is a sentence that tells the user why."""
        tree = self.subagents.tree
        tree.interruption = tree.interruption or cause
        for turn in self._turns:
            turn.interrupt(tree.interruption)
        self.cancel()

    @property
    def is_busy(self) -> bool:
        return bool(self.subagents.tree.running) or not all(turn.task.done() for turn in self._turns)

    @property
    def latest_turn(self) -> Turn | None:
        return self._turns[-1] if self._turns else None

    async def configure(self, **changes: Any) -> None:
        """Change fields of `options`. A running turn takes up the mode and model at its next step."""
        options = self.options.model_copy(update=changes)
        if options != self.options:
            self.options = options
            await self._ledger.set_options(self.id, options)

    async def restore(self, *, closes_jobs_turn: bool = False) -> None:
        """Read the session from the ledger, closing any turn whose process has died."""
        if all(task.done() for task in self._line):
            self._line = [
                asyncio.create_task(self._restore(closes_jobs_turn or not self.frontend.job_attempt))
            ]
            await uninterrupted(self._line[0])

    async def _restore(self, closes: bool) -> None:
        await self.journal.catch_up()
        self._recall_commands()
        claim = await self.journal.queue.claim(None) if closes else None
        if isinstance(claim, Lease):
            async with holding(claim, self.journal, self.settings.limits.lease_s):
                await recover(self.journal, claim, self.toolbox)

    async def replay(self, *, pauses: bool = True) -> None:
        """Show the past. What happens meanwhile waits, unless the listener sees to that itself."""
        tree, listener = self.subagents.tree, self.frontend.listener
        running, tree.unseen = dict(tree.heads), []
        with self.journal.pause() if pauses else nullcontext():
            async for event in replay_events(
                self._ledger, list(self.journal.history.branch), self.id, running
            ):
                listener.show(event)
        await listener.caught_up()
        if self.title:
            self.frontend.listener.show(Titled(self.title))

    async def close(self) -> None:
        if cause := self.subagents.tree.interruption:  # a subagent's session learns of it here
            self.interrupt(cause)
        self.cancel()
        await asyncio.gather(*(turn.ending() for turn in self._turns))
        await self.subagents.close()
        await self.features.close()
        await self.models.close()
        await self.toolbox.close()

    def _equip(self) -> None:
        journal, options, lineage, settings = self.journal, self.options, self.lineage, self.settings
        tools = [with_archive(READ_FILE, journal.history) if t is READ_FILE else t for t in WORKSPACE_TOOLS]
        tools.append(plan_tool(journal))
        if lineage is None:
            judge = self.outfitter.judge(options, settings, self.id)
            tools += [] if self.frontend.job_attempt else [question_tool(journal, self.frontend.approver)]
            tools.append(leave_plan_tool(lambda: self.options.mode, lambda mode: self.reconfigure(mode=mode)))
        else:
            judge = lineage.parent.gate_context
            judge = self.outfitter.judge_in(lineage.worktree, options, judge) if lineage.worktree else judge
        tools.append(search_sessions_tool(self._ledger, self.id, judge.project.folder))
        if (lineage.depth if lineage else 0) < settings.limits.subagent_depth:
            tools.append(delegate_tool(self.subagents, self.casting.library, lambda: self._work.calls))
        self.tool_selector.core = tools
        self.toolbox: Toolbox = Toolbox(
            judge,
            self.frontend.buffers,
            mode=lambda: strictest(self.options.mode, self.loosest),
            journal=journal,
            masker=self._secret_screen.masker,
            parent=lineage.parent if lineage else None,
        )
        models = SessionModels(
            self.outfitter.catalogue,
            settings,
            journal,
            Path(options.cwd),
            self.cost_guard,
            self._secret_screen.mask_request,
            lineage.models if lineage else None,
        )
        compactor = Compactor(
            journal, models, self.toolbox.documents.forget_seen, self.features.get(PluginsFeature).summarise
        )
        guidance = Guidance(journal, models, self.toolbox, self.tool_selector)
        self.recovery = ModelRetry(journal, models, compactor, ImageFitter(journal, models), guidance)
        self._place = _place_of(options, settings)

    async def refit(self) -> None:
        """If the toolbox no longer fits. That ends its background commands."""
        if self._parent or self._place == _place_of(self.options, self.settings):
            return
        toolbox, models = self.toolbox, self.models
        self._equip()
        self._recall_commands()
        await uninterrupted(asyncio.gather(toolbox.close(), models.close()))

    def _has_budget(self) -> bool:
        limits = self.settings.limits
        return (
            limits.turn_usd is not None or limits.session_usd is not None or self.subagents.budget.has_cap()
        )

    def _describe_commands(self) -> list[tuple[str, str]]:
        return [(command.usage, command.description) for command in self.features.commands()]

    async def reconfigure(self, **changes: Any) -> None:
        await self.configure(**changes)
        self.journal.emit(OptionsChanged())

    def _recall_commands(self) -> None:
        for start, end in self.journal.history.command_times():
            self.toolbox.documents.command_ran(start, end)

    def _make_child(self, record: SessionRecord, lineage: ParentLink) -> "Session":
        return Session(
            record, LoadedSettings(self.settings), lineage.frontend(), self.outfitter, lineage, self
        )


def _place_of(options: Options, settings: Settings) -> tuple[object, ...]:
    """What a toolbox is made from, and cannot take up later."""
    backend = options.backend or settings.backend
    fixed = settings.sandbox, settings.checkpoints, settings.limits.subagent_depth
    keys = {provider.key_variable for provider in settings.providers.values()} - {None}  # commands lack them
    return options.cwd, options.extra_roots, backend, keys, dict(settings.backends).get(backend), *fixed
