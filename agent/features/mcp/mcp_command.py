"""Carries out what the `/mcp` command asks of the servers: a check, a reconnection, a login or a logout."""

import asyncio
from collections.abc import Callable, Iterable

from agent.base.errors import BadRequestError
from agent.base.markdown import escape_around_code, inline_code
from agent.transcript.events import Notice
from tools.base.errors import ToolError
from tools.mcp.server import ManagedServer

_STATUS_WAIT_S = 2  # How long a plain `/mcp` waits for a server that is connecting.


async def run_subcommand(
    argument: str, servers: Iterable[ManagedServer], notify: Callable[[Notice], None]
) -> str:
    """Do what the text after `/mcp` says, and return a remark for the user, or "". Raises BadRequestError."""
    words = argument.lower().split(maxsplit=1)
    verb = words[0] if words else ""
    name = words[1] if len(words) > 1 else ""
    if verb not in ("", "reconnect", "login", "logout"):
        raise BadRequestError(f"{inline_code(verb)} is not one of `reconnect`, `login` and `logout`.")
    is_about_login = verb in ("login", "logout")
    if is_about_login and not name:
        raise BadRequestError(f"Say which server, as in `/mcp {verb} NAME`.")

    chosen = [server for server in servers if not name or server.name.lower() == name]
    if name and not chosen:
        raise BadRequestError(f"No server {inline_code(name)} is in use. `/mcp` lists them.")

    remark = await _log_in_or_out(verb, chosen[0], notify) if is_about_login else ""
    refresh = _reconnect if verb else _check
    await asyncio.gather(*(refresh(server) for server in chosen))
    return remark


async def _log_in_or_out(verb: str, server: ManagedServer, notify: Callable[[Notice], None]) -> str:
    """Return a sentence on how it went."""

    def show_url(url: str) -> None:
        notify(Notice("info", f"Log in to {server.name}", f"If no browser opens, visit {url}"))

    try:
        if verb == "logout":
            return "Logged out." if await server.log_out() else "You were not logged in."
        await server.log_in(show_url)
    except ToolError as error:
        return escape_around_code(server.context.mask(str(error)))
    return "Logged in."


async def _reconnect(server: ManagedServer) -> None:
    server.connect()
    await server.wait_while_connecting()


async def _check(server: ManagedServer) -> None:
    """Bring the server's state up to date, without disturbing a connection that works."""
    if server.spec.url:
        server.retry_now()
    await server.check_connection()
    await server.wait_while_connecting(_STATUS_WAIT_S)
