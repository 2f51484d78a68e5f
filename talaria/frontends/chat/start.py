"""What happens before the screen is taken over and after, so that it stays readable in the terminal."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from acp_server.client.connection import RemoteError
from acp_server.v1.options import OPTION_IDS
from agent.base.errors import BadRequestError, NoModelError, unexpected
from agent.base.signals import on_stop_signals
from agent.host.host import Host
from talaria.cli.ledger.sessions import find_session
from talaria.frontends.chat.app import ChatApp
from talaria.frontends.chat.client import Client
from talaria.frontends.chat.tty import terminal_to_itself
from talaria.frontends.chat.voice import Talk
from talaria.terminal.command_runner import require_user
from talaria.terminal.output import remark

_NO_MODEL = -32000


@dataclass(frozen=True)
class ChatOptions:
    cwd: Path
    chosen: dict[str, str] = field(default_factory=dict)  # session options
    continues: bool = False
    session: str | None = None
    attaches: bool = True


async def run_chat(host: Host, wish: ChatOptions) -> None:
    require_user(host.environ, "chats with Talaria", "Use the delegate tool")
    if not (os.isatty(0) and os.isatty(1) and os.isatty(2)) or host.environ.get("TERM") == "dumb":
        raise BadRequestError('The chat needs a terminal. In a script or a pipe, use: talaria run "TASK"')
    async with open_chat(host, wish) as app:
        with on_stop_signals(app.exit), terminal_to_itself():
            await app.run_async()
        with suppress(OSError):  # the terminal has gone
            _take_leave(app)
    if app.fault:
        raise unexpected(app.fault)


@asynccontextmanager
async def open_chat(host: Host, wish: ChatOptions) -> AsyncIterator[ChatApp]:
    """The app with its session open, ready to run."""
    async with Client(host, wish.chosen, attaches=wish.attaches) as client:
        try:
            await _open_session(host, client, wish)
        except RemoteError as error:
            if error.code == _NO_MODEL:
                raise NoModelError(f"{error}\nTo see Talaria work without a model: talaria demo") from error
            raise
        talk = Talk(host, client)
        try:
            yield ChatApp(client, talk)
        finally:
            await talk.close()


async def _open_session(host: Host, client: Client, wish: ChatOptions) -> None:
    if wish.session is not None:
        record = await find_session(host, wish.session)
        await client.load(record.id, record.options.cwd, record.options.extra_roots)
    elif wish.continues:
        last = next(iter(await client.sessions(str(wish.cwd), most=1)), None)
        if last is None:
            raise BadRequestError(f"There is no session in {wish.cwd} to continue.")
        await client.load(last["sessionId"], last["cwd"], last["additionalDirectories"])
    else:
        await client.new(str(wish.cwd))
        return
    for name, option in OPTION_IDS.items():
        if name in wish.chosen:
            await client.set_option(option, wish.chosen[name])


def _take_leave(app: ChatApp) -> None:
    client, transcript = app.client, app.client.transcript
    queued = [] if client.address else client.queued  # `talaria serve` runs them
    for text in filter(None, (*client.returned, *queued, app.composer.text.strip())):
        remark(f"Not sent:\n{text}\n")
    if transcript.is_running:
        remark("The turn goes on in `talaria serve`." if client.address else "The turn is stopped.")
    if transcript.title:
        remark(f"To go on: talaria chat --session {transcript.id[:8]}")
