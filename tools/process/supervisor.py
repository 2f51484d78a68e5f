"""Starts child processes and sees to it that none outlives its cancel, its session or Talaria itself."""

import asyncio
import itertools
import logging
import os
import subprocess
import sys
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from tools.base.cancellation import run_all_or_cancel, uninterrupted
from tools.process.marks import COMMAND_MARK_VARIABLE, numeric_mark, numeric_mark_prefix
from tools.process.python_command import python_command
from tools.workspace.interface import CommandExit, Input, Sink

log = logging.getLogger(__name__)

_CHUNK_BYTES = 256 * 1024
_LINGER_S = 0.3
_LOGIN_TIMEOUT_S = 3
# Waits on a pipe that only Talaria holds open. Each line lists the running commands; the end of the
# pipe means that Talaria has died without tidying up.
_WATCHDOG = """
while read -r line; do leaders=$line; done
for leader in $leaders; do kill -s STOP -- "-$leader"; done
"$@" $leaders
for leader in $leaders; do kill -s KILL -- "-$leader"; done
"""


class _Child(asyncio.subprocess.SubprocessStreamProtocol):
    """Reports the exit at once. `Process.wait` would also wait for whoever inherited the pipe."""

    def __init__(self, errors: Sink | None) -> None:
        super().__init__(_CHUNK_BYTES, asyncio.get_running_loop())
        self._errors = errors
        self.exited = asyncio.Event()

    def process_exited(self) -> None:
        super().process_exited()
        self.exited.set()

    async def pump(self, sink: Sink) -> None:
        async def pass_on(stream: asyncio.StreamReader | None, to: Sink | None) -> None:
            while stream and to and (data := await stream.read(_CHUNK_BYTES)):
                await to(data)

        await run_all_or_cancel([pass_on(self.stdout, sink), pass_on(self.stderr, self._errors)])

    async def feed(self, feed: Input) -> None:
        assert self.stdin is not None
        with suppress(ConnectionError):
            while (data := await feed.get()) is not None:
                self.stdin.write(data)
                await self.stdin.drain()
        self.stdin.close()


class ProcessSupervisor:
    """All the child processes of one host. An `owner` is any name that groups some of them."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.environ = environ
        self._token = uuid.uuid4().hex
        self._numbers = itertools.count()
        self._leaders: set[int] = set()
        self._owners: set[str] = set()
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._login_path: asyncio.Task[str] | None = None

    async def run(
        self,
        argv: Sequence[str],
        sink: Sink,
        *,
        owner: str,
        cwd: Path,
        env: Mapping[str, str],
        timeout_s: float | None = None,
        feed: Input | None = None,
        errors: Sink | None = None,
        may_daemonise: bool = False,
        pass_fds: Sequence[int] = (),
    ) -> CommandExit:
        """Run `argv` with no terminal. Both its outputs go to `sink`, in order, unless there is `errors`."""
        mark = f"{self._token}/{owner}/{next(self._numbers)}/"
        self._owners.add(owner)
        self._tell_watchdog()
        child, feeding = _Child(errors), None
        started: list[asyncio.SubprocessTransport] = []

        async def start() -> None:
            transport, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: child,
                *(numeric_mark_prefix(mark) if may_daemonise else ()),
                *argv,
                cwd=cwd,
                env={**env, COMMAND_MARK_VARIABLE: mark + numeric_mark(mark)},
                stdin=subprocess.PIPE if feed else subprocess.DEVNULL,
                stderr=subprocess.PIPE if errors else subprocess.STDOUT,
                start_new_session=True,
                pass_fds=pass_fds,
            )
            started.append(transport)
            self._leaders.add(transport.get_pid())
            self._tell_watchdog()

        try:
            await uninterrupted(start())
            feeding = asyncio.create_task(child.feed(feed)) if feed else None
            return await _follow(child, started[0], sink, mark, timeout_s)
        except BaseException:
            for transport in started:
                await uninterrupted(_end(child, transport, mark))
            raise
        finally:
            if feeding:
                feeding.cancel()
            for transport in started:
                self._leaders.discard(transport.get_pid())
                self._tell_watchdog()
                transport.close()

    async def login_path(self) -> str:
        """The PATH of the user's login shell, which an editor started from the desktop lacks."""
        if self._login_path is None:
            self._login_path = asyncio.create_task(self._ask_login_shell())
        return await asyncio.shield(self._login_path)

    async def end(self, owner: str) -> None:
        """End what `owner`'s commands left running."""
        if owner in self._owners:
            self._owners.remove(owner)
            await asyncio.to_thread(_sweep, f"{self._token}/{owner}/", [])

    async def end_orphans(self, owner: str) -> None:
        """End the commands of another host's `owner`, in case its watchdog died along with it."""
        await asyncio.to_thread(_sweep, f"/{owner}/", [])

    async def close(self) -> None:
        if self._login_path is not None:
            self._login_path.cancel()
            await asyncio.wait([self._login_path])
        for owner in list(self._owners):
            await self.end(owner)
        if self._watchdog is not None:
            self._watchdog.kill()
            with suppress(OSError), self._watchdog:
                self._watchdog = None

    async def _ask_login_shell(self) -> str:
        shell = self.environ.get("SHELL")
        if not shell or sys.platform == "win32":
            return ""
        output = bytearray()

        async def collect(data: bytes) -> None:
            output[:] = (output + data)[-_CHUNK_BYTES:]

        # Start-up files print what they like, so the value is fenced.
        argv = [shell, "-i", "-l", "-c", "echo '<path>'; printenv PATH; echo '</path>'"]
        try:
            await self.run(
                argv, collect, owner="login", cwd=Path("/"), env=self.environ, timeout_s=_LOGIN_TIMEOUT_S
            )
        except OSError as error:
            log.warning("The login shell %s did not start: %s", shell, error)
        path, closed, _ = os.fsdecode(bytes(output)).rpartition("<path>\n")[2].partition("\n</path>")
        if not closed:
            log.warning("The login shell %s gave no PATH within %s s", shell, _LOGIN_TIMEOUT_S)
        return path if closed else ""

    def _tell_watchdog(self) -> None:
        if sys.platform == "win32":
            return
        if self._watchdog is None or self._watchdog.poll() is not None:
            sweep, mark = (
                python_command(str(Path(__file__).with_name("kill_descendants.py"))),
                f"{self._token}/",
            )
            self._watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG, "talaria-watchdog", *sweep, mark, numeric_mark(mark)],
                bufsize=0,
                cwd="/",
                env={name: value for name, value in self.environ.items() if name != COMMAND_MARK_VARIABLE},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        assert self._watchdog.stdin is not None
        with suppress(BrokenPipeError):  # it is started again for the next command
            self._watchdog.stdin.write(f"{' '.join(map(str, self._leaders))}\n".encode())


async def _follow(
    child: _Child, transport: asyncio.SubprocessTransport, sink: Sink, mark: str, timeout_s: float | None
) -> CommandExit:
    pump = asyncio.create_task(child.pump(sink))
    exited = asyncio.create_task(child.exited.wait())
    # A sink that raises has seen enough, and the command is ended for it.
    pump.add_done_callback(lambda _: not pump.cancelled() and pump.exception() and exited.cancel())
    try:
        await asyncio.wait([exited], timeout=timeout_s)
        code = transport.get_returncode()
        if code is not None:
            await asyncio.wait([pump], timeout=_LINGER_S)
        ended_some = False
        if code is None or not pump.done():
            ended_some = await _end(child, transport, mark)
            await asyncio.wait([pump], timeout=1)
        if pump.done():
            pump.result()
        return CommandExit(code, ended_leftovers=code is not None and ended_some)
    finally:
        pump.cancel()
        exited.cancel()


async def _end(child: _Child, transport: asyncio.SubprocessTransport, mark: str) -> bool:
    ended_some = await asyncio.to_thread(_sweep, mark, [transport.get_pid()])
    with suppress(TimeoutError):  # one that runs as another user cannot be ended
        await asyncio.wait_for(child.exited.wait(), 1)
    return ended_some


def _sweep(mark: str, leaders: list[int]) -> bool:
    from tools.process.kill_descendants import sweep  # which needs psutil, slow to import, on some systems

    return sweep(mark, numeric_mark(mark), leaders)
