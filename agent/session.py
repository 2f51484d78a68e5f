"""An open session: its options, its workspace, and the turns that this process runs in it."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agent import commands
from agent.briefing import Briefing
from agent.calls import Calls
from agent.context.archive import with_archive
from agent.context.compaction import Compactor
from agent.context.pictures import Pictures
from agent.delegation.casting import Casting
from agent.delegation.crews import CrewRun, crew_wanted
from agent.delegation.family import Family, Parent
from agent.delegation.lineage import Lineage
from agent.delegation.roles import Role
from agent.delegation.showing import retold
from agent.delegation.tool import delegate_tool
from agent.door import Door
from agent.errors import BadRequestError
from agent.events import CommandsChanged, Notice, OptionsChanged, Titled
from agent.feature import Section
from agent.features import Features
from agent.journal import Journal
from agent.loop import run_loop
from agent.models.in_use import ModelsInUse
from agent.models.scripted import is_scripted
from agent.outfit import Outfitter
from agent.plan import leave_plan_tool, plan_tool
from agent.plugins.feature import Plugins
from agent.question import question_tool
from agent.recall import recall_tool
from agent.recovery import Recovery
from agent.reloading import Reloader
from agent.settings import Loaded, Settings
from agent.settling import holding, recover
from agent.steps import TurnSteps
from agent.toolbox import Toolbox
from agent.tooling import Tooling
from agent.trust import ask_to_trust
from agent.turn import Turn
from sessions.entries import Prompt
from sessions.ledger import SessionRecord
from sessions.queue import Lease
from sessions.values import Mode, Options, Part, StopReason, Text
from tools.cancellation import uninterrupted
from tools.files.read import READ_FILE
from tools.policy.verdicts import strictest
from tools.registry import WORKSPACE_TOOLS
from tools.workspace import Workspace


class Session:
    def __init__(
        self,
        record: SessionRecord,
        loaded: Loaded,
        door: Door,
        outfitter: Outfitter,
        lineage: Lineage | None = None,
        parent: "Session | None" = None,
    ) -> None:
        self.lineage = lineage  # if it is a subagent's
        self.id = record.id
        self.title = record.title
        self.options = record.options
        self.door = door
        self.journal = Journal(outfitter.ledger, record)
        self.outfitter = outfitter
        self._parent = parent
        self._notices: list[Notice] | None = []  # kept between turns, when editors show nothing
        self._ledger = outfitter.ledger
        self._turns: list[Turn] = []
        self._line: list[asyncio.Task[Any]] = []  # what holds or awaits the lease in this process, in order
        self._config = Reloader(outfitter, loaded, self.tell)
        self._warnings: tuple[str, ...] = ()  # about the settings, that the user has had
        self._has_asked_trust = False
        self._command: commands.Command | None = None  # that the running turn's prompt names
        self._loosest: Mode | None = None  # that its role allows
        self.family = Family(
            self, self._ledger, lambda: Parent(self.toolbox, self._recovery.models), self._make_child
        )
        self.features: Features = Features(self, parent.features if parent else None)
        self._casting = Casting(self, lineage.role if lineage else None)
        self._tooling: Tooling = Tooling(self, self.features, parent._tooling if parent else None)
        self._equip()
        self._offered = self._describe_commands()

    @property
    def settings(self) -> Settings:
        return self._parent.settings if self._parent else self._config.loaded.settings

    @property
    def is_trusted(self) -> bool:
        return self._parent.is_trusted if self._parent else self._config.loaded.is_trusted

    @property
    def models(self) -> ModelsInUse:
        return self._recovery.models

    @property
    def workspace(self) -> Workspace:
        return self.toolbox.workspace

    def tell(self, notice: Notice) -> None:
        if self._notices is None:
            self.journal.emit(notice)
        elif notice not in self._notices:
            self._notices.append(notice)

    def offer_commands(self) -> None:
        before, self._offered = self._offered, self._describe_commands()
        if before != self._offered:
            self.journal.emit(CommandsChanged())

    def submit(self, parts: Sequence[Part]) -> Turn:
        """Queue a prompt. It runs after those already submitted, here or in another process."""
        if all(isinstance(part, Text) and not part.text.strip() for part in parts):
            raise BadRequestError("prompt: it is empty.")
        earlier = [task for task in self._line if not task.done()]
        # A subagent's prompt is a model's words, and so never a command.
        prompt = Prompt(parts=tuple(parts)) if self.lineage else commands.read_prompt(parts)
        if prompt.local and (name := commands.child_to_cancel(prompt)):  # its turn would come too late
            self.family.tree.cancel(name)
        turn = Turn(
            prompt,
            self,
            self.journal,
            self.workspace,
            earlier,
            self.settings.limits.lease_s,
        )
        self._turns = [*(turn for turn in self._turns if not turn.task.done()), turn]
        self._line = [*earlier, turn.task]
        return turn

    def cancel(self) -> None:
        """Cancel the running turn and those queued behind it, and all subagents."""
        if self.lineage is None:
            self.family.tree.cancel()
        for turn in self._turns:
            turn.cancel()

    async def configure(self, **changes: Any) -> None:
        """Change fields of `options`. A running turn takes up the mode and model at its next step."""
        options = self.options.model_copy(update=changes)
        if options != self.options:
            self.options = options
            await self._ledger.set_options(self.id, options)

    async def restore(self) -> None:
        """Read the session from the ledger, closing any turn whose process has died."""
        if all(task.done() for task in self._line):
            self._line = [asyncio.create_task(self._restore())]
            await uninterrupted(self._line[0])

    async def _restore(self) -> None:
        await self.journal.catch_up()
        self._recall_commands()
        claim = await self.journal.queue.claim(None)
        if isinstance(claim, Lease):
            async with holding(claim, self.journal, self.settings.limits.lease_s):
                await recover(self.journal, claim, self.workspace)

    async def replay(self) -> None:
        tree, listener = self.family.tree, self.door.listener
        running, tree.unseen = {child.run for child in tree.running}, []
        async for event in retold(self._ledger, list(self.journal.history.branch), self.id, running):
            listener.show(event)
        await listener.caught_up()
        if self.title:
            self.door.listener.show(Titled(self.title))

    async def close(self) -> None:
        self.cancel()
        await asyncio.gather(*(turn.ending() for turn in self._turns))
        await self.family.close()
        await self.features.close()
        await self.models.close()
        await self.toolbox.close()

    def _equip(self) -> None:
        journal, options, lineage, settings = self.journal, self.options, self.lineage, self.settings
        tools = [with_archive(READ_FILE, journal.history) if t is READ_FILE else t for t in WORKSPACE_TOOLS]
        tools.append(plan_tool(journal))
        if lineage is None:
            judge = self.outfitter.judge(options, settings, self.id)
            tools.append(question_tool(journal, self.door.approver))
            tools.append(
                leave_plan_tool(lambda: self.options.mode, lambda mode: self._reconfigure(mode=mode))
            )
        else:
            judge = lineage.parent.judging
            judge = self.outfitter.judge_in(lineage.worktree, options, judge) if lineage.worktree else judge
        tools.append(recall_tool(self._ledger, self.id, judge.project.folder))
        if (lineage.depth if lineage else 0) < settings.limits.subagent_depth:
            tools.append(delegate_tool(self.family, self._casting.library, lambda: self._calls))
        self._tooling.core = tools
        self.toolbox: Toolbox = Toolbox(
            judge,
            self.door.buffers,
            mode=lambda: strictest(self.options.mode, self._loosest),
            journal=journal,
            parent=lineage.parent if lineage else None,
        )
        models = ModelsInUse(
            self.outfitter.catalogue,
            settings,
            journal,
            Path(options.cwd),
            lineage.models if lineage else None,
        )
        compactor = Compactor(
            journal, models, self.toolbox.documents.forget_seen, self.features.get(Plugins).summarise
        )
        self._recovery = Recovery(journal, models, compactor, Pictures(journal, models))
        self._place = _place_of(options, settings)

    async def _refit(self) -> None:
        """If the toolbox no longer fits. That ends its background commands."""
        if self._parent or self._place == _place_of(self.options, self.settings):
            return
        toolbox, models = self.toolbox, self.models
        self._equip()
        self._recall_commands()
        await uninterrupted(asyncio.gather(toolbox.close(), models.close()))

    async def _refresh(self) -> Options:
        """Take up what has been edited: settings, and the files that features are read from."""
        await self._config.refresh(self.options.cwd)
        if self.settings is not self.toolbox.settings:
            self.toolbox.resettle(self.settings)
            self.models.settings = self.settings
        await self.features.refresh()
        self._tooling.update()
        return self.options

    def _describe_commands(self) -> list[tuple[str, str]]:
        return [(command.usage, command.description) for command in self.features.commands()]

    async def _reconfigure(self, **changes: Any) -> None:
        await self.configure(**changes)
        self.journal.emit(OptionsChanged())

    async def _settle_trust(self) -> None:
        """Once in a session, since a client that cannot ask will not learn to."""
        before, undecided = self.settings, self._config.loaded.undecided
        asks, self._has_asked_trust = not self._has_asked_trust, self._has_asked_trust or bool(undecided)
        if (
            asks
            and undecided
            and await ask_to_trust(self.toolbox.project, undecided, self.journal, self.door.approver)
        ):
            self._config.trusts_once = True
            await self._config.read(self.options.cwd)
            await self._refit()
            # What the user chose for this session stands. The rest follows the project.
            changes = {
                name: getattr(self.settings, name)
                for name in ("mode", "model", "thinking")
                if getattr(before, name) in (None, getattr(self.options, name))
                and getattr(self.settings, name)
            }
            await self._reconfigure(**changes)
        told, self._warnings = self._warnings, self._config.loaded.warnings
        for text in self._warnings:
            if text not in told:
                self.tell(Notice("warning", "Some project settings were ignored", text))

    def _recall_commands(self) -> None:
        for start, end in self.journal.history.command_times():
            self.toolbox.documents.command_ran(start, end)

    async def resolve(self, prompt: Prompt) -> Prompt:
        if self._place[0] != self.options.cwd:
            await self._config.read(self.options.cwd)
        await self._config.refresh(self.options.cwd)
        await self._refit()
        name, self._command = commands.split(prompt.parts)[0], None
        if name and not (self._parent or prompt.steering or prompt.crew):
            await self._refresh()
            if command := await self.features.command(name):
                prompt, self._command = await commands.resolve(prompt, command)
        return prompt

    async def work(self, prompt: Prompt) -> StopReason:
        waiting, self._notices = self._notices or [], None
        try:
            for notice in waiting:
                self.journal.emit(notice)
            self.models.forget()
            return await (self._obey(prompt) if prompt.local else self._answer(prompt))
        finally:
            self._notices = []

    def ended(self, prompt: Prompt, reason: StopReason) -> None:
        for feature in () if prompt.local else self.features:
            feature.turn_over(reason)

    async def _obey(self, prompt: Prompt) -> StopReason:
        means = commands.Means(
            self.toolbox,
            self._recovery.compactor,
            self.options,
            self.family,
            self._casting.library,
            self._tooling,
            self.features.commands(),
            self.configure,
        )
        await commands.run_command(prompt, self._command, means)
        await self.family.drop_undone()
        return "end_turn"

    async def _answer(self, prompt: Prompt) -> StopReason:
        await self._settle_trust()
        if is_scripted(self.options.model):
            detail = f"The replies come from {self.options.model}, not from a language model."
            self.journal.emit(Notice("info", "Scripted model", detail))
        if self.title is None:
            await self._name_after(prompt)
        await self.workspace.open()
        await self._recovery.end_detour()
        try:
            async with asyncio.timeout(self.settings.limits.turn_s) as budget, self.family.in_turn():
                return await self._think(prompt)
        except TimeoutError:
            if not budget.expired():
                raise
            return "max_time"

    async def _think(self, prompt: Prompt) -> StopReason:
        journal, role = self.journal, await self._casting.role()
        await self._play(role)
        await self._refresh()
        for feature in self.features:
            await feature.turn_began(prompt)
        of_role = await self._casting.sections(role)

        def sections() -> list[Section]:
            return [*of_role, *(section for feature in self.features for section in feature.sections())]

        briefing = Briefing(journal, self.toolbox, self._tooling, sections)
        self._calls = calls = Calls(self.toolbox, journal, self.door.approver, self._tooling, self.features)
        if not self.lineage and (begun := crew_wanted(prompt, journal.history)):
            crew = (await self._casting.library()).crew(begun.name)
            await briefing.state(self.options)
            reason = await CrewRun(crew, begun, journal, self.family, calls).run()
        else:
            reason = await run_loop(
                TurnSteps(
                    prompt, self._refresh, role, briefing, calls, self._recovery, self.family, self.features
                )
            )
        for feature in self.features:
            await feature.turn_ending(reason)
        return reason

    async def _play(self, role: Role) -> None:
        limits, self._loosest = self.settings.limits, role.mode
        self.family.budget.begin_turn(limits.turn_usd, limits.session_usd, role.max_tokens)
        self._tooling.of_role, self._tooling.barred = role.tools, ("leave_plan_mode",) * (role.mode == "plan")
        if (mode := strictest(self.options.mode, role.mode)) != self.options.mode:
            await self._reconfigure(mode=mode)
            self.journal.emit(Notice("info", f"The mode is {mode}", f"The role {role.name} allows no more."))

    def _make_child(self, record: SessionRecord, lineage: Lineage) -> "Session":
        return Session(record, Loaded(self.settings), lineage.door(), self.outfitter, lineage, self)

    async def _name_after(self, prompt: Prompt) -> None:
        self.title = (await self._ledger.get(self.id)).title
        if self.title is None:
            self.title = prompt.summary()
            await self._ledger.set_title(self.id, self.title)
        self.journal.emit(Titled(self.title))


def _place_of(options: Options, settings: Settings) -> tuple[object, ...]:
    """What a toolbox is made from, and cannot take up later."""
    backend = options.backend or settings.backend
    fixed = settings.sandbox, settings.checkpoints, settings.limits.subagent_depth
    keys = {provider.key_variable for provider in settings.providers.values()} - {None}  # commands lack them
    return options.cwd, options.extra_roots, backend, keys, dict(settings.backends).get(backend), *fixed
