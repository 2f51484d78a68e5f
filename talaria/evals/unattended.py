"""One prompt in a session of its own, with nobody to ask."""

from collections.abc import Callable, Mapping
from pathlib import Path

from agent.door import Approval, Decision, Door, Question
from agent.events import Event, Notice
from agent.host import Host
from agent.turn import Ending
from sessions.values import Text


class _Nobody:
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


async def run_unattended(
    host: Host, prompt: str, folder: Path, chosen: Mapping[str, str], tell: Callable[[Notice], None]
) -> tuple[str, Ending]:
    """The new session's id, and how its turn ended. Nothing that it started outlives a return or a cancel."""
    nobody = _Nobody(tell)
    door = Door(nobody, nobody, stays=False)
    session = await host.create(lambda _: door, str(folder), tool_switches=("-ask_user",), **chosen)
    try:
        return session.id, await session.submit([Text(text=prompt)]).ending()
    finally:
        await host.close(session.id)
