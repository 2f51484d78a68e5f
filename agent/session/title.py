"""A session's title, which comes from its first prompt unless it was given one."""

from dataclasses import dataclass

from agent.transcript.events import TitleChanged
from agent.transcript.journal import Journal
from sessions.ledger.entries import Prompt
from sessions.ledger.ledger import Ledger


@dataclass
class SessionTitle:
    text: str | None
    ledger: Ledger
    journal: Journal

    async def set_if_missing(self, prompt: Prompt) -> None:
        if self.text is not None:
            return
        session_id = self.journal.session_id
        self.text = (await self.ledger.get(session_id)).title  # Another process may have set it.
        if self.text is None:
            self.text = prompt.summary()
            await self.ledger.set_title(session_id, self.text)
        self.journal.emit(TitleChanged(self.text))
