"""Runs one command on a host, and turns its failure into a message and an exit code."""

import asyncio
import gc
import os
import sys
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import NoReturn

from agent.base.errors import EXPECTED_ERRORS, AgentError, BadRequestError
from agent.base.logs import start_logging
from agent.host.host import Host
from talaria import __version__
from tools.process.marks import COMMAND_MARK_VARIABLE

DONE, FAILED, BAD_USAGE = 0, 1, 2


def current_folder() -> Path:
    try:
        return Path.cwd()
    except OSError as error:
        raise BadRequestError("The current folder no longer exists. Change to one that does.") from error


def given_folder(given: Path | None) -> str:
    folder = os.path.expanduser(given or ".")
    return os.path.realpath(folder if os.path.isabs(folder) else current_folder() / folder)


def require_user(environ: Mapping[str, str], does: str, instead: str) -> None:
    """Else a model could give itself leave, in a mode where commands run unasked."""
    if environ.get(COMMAND_MARK_VARIABLE):
        raise AgentError(
            f"Only the user {does}, and this command was started by the agent. "
            f"{instead}, or run this in your own terminal."
        )


def with_host(command: Callable[[Host], Awaitable[int | None]]) -> NoReturn:
    async def main() -> int:
        async with Host(dict(os.environ)) as host:
            start_logging(host.home.log, host.detector)
            return await command(host) or DONE

    gc.freeze()  # what is imported by now stays for good
    gc.enable()
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    try:
        code = asyncio.run(main())
    except EXPECTED_ERRORS as error:
        print(f"talaria: {error}", file=sys.stderr)
        code = BAD_USAGE if isinstance(error, BadRequestError) else FAILED
    sys.exit(code)


def serve_acp(protocol: tuple[int, int], defaults: dict[str, str], *, offers_v2: bool = False) -> NoReturn:
    """`protocol` holds the descriptors to read and write, and `defaults` options for new sessions."""
    from acp_server.stdio_server import serve

    with_host(
        lambda host: serve(host, *protocol, version=__version__, defaults=defaults, offers_v2=offers_v2)
    )
