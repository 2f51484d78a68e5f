"""Where checkpoints report to: the ledger for changes, and the user for what cannot be undone."""

from collections.abc import Sequence
from typing import Protocol

from tools.checkpoints.changes import PathChange
from tools.checkpoints.records.command_record import CommandFindings

IN_BACKGROUND = "it ran in the background"
TOO_MANY_FILES = "there are more files than limits.checkpoint_files"


class CheckpointReporter(Protocol):
    async def changed(self, call_id: str, changes: Sequence[PathChange], gap: str = "") -> None:
        """Store what a call changes. `gap` says why that is not known."""

    async def command_ended(self, call_id: str, findings: CommandFindings, *, is_late: bool = False) -> None:
        """Store what changed while a command ran. If that `is_late`, the call may be of an earlier turn."""

    def notice(self, title: str, detail: str) -> None: ...


class CheckpointNotices:
    """Tells the user each thing once."""

    def __init__(self, witness: CheckpointReporter) -> None:
        self._witness = witness
        self._told: set[str] = set()

    def show_once(self, title: str, detail: str) -> None:
        if detail not in self._told:
            self._told.add(detail)
            self._witness.notice(title, detail)

    def show_gap(self, gap: str) -> None:
        self.show_once("This cannot be undone", f"No checkpoint was taken: {gap}.")
