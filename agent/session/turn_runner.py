"""What a session does in a turn: takes up edits, then obeys a slash command or sets the model to work."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from agent.base.errors import AgentError
from agent.commands import builtin
from agent.commands.options import answer_option
from agent.config.roles import Role
from agent.features.skills.feature import SkillsFeature
from agent.models.scripted import is_scripted
from agent.runtime.feature import PromptSection
from agent.runtime.loop import run_loop
from agent.runtime.open_turn import unfinished_reply
from agent.runtime.prompt.builder import PromptBuilder
from agent.runtime.slash_command import Command
from agent.runtime.tool_calls.runner import ToolCallRunner
from agent.runtime.turn_steps import TurnSteps
from agent.session.project_trust import ask_to_trust
from agent.session.turn_resume import park, take_up
from agent.subagents.crew_run import CrewRun, crew_wanted
from agent.transcript.events import Notice, Titled
from sessions.ledger.entries import Consulted, Crewed, Prompt
from sessions.ledger.values import Options, Speech, StopReason
from tools.policy.verdicts import strictest

if TYPE_CHECKING:
    from agent.session.session import Session


class Work:
    calls: ToolCallRunner  # of the running turn

    def __init__(self, session: "Session") -> None:
        self._session = session
        self._command: Command | None = None  # that the running turn's prompt names
        self._warnings: tuple[str, ...] = ()  # about the settings, that the user has had
        self._asked_about: set[str] = set()  # folders, for trust
        self._has_just_looked = False
        self._transcriptions: list[Consulted] = []  # that are not stored yet

    async def resolve(self, prompt: Prompt) -> Prompt:
        session = self._session
        if not session.lineage:
            session.cost_guard.begin_turn()
        if session.toolbox.project.folder != session.options.cwd and not session.lineage:
            await session.config.read(session.options.cwd)
        await self._look(session.casting.look)
        self._has_just_looked = not session.config.loaded.undecided  # or the user is asked first
        await session.config.refresh(session.options.cwd)
        await session.refit()
        if any(isinstance(part, Speech) and part.data for part in prompt.parts):
            from agent.features.voice.transcription import hear_all

            await hear_all(prompt, session, self._transcriptions)
            prompt = self.as_heard(prompt)
        name, self._command = builtin.split_command(prompt.parts)[0], None
        if session.lineage or prompt.expansion or prompt.crew or not (name or prompt.skills):
            return prompt
        await self._refresh()
        carried = prompt.skills
        if name and (command := await session.features.command(name)):
            prompt, self._command = await builtin.resolve(prompt, command)
        elif name and builtin.intended_command(prompt.parts, session.features.commands()):
            prompt = prompt.model_copy(update={"local": True})
        return await session.features.get(SkillsFeature).carrying(prompt, carried) if carried else prompt

    def as_heard(self, prompt: Prompt) -> Prompt:
        words = {each.subject: each.text for each in self._transcriptions}
        parts = tuple(
            part.model_copy(update={"text": words.get(part.digest, part.text), "data": b""})
            if isinstance(part, Speech)
            else part
            for part in prompt.parts
        )
        return prompt.model_copy(update={"parts": parts}) if words else prompt

    async def account(self) -> None:
        made, self._transcriptions = self._transcriptions, []
        if made:
            await self._session.journal.record(*made)

    async def work(self, prompt: Prompt) -> StopReason:
        with self._session.showing_notices():
            self._session.models.forget()
            await self._session.toolbox.leftovers.collect()
            reason = await (self._obey(prompt) if prompt.local else self._answer(prompt))
            await self._session.toolbox.leftovers.collect()
            return reason

    async def take_up(self) -> None:
        await take_up(self._session.journal, self._session.toolbox)

    async def leave(self, *, is_parked: bool) -> None:
        session = self._session
        await (park(session.journal, session.toolbox) if is_parked else session.subagents.collect_left())

    def ended(self, prompt: Prompt, reason: StopReason) -> None:
        for feature in () if prompt.local else self._session.features:
            feature.turn_ended(reason)

    async def _obey(self, prompt: Prompt) -> StopReason:
        session = self._session
        if (
            session.frontend.job_attempt
        ):  # a command keeps no place in the ledger, from which it could be taken up
            name = builtin.split_command(prompt.parts)[0]
            raise AgentError(f"/{name} gives no prompt here, so it cannot be a job. Name a skill, or a task.")
        means = builtin.Means(
            session.toolbox,
            session.recovery.compactor,
            session.options,
            session.subagents,
            session.casting.library,
            session.tool_selector,
            session.features.commands(),
            session.configure,
            session.frontend.approver,
            partial(answer_option, session),
        )
        await builtin.run_command(prompt, self._command, means)
        await session.subagents.drop_undone()
        return "end_turn"

    async def _answer(self, prompt: Prompt) -> StopReason:
        session = self._session
        await self._settle_trust()
        if is_scripted(session.options.model):
            detail = f"The replies come from {session.options.model}, not from a language model."
            session.journal.emit(Notice("info", "Scripted model", detail))
        if session.title is None:
            await self._name_after(prompt)
        await session.workspace.open()
        await session.recovery.end_detour()
        try:
            async with asyncio.timeout(session.settings.limits.turn_s) as budget, session.subagents.in_turn():
                return await self._think(prompt)
        except TimeoutError:
            if not budget.expired():
                raise
            return "max_time"

    async def _think(self, prompt: Prompt) -> StopReason:
        session = self._session
        journal, role = session.journal, await session.casting.role()
        await self._play(role)
        await self._refresh()
        for feature in session.features:
            await feature.turn_began(prompt)
        of_role = await session.casting.sections(role)

        def sections() -> list[PromptSection]:
            return [*of_role, *(section for feature in session.features for section in feature.sections())]

        briefing = PromptBuilder(journal, session.toolbox, session.tool_selector, sections)
        self.calls = calls = ToolCallRunner(
            session.toolbox, journal, session.frontend, session.tool_selector, session.features
        )
        if any(crew.is_done for crew in journal.history.in_turn(Crewed)):  # and then its process died
            return "end_turn"
        if not session.lineage and (begun := crew_wanted(prompt, journal.history)):
            crew = (await session.casting.library()).crew(begun.name)
            await briefing.state(session.options)
            reason = await CrewRun(crew, begun, journal, session.subagents, calls, prompt).run()
        else:
            recovery, family, features = session.recovery, session.subagents, session.features
            steps = TurnSteps(prompt, self._before_step, role, briefing, calls, recovery, family, features)
            reason = await run_loop(steps, unfinished_reply([s.entry for s in journal.history.open_turn()]))
        for feature in session.features:
            await feature.turn_ending(reason)
        return reason

    async def _play(self, role: Role) -> None:
        session = self._session
        limits, session.loosest = session.settings.limits, role.mode
        session.subagents.budget.begin_turn(limits.turn_usd, limits.session_usd, role.max_tokens)
        session.tool_selector.allowed_by_role = role.tools
        session.tool_selector.barred = ("leave_plan_mode",) * (role.mode == "plan")
        if (mode := strictest(session.options.mode, role.mode)) != session.options.mode:
            await session.reconfigure(mode=mode)
            session.journal.emit(
                Notice("info", f"The mode is {mode}", f"The role {role.name} allows no more.")
            )

    async def _settle_trust(self) -> None:
        """Once in a session, since a client that cannot ask will not learn to."""
        session = self._session
        before, undecided = session.settings, session.config.loaded.undecided
        asks = bool(undecided) and session.options.cwd not in self._asked_about
        self._asked_about.update([session.options.cwd] * asks)
        if asks and await ask_to_trust(
            session.toolbox.project, undecided, session.journal, session.frontend.approver
        ):
            session.config.trusted_once = session.options.cwd
            await session.config.read(session.options.cwd)
            await session.refit()
            # What the user chose for this session stands. The rest follows the project.
            changes = {
                name: getattr(session.settings, name)
                for name in ("mode", "model", "thinking")
                if getattr(before, name) in (None, getattr(session.options, name))
                and getattr(session.settings, name)
            }
            await session.reconfigure(**changes)
        told, self._warnings = self._warnings, session.config.loaded.warnings
        for text in self._warnings:
            if text not in told:
                session.tell(Notice("warning", "Some project settings were ignored", text))

    async def _look(self, *more: Callable[[], None]) -> None:
        """At all the files that may have been edited, in one trip to a thread."""
        session = self._session
        looks = (session.config.look, session.features.look, session.toolbox.documents.look, *more)
        await asyncio.to_thread(lambda: [look() for look in looks])

    async def _before_step(self) -> Options:
        has_looked, self._has_just_looked = self._has_just_looked, False
        if not has_looked:
            await self._look()
        await self._refresh()
        return self._session.options

    async def _refresh(self) -> None:
        """Take up what the last look found: settings, and the files that features are read from."""
        session = self._session
        await session.config.refresh(session.options.cwd)
        if session.settings is not session.toolbox.settings:
            session.toolbox.apply_settings(session.settings)
            session.models.settings = session.settings
        await session.features.refresh()
        session.tool_selector.update()

    async def _name_after(self, prompt: Prompt) -> None:
        session = self._session
        session.title = (await session.outfitter.ledger.get(session.id)).title
        if session.title is None:
            session.title = prompt.summary()
            await session.outfitter.ledger.set_title(session.id, session.title)
        session.journal.emit(Titled(session.title))
