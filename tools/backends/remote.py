"""A workspace anywhere that can run a POSIX shell script: in a container, or on another machine."""

import asyncio
import errno
import itertools
import os
import posixpath
import re
import stat
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from shlex import join, quote
from typing import Protocol

from tools.backends import remote_scripts, ripgrep
from tools.base.cancellation import uninterrupted
from tools.base.errors import BackendError, ToolError
from tools.process.environment import NON_INTERACTIVE_VARIABLES
from tools.workspace.file_view import kind_from_mode
from tools.workspace.folders import Folders
from tools.workspace.interface import (
    CommandExit,
    Confinement,
    FileInfo,
    Input,
    SandboxSupport,
    SearchQuery,
    SearchResult,
    Sink,
)

_LINGER_S = 0.5
_STEP_TIMEOUT_S = 60
_ABORTED = 134  # how a shell reports ripgrep's end when it is refused memory
_MOST_COMPLAINT_BYTES = 4_000
_ERRORS = {os.strerror(number): number for number in errno.errorcode}


class Link(Protocol):
    """The way to such a place. Its methods raise BackendError if it cannot be reached."""

    async def open(self, farewell: str) -> None:
        """Connect, unless connected. A place that lasts must run `farewell` when the link ends."""

    async def call(self, script: str, output: Sink, errors: Sink, feed: Input | None) -> None:
        """Run `script` with sh in a new process group, until its outputs close or this is cancelled."""

    async def close(self) -> None: ...


class RemoteWorkspace:
    """Commands' outputs come back on standard output. Standard error is kept for how they ended."""

    is_local = False

    def __init__(self, backend: str, link: Link, folders: Folders) -> None:
        self.backend = backend
        self.folders = folders
        self.owner = uuid.uuid4().hex
        self.shell_name = "sh"
        self._link = link
        self._numbers = itertools.count()
        self._environment: dict[str, str] = {}
        self._has_ripgrep = False

    @property
    def user_home(self) -> Path:
        return Path(self._environment.get("HOME") or "/nonexistent")

    async def open(self) -> None:
        await self._link.open(remote_scripts.sweep(self.owner, "*") + remote_scripts.forget(self.owner))
        if not self._environment:
            try:
                cwd, shell, ripgrep_path, *variables = await self._names(
                    remote_scripts.survey(self.folders.cwd)
                )
            except OSError as error:
                raise BackendError(
                    f"The {self.backend} backend cannot work in {self.folders.cwd}: {error}"
                ) from error
            self.folders = Folders(Path(cwd), self.folders.extra)
            self.shell_name, self._has_ripgrep = posixpath.basename(shell), bool(ripgrep_path)
            self._environment = dict(each.partition("=")[::2] for each in variables)

    async def sandboxing(self) -> SandboxSupport:
        return SandboxSupport(why_not=f"the {self.backend} backend has none")

    async def watches_writes(self, command: str, confinement: Confinement | None) -> bool:
        return False

    async def environment(self) -> Mapping[str, str]:
        return self._environment

    async def locate(self, path: str, *, follow: bool = True) -> Path:
        if not path or "\0" in path:
            raise ToolError("path must not be empty or hold a NUL character.")
        given = self.folders.cwd / re.sub(r"^~(?=/|$)", lambda _: self._environment.get("HOME", "~"), path)
        if not follow and given.name not in ("", ".."):
            return await self.locate(str(given.parent)) / given.name
        real = "/" + (await self._names(remote_scripts.resolve(given)))[0].lstrip("/")
        # A `..` behind a folder that is not there is left over, and may lead back to a link.
        return await self.locate(posixpath.normpath(real)) if ".." in real.split("/") else Path(real)

    async def stat(self, path: Path) -> FileInfo | None:
        if not (fields := (await self._step(remote_scripts.describe(path))).split()):
            return None
        mode = int(fields[0], 16)
        return FileInfo(kind_from_mode(mode), int(fields[1]), stat.S_IMODE(mode), int(fields[2]) * 10**9)

    async def list_folder(self, folder: Path) -> list[str]:
        return sorted(entry.partition(" ")[2] for entry in await self._names(remote_scripts.names(folder)))

    async def entries(self, folder: Path) -> list[tuple[str, str]]:
        """The name and kind of all that `folder` holds."""
        entries = (entry.partition(" ") for entry in await self._names(remote_scripts.names(folder)))
        return [(name.rstrip("/"), kind) for kind, _, name in entries]

    async def read(self, path: Path, start: int = 0, size: int = -1) -> bytes:
        return await self._step(remote_scripts.read(path, start, size))

    async def write(self, path: Path, data: bytes) -> None:
        feed: Input = asyncio.Queue()
        feed.put_nowait(data)
        feed.put_nowait(None)
        await self._step(remote_scripts.write(path, len(data), self.owner), feed)

    async def remove(self, path: Path) -> None:
        await self._step(remote_scripts.remove(path))

    async def move(self, source: Path, target: Path) -> None:
        await self._step(
            f"mkdir -p {quote(str(target.parent))} && mv {quote(str(source))} {quote(str(target))}"
        )

    async def search(self, query: SearchQuery) -> SearchResult:
        exits: list[CommandExit] = []

        async def run(argv: Sequence[str], sink: Sink) -> CommandExit:
            script = join(argv) if self._has_ripgrep else remote_scripts.search(query.path, query.pattern)
            exits.append(await self._run(remote_scripts.LIMIT_MEMORY + script, sink, _STEP_TIMEOUT_S, None))
            return exits[-1]

        command, place = ripgrep.command("rg", query), ["--", str(query.path)]
        found = await ripgrep.collect(query, [*command, *place], run)
        if not (self._has_ripgrep and exits and exits[0].code == _ABORTED):
            return found

        found = await ripgrep.collect(query, [*command, ripgrep.SKIP_LARGE_FILES, *place], run)
        skipped = (
            f"a line is too long for memory, so files over {ripgrep.LARGE_FILE_BYTES:,} bytes were skipped."
        )
        return replace(found, problem=f"{skipped} {found.problem}".strip())

    async def run(
        self,
        command: str,
        sink: Sink,
        timeout_s: float | None,
        *,
        confinement: Confinement | None = None,
        feed: Input | None = None,
    ) -> CommandExit:
        return await self._run(command, sink, timeout_s, feed)

    async def clean_up_after(self, owner: str, written: Sequence[Path]) -> None:
        """The other side does so by itself, when a link ends."""

    async def close(self) -> None:
        await self._link.close()

    async def _run(
        self, command: str, sink: Sink, timeout_s: float | None, feed: Input | None
    ) -> CommandExit:
        number, report = str(next(self._numbers)), _Report()
        script = remote_scripts.command(
            [self.shell_name, "-c", command],
            self.folders.cwd,
            NON_INTERACTIVE_VARIABLES,
            self.owner,
            number,
            has_input=bool(feed),
        )
        call = asyncio.create_task(self._link.call(script + remote_scripts.REPORT, sink, report.add, feed))
        waits = [call, asyncio.create_task(report.ended.wait())]
        try:
            await asyncio.wait(waits, timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
            code = report.code
            if code is not None:
                await asyncio.wait([call], timeout=_LINGER_S)
            if call.done():
                call.result()
                return CommandExit(report.required(self.backend))
            return CommandExit(code, ended_leftovers=code is not None)
        finally:
            waits[1].cancel()
            if report.code is None or not call.done() or call.exception():
                await uninterrupted(self._end(number, call, report))

    async def _end(self, number: str, call: asyncio.Task[None], report: "_Report") -> None:
        # Dropping the connection would leave the command running. One that has not begun cannot be found yet.
        waits = [call, asyncio.create_task(report.began.wait())]
        await asyncio.wait(waits, timeout=_STEP_TIMEOUT_S / 10, return_when=asyncio.FIRST_COMPLETED)
        with suppress(OSError, BackendError):
            await self._step(remote_scripts.sweep(self.owner, number), timeout_s=_STEP_TIMEOUT_S / 6)
        await asyncio.wait([call], timeout=_LINGER_S / 5)
        for task in waits:
            task.cancel()
        await asyncio.gather(*waits, return_exceptions=True)

    async def _names(self, script: str) -> list[str]:
        return os.fsdecode(await self._step(script)).split("\0")[:-1]

    async def _step(
        self, script: str, feed: Input | None = None, timeout_s: float = _STEP_TIMEOUT_S
    ) -> bytes:
        """The output of one of our own scripts. Raises OSError if it fails."""
        output, report = bytearray(), _Report()

        async def collect(data: bytes) -> None:
            output.extend(data)

        async with asyncio.timeout(timeout_s):
            await self._link.call(remote_scripts.step(script), collect, report.add, feed)
        if report.required(self.backend):
            cause = next((text for text in _ERRORS if text in report.complaint), report.complaint)
            raise OSError(_ERRORS.get(cause, errno.EIO), cause)
        return bytes(output).partition(remote_scripts.BEGINNING)[2]


class _Report:
    def __init__(self) -> None:
        self.began, self.ended = asyncio.Event(), asyncio.Event()
        self.code: int | None = None
        self._text = ""

    @property
    def complaint(self) -> str:
        return " ".join(re.sub(r"talaria-(?:began|exit \d+)\n", "", self._text).split())

    async def add(self, data: bytes) -> None:
        self._text = (self._text + data.decode(errors="replace"))[-_MOST_COMPLAINT_BYTES:]
        if "talaria-began" in self._text:
            self.began.set()
        if match := re.search(r"talaria-exit (\d+)\n", self._text):
            self.code = int(match[1])
            self.ended.set()

    def required(self, backend: str) -> int:
        if self.code is None:
            raise BackendError(f"The {backend} backend failed: {self.complaint or 'the connection ended'}")
        return self.code
