"""Asking the user whether a project's own settings may apply, and its programs run."""

import asyncio
import os
import uuid
from pathlib import Path

from agent.base.config_files import read_config_text
from agent.base.errors import ConfigError
from agent.config.project_programs import programs_of
from agent.config.projects import Project
from agent.config.settings import project_config
from agent.transcript.events import CallEnded, CallShown
from agent.transcript.frontend import Approval, Approver
from agent.transcript.journal import Journal
from sessions.ledger.entries import Result
from sessions.ledger.values import Card, ToolCall

_MOST_SHOWN_CHARS = 20_000


def _to_review(folder: str) -> str:
    servers, plugins = programs_of(folder)
    parts = [
        f"# {path.relative_to(folder).as_posix()}\n{text[:_MOST_SHOWN_CHARS]}"
        + "\n[cut: open the file for the rest]" * (len(text) > _MOST_SHOWN_CHARS)
        for path in (project_config(folder), servers)
        # A link could lead to any file of the user's.
        if (text := f"[a link to {os.path.realpath(path)}]" if path.is_symlink() else _text_of(path))
    ]
    if names := sorted(path.name for path in plugins.glob("*")):
        parts.append(f"# .talaria/plugins holds Python code\n{', '.join(names[:100])}")
    return "\n\n".join(parts)


def _text_of(path: Path) -> str:
    try:
        return read_config_text(path).strip()
    except ConfigError as error:
        return f"[{error}]"


async def ask_to_trust(
    project: Project, withheld: tuple[str, ...], journal: Journal, approver: Approver
) -> bool:
    """ "Always" and "no" are remembered for the folder. "Once" is for the caller to remember."""
    call = ToolCall(id=f"trust-{uuid.uuid4().hex[:12]}", name="trust", arguments="{}")
    card = Card(
        title="Trust this folder's settings?", code=await asyncio.to_thread(_to_review, project.folder)
    )
    reason = (
        f"This project sets {', '.join(withheld)}. Such settings can loosen approvals, send your code to "
        "another server or start programs, so allow this only if you trust the project's authors."
    )
    journal.emit(CallShown(call, card))
    outcome = "Not answered."
    try:
        decision = await approver.approve(
            Approval(call.id, card, reason, "this folder's settings from now on", is_optional=True)
        )
        if decision.choice in ("always", "reject"):
            await asyncio.to_thread(project.set_trust, decision.choice == "always")
        is_trusted = decision.choice in ("once", "always")
        outcome = "Trusted." if is_trusted else "Not trusted. `talaria trust` changes that."
        return is_trusted
    finally:
        journal.emit(CallEnded(Result(call_id=call.id, status="done", text=outcome)))
