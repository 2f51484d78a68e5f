"""Servers of our own that stand between Talaria and a model: started when needed, and stopped when idle."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from agent.base.errors import ModelError
from agent.config.model_facts import ModelFacts
from agent.config.providers import Provider
from agent.models.interface import Delta, Model, Notify
from agent.transcript.events import Notice
from agent.transcript.messages import ModelRequest
from sessions.ledger.entries import Reply
from tools.base.cancellation import uninterrupted
from tools.process.supervisor import ProcessSupervisor
from tools.secrets.detector import redact

_KEPT_STDERR_BYTES = 800


class Sidecar:
    """One server, which is stopped after `idle_s` without a request, and can then be started again.

    `serve` runs for as long as the server does. It calls `set_ready` once the server takes requests.
    """

    def __init__(
        self, serve: Callable[["Sidecar"], Awaitable[None]], processes: ProcessSupervisor, idle_s: float
    ) -> None:
        # The server demands this key, so that no other program on this machine can use it.
        self.key = secrets.token_urlsafe()
        self._serve = serve
        self._processes = processes
        self._idle_s = idle_s
        self._server_task: asyncio.Future[None] | None = None
        self._url: asyncio.Future[str] = asyncio.Future()
        self._waiters: list[Notify] = []  # There is one for each caller that is waiting in `start`.
        self._active_requests = 0
        self._idle_timer: asyncio.TimerHandle | None = None
        self._is_stopping = False

    async def start(self, notify: Notify) -> None:
        """Start the server unless it is running, and wait until it is ready. Raises ModelError.

        Cancelling this stops the server, unless it is ready or another caller is waiting for it too.
        """
        if self._server_task and self._is_stopping:
            await asyncio.wait([self._server_task])
        if self._server_task is None or self._server_task.done():
            self._server_task = self._launch()

        # Another caller may replace these while this one waits.
        server_task = self._server_task
        url = self._url
        self._waiters.append(notify)
        try:
            if not url.done():
                either: list[asyncio.Future[str] | asyncio.Future[None]] = [server_task, url]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._waiters.remove(notify)
            if not url.done() and not self._waiters:
                await self.stop()
            self._restart_idle_timer()

        if not url.done():
            raise _error_of(server_task) or ModelError("The model's server was stopped.")

    @contextmanager
    def in_use(self) -> Iterator[str]:
        """Give the server's URL, and keep the server from being stopped as idle until the block ends."""
        if not self._url.done():
            raise ModelError("The model's server is starting again.", "passing")

        self._active_requests += 1
        try:
            yield self._url.result()
        finally:
            self._active_requests -= 1
            self._restart_idle_timer()

    async def stop(self) -> None:
        if self._server_task:
            self._cancel_server()
            await uninterrupted(asyncio.gather(self._server_task, return_exceptions=True))

    async def stop_if_idle(self) -> None:
        if self._is_idle():
            await self.stop()

    def set_ready(self, url: str) -> None:
        """Record that the server takes requests at `url`, which ends the wait in `start`."""
        if not self._url.done():
            self._url.set_result(url)

    def notify(self, notice: Notice) -> None:
        """Show `notice` to everyone who is waiting for the server to start."""
        for notify_waiter in self._waiters:
            notify_waiter(notice)

    async def run_program(
        self, argv: Sequence[str], env: Mapping[str, str], on_line: Callable[[str], None]
    ) -> str:
        """Run a program to its end, and call `on_line` with each line that it prints.

        Returns "" if it succeeds. Otherwise it returns the end of its standard error, or else its exit code.
        """
        partial_line = b""
        stderr_tail = b""

        async def on_stdout(data: bytes) -> None:
            nonlocal partial_line
            *lines, partial_line = (partial_line + data).split(b"\n")
            for line in lines:
                on_line(line.decode(errors="replace").strip())

        async def on_stderr(data: bytes) -> None:
            nonlocal stderr_tail
            stderr_tail = (stderr_tail + data)[-_KEPT_STDERR_BYTES:]

        try:
            ending = await self._processes.run(
                argv, on_stdout, owner="model", cwd=Path("/"), env=env, errors=on_stderr
            )
        except OSError as error:
            return f"{argv[0]}: {error.strerror}"

        if ending.code == 0:
            return ""
        error_output = redact(stderr_tail.decode(errors="replace").strip(), [self.key])
        return error_output or f"exit code {ending.code}"

    def _launch(self) -> asyncio.Future[None]:
        """Forget the previous run of the server, and return a new task that runs it."""
        self._url = asyncio.Future()
        self._is_stopping = False
        server_task = asyncio.ensure_future(self._serve(self))
        # Reading the error keeps asyncio from logging it as never retrieved.
        server_task.add_done_callback(_error_of)
        return server_task

    def _is_idle(self) -> bool:
        return not self._active_requests and not self._waiters

    def _restart_idle_timer(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        self._idle_timer = asyncio.get_running_loop().call_later(self._idle_s, self._cancel_server_if_idle)

    def _cancel_server_if_idle(self) -> None:
        if self._is_idle():
            self._cancel_server()

    def _cancel_server(self) -> None:
        if self._server_task and not self._is_stopping:
            self._is_stopping = True
            self._server_task.cancel()


def _error_of(finished_task: asyncio.Future[None]) -> BaseException | None:
    return None if finished_task.cancelled() else finished_task.exception()


@dataclass(frozen=True)
class SidecarModel:
    """A model that a sidecar serves. The sidecar's URL changes each time it is started."""

    name: str
    provider: Provider
    facts: ModelFacts
    sidecar: Sidecar
    model_at_url: Callable[[str], Model]

    async def prepare(self, notify: Notify) -> None:
        await self.sidecar.start(notify)

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Delta | Reply, None]:
        with self.sidecar.in_use() as url:
            async with aclosing(self.model_at_url(url).stream(request)) as items:
                async for item in items:
                    yield item

    async def fetch_facts(self) -> ModelFacts:
        """What the sidecar says about the model. The facts are empty if it is not running."""
        try:
            with self.sidecar.in_use() as url:
                return await self.model_at_url(url).fetch_facts()
        except ModelError:
            return ModelFacts()
