"""Works out what a prompt means before it is stored: its audio, its slash command and its skills."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field

from agent.commands.parsing import split_command
from agent.models.cost_guard import CostGuard
from agent.runtime.feature import Feature
from agent.session.refresh import Refresher
from agent.session.slash_commands import SlashCommands
from agent.transcript.journal import Journal
from sessions.ledger.entries import Consulted, Prompt
from sessions.ledger.values import Part, Speech

# Transcribes a prompt's recordings, and appends an entry to the list for each as soon as it is done.
Transcribe = Callable[[Prompt, list[Consulted]], Awaitable[None]]


@dataclass
class PromptResolver:
    journal: Journal
    refresher: Refresher
    commands: SlashCommands
    features: Iterable[Feature]
    cost_guard: CostGuard
    transcribe: Transcribe
    is_subagent: bool
    _unrecorded_transcriptions: list[Consulted] = field(default_factory=list)

    async def resolve(self, prompt: Prompt) -> Prompt:
        """Returns the prompt as it is to be stored. Nothing is stored yet."""
        if not self.is_subagent:
            self.cost_guard.begin_turn()
        await self.refresher.before_turn()

        if any(isinstance(part, Speech) and part.data for part in prompt.parts):
            await self.transcribe(prompt, self._unrecorded_transcriptions)
            prompt = self.with_transcriptions(prompt)

        self.commands.forget_resolved()
        if not self._may_need_expanding(prompt):
            return prompt

        await self.refresher.apply_changes()
        skills = prompt.skills
        prompt = await self.commands.resolve(prompt)
        if skills:
            for feature in self.features:
                prompt = await feature.add_skills(prompt, skills)
        return prompt

    def with_transcriptions(self, prompt: Prompt) -> Prompt:
        """`prompt` with words in place of its audio, as far as `resolve` came before it ended or failed."""
        words = {entry.subject: entry.text for entry in self._unrecorded_transcriptions}
        if not words:
            return prompt

        def transcribed(part: Part) -> Part:
            if not isinstance(part, Speech):
                return part
            return part.model_copy(update={"text": words.get(part.digest, part.text), "data": b""})

        return prompt.model_copy(update={"parts": tuple(map(transcribed, prompt.parts))})

    async def record_transcriptions(self) -> None:
        """Store what `resolve` has transcribed and paid for. Call it once the prompt itself is stored."""
        entries = self._unrecorded_transcriptions
        self._unrecorded_transcriptions = []
        if entries:
            await self.journal.record(*entries)

    def _may_need_expanding(self, prompt: Prompt) -> bool:
        if self.is_subagent or prompt.expansion or prompt.crew:
            return False
        command_name, _ = split_command(prompt.parts)
        return bool(command_name or prompt.skills)
