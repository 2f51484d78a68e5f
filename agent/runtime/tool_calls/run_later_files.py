"""Asks the user about a new file that could run code later, when the sandbox cannot tell who made it."""

from collections.abc import Sequence
from pathlib import Path

from agent.transcript.frontend import Approval, Approver
from sessions.ledger.values import Card
from tools.workspace.folders import Folders

_REASON = (
    "This appeared while a command ran, and it can make your editor, shell or git run code later. "
    "Allow it if you saved it yourself. Otherwise it is renamed to end in .unapproved."
)


async def ask_to_keep(approver: Approver, call_id: str, folders: Folders, paths: Sequence[Path]) -> bool:
    """Ask whether `paths`, which appeared while a command ran, may stay. Returns whether they may."""
    names = ", ".join(folders.display_name(path) for path in paths)
    approval = Approval(call_id, Card(title=f"Keep {names}"), _REASON, always="")
    decision = await approver.approve(approval)
    return decision.choice in ("once", "always")
