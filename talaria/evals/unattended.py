"""Prompts in sessions of their own, with nobody to ask. Evals and batches both run theirs this way."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from agent import commands
from agent.door import Approval, Decision, Door, Question
from agent.errors import BadRequestError
from agent.events import Event, Notice
from agent.host import Host
from agent.session import Session
from agent.signals import on_stop_signals
from agent.turn import Ending
from sessions.entries import Prompt
from sessions.values import Text
from tools.cancellation import uninterrupted
from tools.workspace import Sandboxing, Workspace


class Nobody:
    """A listener that passes on notices, and an approver that refuses."""

    def __init__(self, tell: Callable[[Notice], None]) -> None:
        self._tell = tell

    def show(self, event: Event) -> None:
        if isinstance(event, Notice):
            self._tell(event)

    async def caught_up(self) -> None:
        """There is never a backlog."""

    async def approve(self, approval: Approval) -> Decision:
        return Decision("unavailable", "nobody", "this run is unattended")

    async def ask(self, question: Question) -> str | None:
        return None


@asynccontextmanager
async def unattended(
    host: Host, folder: Path, nobody: Nobody, chosen: Mapping[str, str], switches: Sequence[str] = ()
) -> AsyncIterator[Session]:
    """A new session. Nothing that it started outlives the block."""
    door = Door(nobody, nobody, stays=False)
    session = await host.create(lambda _: door, str(folder), tool_switches=(*switches, "-ask_user"), **chosen)
    try:
        yield session
    finally:
        await host.close(session.id)


async def carry_out(session: Session, prompt: str) -> Ending:
    """The model gets `prompt` as it stands, even if it looks like a slash command."""
    if commands.split(parts := [Text(text=prompt)])[0]:
        return await session.run(Prompt(parts=(Text(text=f"Task: {prompt}"),), expansion=prompt)).ending()
    return await session.submit(parts).ending()


async def run_unattended(
    host: Host, prompt: str, folder: Path, chosen: Mapping[str, str], tell: Callable[[Notice], None]
) -> tuple[str, Ending]:
    """The new session's id, and how its turn ended."""
    async with unattended(host, folder, Nobody(tell), chosen) as session:
        return session.id, await carry_out(session, prompt)


async def sandboxing_of(workspace: Workspace) -> Sandboxing:
    """Raises BadRequestError if `workspace`, which is not open, is on another machine."""
    try:
        if not workspace.is_local:
            raise BadRequestError(
                f"The {workspace.backend} backend cannot see this machine's folders, where the tasks are. "
                'Set backend = "local" in config.toml, or use another --profile.'
            )
        await workspace.open()
        return await workspace.sandboxing()
    finally:
        await workspace.close()


async def side_by_side(work: Callable[[], Coroutine[Any, Any, None]], count: int) -> bool:
    """Run `work` `count` times at once. False if a stop signal cancelled them."""
    workers: list[asyncio.Task[None]] = []
    with on_stop_signals(lambda: [worker.cancel() for worker in workers if not worker.cancelling()]):
        try:
            async with asyncio.TaskGroup() as group:
                workers += (group.create_task(work()) for _ in range(count))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
    return not any(worker.cancelled() for worker in workers)


async def remove_folder(folder: Path) -> None:
    await uninterrupted(asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True))
