"""Servers of our own that stand between Talaria and a model: started when needed, and stopped when idle."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from agent.base.errors import ModelError
from agent.config.model_facts import Facts
from agent.config.providers import Provider
from agent.models.interface import Delta, Model, Notify
from agent.transcript.events import Notice
from agent.transcript.messages import ModelRequest
from sessions.ledger.entries import Reply
from tools.base.cancellation import uninterrupted
from tools.process.supervisor import ProcessSupervisor
from tools.secrets.detector import redact

_LAST_WORDS_BYTES = 800


class Sidecar:
    """`serve` runs for as long as the server does, and calls `opened` once that takes requests."""

    def __init__(
        self, serve: Callable[["Sidecar"], Awaitable[None]], processes: ProcessSupervisor, idle_s: float
    ) -> None:
        self.key = secrets.token_urlsafe()  # so that no other program on this machine can use it
        self._serve = serve
        self._processes = processes
        self._idle_s = idle_s
        self._life: asyncio.Future[None] | None = None
        self._url: asyncio.Future[str] = asyncio.Future()
        self._waiting: list[Notify] = []
        self._requests = 0
        self._timer: asyncio.TimerHandle | None = None
        self._is_stopping = False

    async def start(self, tell: Notify) -> None:
        """A cancel stops it, unless it is ready or someone else waits for it too."""
        if self._life and self._is_stopping:
            await asyncio.wait([self._life])
        if self._life is None or self._life.done():
            self._url, self._is_stopping = asyncio.Future(), False
            self._life = asyncio.ensure_future(self._serve(self))
            self._life.add_done_callback(lambda life: life.cancelled() or life.exception())
        life, url = self._life, self._url
        self._waiting.append(tell)
        try:
            if not url.done():
                racers: list[asyncio.Future[str] | asyncio.Future[None]] = [life, url]
                await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._waiting.remove(tell)
            if not url.done() and not self._waiting:
                await self.stop()
            self._rest()
        if not url.done():
            raise (not life.cancelled() and life.exception()) or ModelError("The model's server was stopped.")

    @contextmanager
    def request(self) -> Iterator[str]:
        """Its address, at which it is kept running meanwhile."""
        if not self._url.done():
            raise ModelError("The model's server is starting again.", "passing")
        self._requests += 1
        try:
            yield self._url.result()
        finally:
            self._requests -= 1
            self._rest()

    async def stop(self, *, only_if_idle: bool = False) -> None:
        if self._life and not (only_if_idle and (self._requests or self._waiting)):
            self._cancel()
            await uninterrupted(asyncio.gather(self._life, return_exceptions=True))

    def opened(self, url: str) -> None:
        if not self._url.done():
            self._url.set_result(url)

    def tell(self, notice: Notice) -> None:
        for tell in self._waiting:
            tell(notice)

    async def run(self, argv: Sequence[str], env: Mapping[str, str], on_line: Callable[[str], None]) -> str:
        """Run a program, with `on_line` reading its output. Returns how it failed, or '' if it did not."""
        unread, last = bytearray(), bytearray()

        async def read(data: bytes) -> None:
            *lines, unread[:] = (unread + data).split(b"\n")
            for line in lines:
                on_line(line.decode(errors="replace").strip())

        async def keep(data: bytes) -> None:
            last[:] = (last + data)[-_LAST_WORDS_BYTES:]

        try:
            ending = await self._processes.run(argv, read, owner="model", cwd=Path("/"), env=env, errors=keep)
        except OSError as error:
            return f"{argv[0]}: {error.strerror}"
        words = redact(last.decode(errors="replace").strip(), [self.key])
        return "" if ending.code == 0 else words or f"exit code {ending.code}"

    def _rest(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(self._idle_s, self._cancel_if_idle)

    def _cancel_if_idle(self) -> None:
        if not self._requests and not self._waiting:
            self._cancel()

    def _cancel(self) -> None:
        if self._life and not self._is_stopping:
            self._is_stopping = True
            self._life.cancel()


@dataclass(frozen=True)
class SidecarModel:
    name: str
    provider: Provider
    facts: Facts
    sidecar: Sidecar
    at: Callable[[str], Model]  # the same model, given the address that the server has now

    async def prepare(self, tell: Notify) -> None:
        await self.sidecar.start(tell)

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Delta | Reply, None]:
        with self.sidecar.request() as url:
            async with aclosing(self.at(url).stream(request)) as items:
                async for item in items:
                    yield item

    async def fetch_facts(self) -> Facts:
        try:
            with self.sidecar.request() as url:
                return await self.at(url).fetch_facts()
        except ModelError:
            return Facts()
