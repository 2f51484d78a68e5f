"""Approves or rejects a proposed change to memory."""

from collections.abc import Callable, Mapping
from pathlib import Path

from agent.features.memory.manager import MemoryManager, describe_memory_change
from agent.host.host import Host
from agent.models.interface import Notify
from agent.services.user_only import require_user
from sessions.stores.memories import project_of_scope
from sessions.stores.proposals import Proposal


def require_user_for_memory(environ: Mapping[str, str]) -> None:
    require_user(environ, "changes memory", "Propose the change with the memory tool")


async def open_memory(host: Host, scope: str, get_cwd: Callable[[], Path], notify: Notify) -> MemoryManager:
    """Open memory with the settings of the scope's project, or of the current folder if it has none."""
    folder = project_of_scope(scope) or str(get_cwd())
    return host.memory.open(await host.settings(folder), folder, notify)


async def decide_memory(
    host: Host, manager: MemoryManager, proposal: Proposal, by: str, *, is_approved: bool
) -> str:
    """Carry out the decision, and return a sentence that reports it. Raises MemoryEditError."""
    require_user_for_memory(host.environ)
    if is_approved:
        return describe_memory_change(await manager.approve(proposal, by))
    await manager.reject(proposal, by)
    return f"Rejected {proposal.id}."
