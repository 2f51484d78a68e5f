"""A session's options, such as its folder, mode and model, kept the same in memory and in the ledger."""

from typing import Any

from agent.transcript.events import OptionsChanged
from agent.transcript.journal import Journal
from sessions.ledger.ledger import Ledger
from sessions.ledger.values import Mode, Options
from tools.policy.verdicts import strictest


class SessionOptions:
    def __init__(self, options: Options, ledger: Ledger, journal: Journal) -> None:
        self.current = options
        self.role_mode: Mode | None = None  # The loosest mode that the session's role allows.
        self._ledger = ledger
        self._journal = journal

    def mode_in_force(self) -> Mode:
        return strictest(self.current.mode, self.role_mode)

    async def save(self, **changes: Any) -> None:
        """Change fields of `Options`. A running turn uses the new mode and model from its next step."""
        options = self.current.model_copy(update=changes)
        if options != self.current:
            self.current = options
            await self._ledger.set_options(self._journal.session_id, options)

    async def save_and_announce(self, **changes: Any) -> None:
        """As `save`, for a change that the front end did not make itself and so must be told of."""
        await self.save(**changes)
        self._journal.emit(OptionsChanged())
