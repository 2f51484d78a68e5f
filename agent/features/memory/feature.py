"""A session's memory."""

import asyncio
import os
from collections.abc import Sequence

from agent.config.load import LoadedSettings
from agent.features.memory.manager import MemoryManager, MemoryManagerFactory
from agent.features.memory.selection import fitting, line_of
from agent.features.memory.tool import memory_tool
from agent.models.scripted import is_scripted
from agent.runtime.feature import Feature, FeatureContext, PromptSection, Toolset
from agent.runtime.slash_command import Command
from sessions.ledger.entries import Crewed, Delegated, Note, Prompt, Reported, Result, Setup
from sessions.ledger.values import StopReason
from sessions.stores.memories import USER_SCOPE, Fact, project_scope

_LEAD = "Remembered from earlier sessions. What the user says now comes first:"
_GONE = "forgotten"


class MemoryFeature(Feature):
    def __init__(
        self, session: FeatureContext, managers: MemoryManagerFactory, parent: "MemoryFeature | None" = None
    ) -> None:
        super().__init__(session)
        self._managers = managers
        self._parent = parent
        tools = [memory_tool(session, self._open_manager, self._scopes)]
        self._toolsets = [Toolset("memory", "remember or recall facts across sessions", tools)]
        self._frozen: list[PromptSection] = []
        self._outdated: dict[str, Fact | None] = {}  # of those that the model has, as they are now

    def toolsets(self) -> Sequence[Toolset]:
        return self._toolsets

    def sections(self) -> Sequence[PromptSection]:
        return self._frozen

    def commands(self) -> Sequence[Command]:
        return (
            Command(
                "memory", "Review proposed memories, and list them all", "[list | forget ID]", self._show
            ),
            Command("learn", "Propose up to three lessons from this run", "[what to look at]", self._learn),
        )

    def for_subagent(self, session: FeatureContext) -> Feature:
        """It reads for itself, so that it is not given what has been forgotten since its parent began."""
        return MemoryFeature(session, self._managers, self)

    async def turn_began(self, prompt: Prompt) -> None:
        self._frozen, self._outdated = [], {}
        conversation = self.session.journal.history.conversation
        if conversation.setup is None:
            await self._freeze()
            return
        if conversation.setup.memories or conversation.results_with_memories:
            await self._find_outdated([conversation.setup, *conversation.results_with_memories])

    async def notes_for_model(self) -> Sequence[Note]:
        """A request only grows, so a note takes back what no longer holds."""
        told, notes = self.session.journal.history.conversation.topics, []
        for memory_id, fact in self._outdated.items():
            topic, state = f"memory {memory_id}", fact.updated if fact else _GONE
            if told.get(topic) == state:
                continue
            text = f"The user has had the memory {memory_id} forgotten. Do not use it."
            if fact:
                text = f"The user has had the memory {memory_id} replaced:\n{line_of(fact)}"
                await self._open_manager().store.record_uses([fact], "frozen", self.session.id)
            notes.append(Note(text=text, topics={topic: state}))
        return notes

    async def turn_ending(self, reason: StopReason) -> None:
        session = self.session
        if (
            self._parent
            or not session.settings.memory.learn
            or reason in ("refusal", "cancelled", "max_cost")
        ):
            return
        has_worked = any(isinstance(s.entry, Result | Reported) for s in session.journal.history.open_turn())
        # A script has no reply to spare.
        if has_worked and (session.settings.model_roles.judge or not is_scripted(session.options.model)):
            from agent.features.memory.lessons import learn_unasked

            await learn_unasked(session, self._open_manager(), await self._project())

    def _open_manager(self) -> MemoryManager:
        session = self.session
        loaded = LoadedSettings(session.settings, is_trusted=session.is_trusted)
        return self._managers.open(loaded, session.toolbox.project.folder, session.notify)

    async def _freeze(self) -> None:
        keeper = self._open_manager()
        facts = await keeper.opening(await self._scopes())
        if self._parent is None:  # subagents would each send the same
            await keeper.catch_up(await self._project())
        if not facts:
            return
        chosen = fitting(facts, keeper.settings.prompt_chars)
        more = [f"Not shown: {len(facts) - len(chosen):,} more, which the memory tool can search."]
        text = "\n".join([_LEAD, *map(line_of, chosen), *more * (len(facts) > len(chosen))])
        await keeper.store.record_uses(chosen, "frozen", self.session.id)
        self._frozen = [PromptSection("memory", text, tuple(fact.id for fact in chosen), is_frozen=True)]

    async def _find_outdated(self, given: Sequence[Setup | Result]) -> None:
        store, told = self._open_manager().store, self.session.journal.history.conversation.topics
        lines = {line for e in given for line in (e.system if isinstance(e, Setup) else e.text).split("\n")}
        own = {fact.id: fact for fact in await store.facts(await self._scopes())}
        for memory_id in dict.fromkeys(memory_id for entry in given for memory_id in entry.memories):
            fact = own.get(memory_id) or await store.get(memory_id)
            if fact is None or line_of(fact) not in lines or f"memory {memory_id}" in told:
                self._outdated[memory_id] = fact

    async def _project(self) -> str:
        return await asyncio.to_thread(os.path.realpath, self.session.toolbox.project.folder)

    async def _scopes(self) -> list[str]:
        project, crew = await self._project(), self._crew()
        return [USER_SCOPE, project_scope(project), *[project_scope(project, crew)] * bool(crew)]

    def _crew(self) -> str:
        """The crew of which this session is a step, or a step's subagent."""
        if self._parent is None:
            return ""
        entries = [stored.entry for stored in self._parent.session.journal.history.stored]
        runs = {e.call_id for e in entries if isinstance(e, Delegated) and e.child == self.session.id}
        crews = (entry.name for entry in entries if isinstance(entry, Crewed) and entry.run in runs)
        return next(crews, "") or self._parent._crew()

    async def _show(self, argument: str) -> str:
        from agent.features.memory.review import answer_memory

        keeper = self._open_manager()
        scopes = await keeper.store.scopes_in(await self._project())
        return await answer_memory(argument, self.session, keeper, scopes)

    async def _learn(self, argument: str) -> str:
        from agent.features.memory.lessons import answer_learn

        return await answer_learn(argument, self.session, self._open_manager(), await self._project())
