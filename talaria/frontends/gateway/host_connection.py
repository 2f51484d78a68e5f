"""The gateway's one ACP link: to `talaria serve` while that runs, and else to a host in this process."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from acp_server.client.connection import (
    AcpClient,
    ConnectionLostError,
    RemoteError,
    connect_to_host,
    is_resident_running,
)
from acp_server.protocol.error_codes import METHOD_NOT_FOUND
from agent.config.tables.gateway import AppSettings
from agent.host.host import Host
from talaria.frontends.gateway.approvals import Ask, Json
from talaria.frontends.gateway.replies import Warnings

_CAPABILITIES = {"session": {"notices": {}}, "_meta": {"talaria_turns": True}}
_LOOK_S = 2
_ASKED_AGAIN_S = 3
_IDLE_S = 3600


class Line:
    """Its coroutines wait for a link. They raise RemoteError, or LinkLostError if it ends under them."""

    def __init__(self, host: Host, wake: Callable[[], None], say: Callable[[str], None]) -> None:
        self.asks: list[Ask] = []
        self.warnings = Warnings()
        self.is_up = asyncio.Event()
        self._host = host
        self._wake = wake
        self._say = say
        self._link: AcpClient | None = None
        self._open: dict[str, float] = {}  # sessions, and when each was last heard of
        self._opening = asyncio.Lock()
        self._resumed = 0.0  # when a session last was
        self._requests = 0
        self._was_asked = asyncio.Event()

    @property
    def is_attached(self) -> bool:
        return bool(self._link and self._link.address)

    def has_open(self, session: str) -> bool:
        return session in self._open

    async def keep(self) -> None:
        """Until it is cancelled."""
        while True:
            try:
                async with connect_to_host(
                    self._host, self, name="gateway", capabilities=_CAPABILITIES, sends_environment=False
                ) as link:
                    await self._use(link)
            except ConnectionLostError:  # while it was being opened
                await asyncio.sleep(_LOOK_S)

    def on_notification(self, method: str, params: Json) -> None:
        if (session := params.get("sessionId", "")) in self._open:
            self._open[session] = time.monotonic()
        if method == "session/update":
            self.warnings.note(session, params["update"])
        if method == "_talaria/turn":
            if params["state"] == "idle" and not params["isOwn"]:
                self.warnings.forget(session)
            self._wake()

    async def on_request(self, method: str, params: Json) -> Json:
        if method != "session/request_permission":
            raise RemoteError(METHOD_NOT_FOUND, "A chat app cannot do that.")
        asks = self.asks
        asks.append(ask := Ask(params))
        self._was_asked.set()
        self._wake()
        try:
            return await ask.answer
        finally:
            asks.remove(ask)
            self._wake()

    async def asked_again(self, session: str) -> None:
        """An answer that was sent while the gateway was down can arrive before the host's request."""
        await self.open(session)
        with suppress(TimeoutError):
            async with asyncio.timeout(self._resumed + _ASKED_AGAIN_S - time.monotonic()):
                while not any(ask.session == session for ask in self.asks):
                    self._was_asked.clear()
                    await self._was_asked.wait()

    async def create(self, app: AppSettings) -> str:
        async with self._requesting() as client:
            session: str = (await client.new_session(app.folder))["sessionId"]
        self._open[session] = time.monotonic()
        for option, value in (("mode", app.mode), ("model", app.model)):
            if value:
                async with self._requesting() as client:
                    await client.set_option(session, option, value)
        return session

    async def open(self, session: str) -> None:
        if session in self._open:  # so that a stop never waits for another session to open
            return
        async with self._opening:
            if session not in self._open:
                cwd = (await self._host.ledger.get(session)).options.cwd
                async with self._requesting() as client:
                    await client.resume_session(session, cwd)
                self._open[session] = self._resumed = time.monotonic()

    async def leave(self, session: str) -> None:
        async with self._opening:
            self.warnings.forget(session)
            if self._open.pop(session, None) is not None:
                with suppress(RemoteError, ConnectionLostError):
                    async with self._requesting() as client:
                        await client.close_session(session)

    async def prompt(self, session: str, blocks: list[Json], key: str) -> str:
        """Returns when the turn has ended. One with the same `key` runs once.

        The result is empty, unless it was a command that was answered beside a running turn.
        """
        async with self._requesting() as client:
            reply = await client.prompt(session, blocks, key)
        return str(reply.get("_meta", {}).get("talaria", {}).get("answer", ""))

    async def cancel(self, session: str) -> None:
        client = await self._current()
        await client.cancel(session)

    async def _current(self) -> AcpClient:
        while self._link is None:
            await self.is_up.wait()
        return self._link

    @asynccontextmanager
    async def _requesting(self) -> AsyncIterator[AcpClient]:
        """Wait for a connection. While the block runs, the gateway does not change to another."""
        link = await self._current()
        self._requests += 1
        try:
            yield link
        finally:
            self._requests -= 1

    async def _use(self, link: AcpClient) -> None:
        place = f"`talaria serve` at {link.address}" if link.address else "this process"
        self._say(f"Turns run in {place}.")
        self._link = link
        self.is_up.set()
        self._wake()
        try:
            await self._hold(link)
        finally:
            self.is_up.clear()
            self._link, self._open, self.asks = None, {}, []

    async def _hold(self, link: AcpClient) -> None:
        """Until it is lost, or there is a resident host to change to and nothing would be cut short."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_S):
                    return await link.wait_closed()
            can_change = not link.address and await is_resident_running(self._host)
            if self._requests or self.asks:
                continue
            if can_change:
                return None
            for session in list(self._open):
                if time.monotonic() - self._open.get(session, 0) > _IDLE_S:
                    await self.leave(session)
