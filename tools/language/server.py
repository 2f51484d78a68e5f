"""One language server: its life, the documents that it has open, and its requests."""

import asyncio
import importlib
import itertools
import logging
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tools.base.errors import ToolError
from tools.base.file_watcher import WatchedChanges
from tools.language.handshake import Inbox, greeting
from tools.language.known_servers import Recipe
from tools.language.messages import DeclinedRequestError, Lines, ServerError, as_sent
from tools.language.server_process import Launcher, Program
from tools.workspace.interface import Input

if TYPE_CHECKING:
    from tools.language.connection import Connection

log = logging.getLogger(__name__)

_CHANGE_KINDS = {"created": 1, "changed": 2, "deleted": 3}
_LAST_WORDS_BYTES = 400


class Server:
    """It starts at its first use. Once it has failed it stays down, and the user is told once."""

    def __init__(self, recipes: Sequence[Recipe], launcher: Launcher, started: Callable[[], None]) -> None:
        self.recipes, self.recipe = recipes, recipes[0]
        self.folders = launcher.workspace.folders
        self.inbox = Inbox(self.folders)
        self.texts: dict[Path, str] = {}  # of the open documents
        self.fault = ""
        self.is_missing = False
        self._launcher, self._started = launcher, started
        self._life: asyncio.Task[None] | None = None
        self._connection: Connection | None = None
        self._is_ready = asyncio.Event()  # or it never will be
        self._in_use = asyncio.Lock()
        self._versions = itertools.count(1)
        self._last_words = b""

    @property
    def is_up(self) -> bool:
        return self._is_ready.is_set() and not self.fault

    def handles(self, path: Path) -> bool:
        return path.suffix.lower() in self.recipe.languages

    def lines(self, text: str) -> Lines:
        return Lines(text, str(self.inbox.abilities.get("positionEncoding")))

    def start(self) -> None:
        if self._life is None and not self.fault:
            self._life = asyncio.create_task(self._live())

    @asynccontextmanager
    async def using(self) -> AsyncIterator[None]:
        """Nobody else changes its documents meanwhile. Raises ServerError."""
        self.start()
        await self._is_ready.wait()
        async with self._in_use:
            if self.fault:
                raise ServerError(self.fault)
            yield

    def show(self, texts: Mapping[Path, str | None]) -> None:
        """Have just these documents open."""
        wanted = {path: text for path, text in texts.items() if text is not None and self.handles(path)}
        for path in self.texts.keys() - wanted.keys():
            self.inbox.forget(path)
            self._notify("textDocument/didClose", {"textDocument": {"uri": path.as_uri()}})
        for path, text in wanted.items():
            if text == self.texts.get(path):
                continue
            self.inbox.expect(path, version := next(self._versions))
            document, content = {"uri": path.as_uri(), "version": version}, {"text": as_sent(text)}
            if path in self.texts:
                self._notify(
                    "textDocument/didChange", {"textDocument": document, "contentChanges": [content]}
                )
            else:
                document |= {"languageId": self.recipe.languages[path.suffix.lower()], **content}
                self._notify("textDocument/didOpen", {"textDocument": document})
        self.texts = wanted

    def tell_of(self, changes: WatchedChanges) -> None:
        events = [{"uri": path.as_uri(), "type": _CHANGE_KINDS[kind]} for path, kind in changes.items()]
        if events:
            self._notify("workspace/didChangeWatchedFiles", {"changes": events})

    async def ask(self, method: str, parameters: Any) -> Any:
        """Raises ServerError."""
        assert self._connection
        assert self._life
        answer = asyncio.create_task(self._connection.request(method, parameters))
        try:
            limit_s = self.recipe.timeout_s
            await asyncio.wait([answer, self._life], timeout=limit_s, return_when=asyncio.FIRST_COMPLETED)
            if answer.done():
                return answer.result()
            setting = f"language_servers.{self.recipe.name}.timeout_s"
            self.fail(f"It gave no answer in {limit_s:g} s. If it is only slow, raise {setting}.")
            raise ServerError(self.fault)
        finally:
            answer.cancel()

    async def ping(self) -> None:
        with suppress(DeclinedRequestError):  # which is how a server must answer what it does not know
            await self.ask("$/ping", {})

    async def until(self, is_so: Callable[[], bool], deadline: float) -> bool:
        """Wait for what the server's own messages bring about."""
        while not is_so() and not self.fault and (left_s := deadline - time.monotonic()) > 0:
            await self.inbox.next_message(left_s)
        if self.fault:
            raise ServerError(self.fault)
        return is_so()

    async def until_idle(self) -> None:
        """While it loads the project, a server answers with what little it knows."""
        if not await self.until(lambda: not self.inbox.busy_with, time.monotonic() + self.recipe.timeout_s):
            self.inbox.busy_with.clear()

    def fail(self, why: str) -> None:
        if not self.fault:
            title = f"The language server {self.recipe.name} has stopped"
            self._launcher.tell(title, f"{why} Work goes on without it.")
            self._end(f"{title}. {why}")

    async def close(self) -> None:
        self._end("The language server was shut down.")
        await asyncio.gather(*filter(None, [self._life]), return_exceptions=True)

    def _end(self, fault: str) -> None:
        if not self.fault:
            self.fault = fault
            self._is_ready.set()
            self.inbox.wake()
            if self._life:
                self._life.cancel()

    def _notify(self, method: str, parameters: Any) -> None:
        assert self._connection
        self.inbox.wake()
        self._connection.notify(method, parameters)

    async def _live(self) -> None:
        try:
            if program := await self._launcher.find(self.recipes):
                self.recipe = program.recipe
                await self._serve(program)
            else:
                self.is_missing = True
                self._end("No language server for this file is installed, or may run here.")
        except (OSError, ToolError) as error:
            self.fail(f"It could not be started: {error}")
        except Exception as error:
            log.exception("The language server %s failed", self.recipe.name)
            self.fail(f"It failed unexpectedly ({type(error).__name__}: {error}).")

    async def _serve(self, program: Program) -> None:
        output, feed = asyncio.StreamReader(), Input()

        async def sink(data: bytes) -> None:
            output.feed_data(data)

        async def errors(data: bytes) -> None:
            self._last_words = (self._last_words + data)[-_LAST_WORDS_BYTES:]

        talk = asyncio.create_task(self._talk(output, feed))
        try:
            ending = await self._launcher.run(program, sink, errors, feed)
        finally:
            talk.cancel()
        said = " ".join(self._last_words.decode(errors="replace").split())
        self.fail(f"It exited with code {ending.code}." + f" Its last words were: {said}" * bool(said))

    async def _talk(self, output: asyncio.StreamReader, feed: Input) -> None:
        module = await asyncio.to_thread(importlib.import_module, "tools.language.connection")
        self.inbox.recipe = self.recipe
        connection = self._connection = await asyncio.to_thread(module.Connection, self.inbox, output, feed)
        async with asyncio.TaskGroup() as group:
            group.create_task(self._greet())
            await connection.listen()
            self.fail("What it sent is not the Language Server Protocol.")

    async def _greet(self) -> None:
        try:
            match await self.ask("initialize", greeting(self.folders, self.recipe)):
                case {"capabilities": dict(abilities)}:
                    self.inbox.abilities |= abilities
            self._notify("initialized", {})
            if self.recipe.is_configured and self.recipe.options:
                self._notify("workspace/didChangeConfiguration", {"settings": self.recipe.options})
        except ServerError as error:
            self.fail(str(error))
        else:
            self._is_ready.set()
            self._started()
