"""The loop's steps, joined to one turn of one session."""

from collections.abc import Callable
from dataclasses import dataclass

from agent.briefing import Briefing
from agent.calls import Calls
from agent.journal import Journal
from agent.models.in_use import ModelInUse
from agent.replies import get_reply
from sessions.entries import Note, Options, Prompt, Reply, ToolCall


@dataclass
class TurnSteps:
    journal: Journal
    options: Callable[[], Options]
    model: ModelInUse
    briefing: Briefing
    calls: Calls
    retries: int
    unread: list[Prompt]  # whose attachments the model has not been given

    async def brief(self) -> None:
        await self.briefing.state(self.options())
        assert self.journal.lease is not None
        for admission in await self.journal.lease.steering():
            prompt = admission.prompt
            entry = Note(text=prompt.text(), title=prompt.report) if prompt.report else prompt
            await self.journal.record(entry, admission=admission.id, live=admission.is_ours)
            self.unread.append(prompt)
        touched, self.calls.touched = self.calls.touched, []
        while self.unread:
            touched += await self.briefing.attachments(self.unread.pop(0))
        await self.briefing.instructions_for(touched)

    async def reply(self) -> Reply:
        reply = await get_reply(await self.model.get(self.options()), self.journal, self.retries)
        await self.model.report_usage()
        return reply

    async def act(self, calls: tuple[ToolCall, ...]) -> bool:
        return await self.calls.run(calls)
