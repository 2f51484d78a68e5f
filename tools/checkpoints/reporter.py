"""Where checkpoints report to: the ledger for changes, and the user for what cannot be undone.

A "gap" is a phrase that says why a call's changes are not known. It is stored in place of the changes.
"""

from collections.abc import Sequence
from typing import Protocol

from tools.checkpoints.changes import FileChange
from tools.checkpoints.records.command_record import CommandFindings

IN_BACKGROUND = "it ran in the background"
TOO_MANY_FILES = "there are more files than limits.checkpoint_files"


class CheckpointReporter(Protocol):
    async def changed(self, call_id: str, changes: Sequence[FileChange], gap: str = "") -> None:
        """Store what a call changes, or the `gap` that says why that is not known."""

    async def command_ended(self, call_id: str, findings: CommandFindings, *, is_late: bool = False) -> None:
        """Store what changed while a command ran. If that `is_late`, the call may be of an earlier turn."""

    def notice(self, title: str, detail: str) -> None:
        """Show the user a warning."""


class CheckpointNotices:
    """Shows the user each warning about checkpoints only once."""

    def __init__(self, reporter: CheckpointReporter) -> None:
        self._reporter = reporter
        self._shown_details: set[str] = set()

    def show_once(self, title: str, detail: str) -> None:
        if detail not in self._shown_details:
            self._shown_details.add(detail)
            self._reporter.notice(title, detail)

    def show_gap(self, gap: str) -> None:
        self.show_once("This cannot be undone", f"No checkpoint was taken: {gap}.")
