"""Keeps one server connected, and knows how it is doing."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

from tools.base.errors import ToolError
from tools.mcp.capabilities import Offer
from tools.mcp.connection_context import ConnectionContext, Launch, LoginNeededError, Signs
from tools.mcp.settings import McpServerSettings
from tools.process.environment import find_program

if TYPE_CHECKING:
    from mcp.client.oauth import Challenge

    from tools.mcp.connection import Link

T = TypeVar("T")
State = Literal["connecting", "connected", "retrying", "needs login", "failed", "closed"]

_WAIT_S = 20  # for a server that is connecting
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 60
_MOST_STARTS = 5  # of a program that keeps failing
_STEADY_S = 30
_STDERR_CHARS = 1_500


class ManagedServer:
    """`changed` is called when its state or its offer has."""

    def __init__(
        self,
        name: str,
        spec: McpServerSettings,
        means: ConnectionContext,
        changed: Callable[["ManagedServer"], None],
    ) -> None:
        self.name, self.spec, self.context = name, spec, means
        self.state: State = "connecting"
        self.offer = Offer()  # which stays while it reconnects
        self.fault = ""  # the latest
        self.is_awaited = True  # its first try has not ended
        self.is_silent = False  # at the latest check
        self.failures = 0  # tries in a row that did not connect
        self._changed = changed
        self._link: Link | None = None
        self._signs, self._failed_stderr = Signs(), b""
        self._challenge: Challenge | None = None
        self._settled = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def stderr(self) -> str:
        text = self.context.mask((self._failed_stderr or self._signs.stderr).decode(errors="replace")).strip()
        return "…" * (len(text) > _STDERR_CHARS) + text[-_STDERR_CHARS:]

    def connect(self, after: Iterable[asyncio.Task[None]] = ()) -> None:
        """Afresh, once the earlier connection has ended, and the tasks `after` too."""
        if self.state != "closed":
            earlier = self._drop("connecting")
            self._settled.clear()
            self._task = asyncio.create_task(self._keep([*earlier, *after]))
            self._tasks.add(self._task)
            self._task.add_done_callback(self._tasks.discard)

    def retry(self) -> None:
        """Cut short the pause after a failure. Its state stands until that try has ended."""
        if (state := self.state) in ("retrying", "needs login") and self._settled.is_set():
            self.connect()
            self.state = state

    async def close(self) -> None:
        self._settled.set()
        await asyncio.gather(*self._drop("closed"), return_exceptions=True)

    async def wait_for_attempt(self) -> None:
        await self._settled.wait()

    async def arrival(self, most_s: float = _WAIT_S) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.wait_for_attempt(), most_s)

    async def check(self) -> None:
        """Find out whether it is still connected, and if not begin to connect again."""
        if (link := self._link) is None:
            return
        is_silent = not self._signs.lost and not await link.ping()
        if link is self._link:
            self.is_silent = is_silent
            if self._signs.lost:
                self.fault = self.context.mask(self._signs.lost)
                self.connect()

    async def use(self, request: Callable[["Link"], Awaitable[T]]) -> T:
        """`request` is made once at most. Raises ToolError."""
        if self.spec.url or self._signs.lost:  # one on HTTP that has restarted says nothing until it is asked
            await self.check()
        if self._link is None and self._settled.is_set():
            self.connect()
        await self.arrival()
        if self._link is None:
            why = {"connecting": "It is still connecting.", "closed": "It has been stopped."}
            raise ToolError(
                f"Nothing was sent: the MCP server {self.name} is not connected. "
                f"{why.get(self.state, self.fault)}"
            )
        try:
            return await request(self._link)
        except ToolError as error:
            raise ToolError(self._worded(error)) from None

    async def log_in(self, show: Callable[[str], None]) -> None:
        """Raises ToolError."""
        await self._load_logins()
        from tools.mcp.oauth import log_in

        await log_in(self.spec, self.context.tokens, self._challenge, await self.context.environment(), show)

    async def log_out(self) -> bool:
        await self._load_logins()
        from tools.mcp.oauth import log_out

        return await log_out(self.spec, self.context.tokens)

    async def _load_logins(self) -> None:
        if not self.spec.url:
            raise ToolError(f"{self.name} is a program, and has no login. Give it its key in its env.")
        await asyncio.to_thread(import_module, "tools.mcp.connector")

    def _drop(self, state: State) -> list[asyncio.Task[None]]:
        self.state, self._link, self._task = state, None, None
        for task in self._tasks:
            task.cancel()
        return list(self._tasks)

    async def _keep(self, earlier: list[asyncio.Task[None]]) -> None:
        if earlier:
            await asyncio.wait(earlier)
        tries = 0
        while True:
            began, self._signs = time.monotonic(), Signs()
            error = await self._follow()
            if self._task is not asyncio.current_task():  # a failure in tidying up hid its cancel
                return
            was_connected = self._link is not None
            tries = 1 if was_connected and time.monotonic() - began > _STEADY_S else tries + 1
            self._fail(error, gives_up=bool(self.spec.command) and tries >= _MOST_STARTS)
            if self.state == "failed":
                return
            await asyncio.sleep(min(_FIRST_PAUSE_S * 2 ** min(tries - 1, 10), _LONGEST_PAUSE_S))

    async def _follow(self) -> ToolError:
        try:
            launch = None
            if self.spec.command:
                env = await self.context.environment()
                launch = await asyncio.to_thread(_launch_of, self.spec, self.context.cwd, env)
            await asyncio.to_thread(import_module, "tools.mcp.connector")
            from tools.mcp.connector import Connection

            await Connection(self.spec, launch, self.context, self._signs, self._take).follow()
        except ToolError as error:
            return error
        except (ImportError, OSError) as error:
            return ToolError(f"{error}.")

    def _take(self, link: "Link", offer: Offer) -> None:
        if self._task is asyncio.current_task():
            self._link, self.failures, self._failed_stderr = link, 0, b""
            self.offer = self.offer if offer == self.offer else offer
            self._settle("connected")

    def _fail(self, error: ToolError, *, gives_up: bool) -> None:
        self.failures += self._link is None
        self._link, self.fault, self._failed_stderr = None, self._worded(error), self._signs.stderr
        needs_login = isinstance(error, LoginNeededError)
        self._settle("needs login" if needs_login else "failed" if gives_up else "retrying")

    def _settle(self, state: State) -> None:
        self.state, self.is_awaited, self.is_silent = state, False, False
        self._changed(self)
        self._settled.set()

    def _worded(self, error: ToolError) -> str:
        if isinstance(error, LoginNeededError):
            self._challenge = error.challenge or self._challenge
            return f"{error} The user must run `/mcp login {self.name}`."
        return self.context.mask(str(error))


def _launch_of(spec: McpServerSettings, folder: Path, given: Mapping[str, str]) -> Launch:
    cwd = folder / os.path.expanduser(spec.cwd)
    if not os.path.isdir(cwd):
        raise ToolError(f"Its cwd, {cwd}, is not a folder.")
    env, command = {**given, "PWD": str(cwd), **spec.env}, os.path.expanduser(spec.command)
    program = find_program(str(cwd / command) if os.path.dirname(command) else command, env.get("PATH", ""))
    if program is None:
        remedy = "Put its arguments in args" if " " in command else "Install it, or give its full path"
        raise ToolError(f"There is no program {command} that can be run. {remedy}.")
    return Launch((program, *spec.args), cwd, env)
