"""One language server: its lifetime, the documents that it has open, and its requests."""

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
from tools.language.handshake import initialize_parameters
from tools.language.known_servers import LanguageServerSpec
from tools.language.messages import DeclinedRequestError, LanguageServerError
from tools.language.positions import LineIndex, without_surrogates
from tools.language.server_process import LanguageServerLauncher, ServerCommand
from tools.language.server_state import LanguageServerState
from tools.workspace.interface import Input

if TYPE_CHECKING:
    from tools.language.connection import LspConnection

log = logging.getLogger(__name__)

_FILE_CHANGE_TYPES = {"created": 1, "changed": 2, "deleted": 3}
_STDERR_TAIL_BYTES = 400


class LanguageServer:
    """A server that starts at its first use. Once it has failed it stays down, and the user is told once.

    It runs the first of `candidates` that is installed and may run.
    """

    def __init__(
        self,
        candidates: Sequence[LanguageServerSpec],
        launcher: LanguageServerLauncher,
        on_started: Callable[[], None],
    ) -> None:
        self.candidates = candidates
        self.spec = candidates[0]
        self.state = LanguageServerState(launcher.workspace.folders)
        self.open_documents: dict[Path, str] = {}  # The text that the server has of each.
        self.stop_reason = ""  # It is empty until the server has stopped for good.
        self.is_missing = False  # Whether no candidate is installed and may run.
        self._launcher = launcher
        self._on_started = on_started
        self._task: asyncio.Task[None] | None = None
        self._connection: LspConnection | None = None
        self._startup_ended = asyncio.Event()  # It is set on failure too.
        self._lock = asyncio.Lock()
        self._versions = itertools.count(1)
        self._stderr_tail = b""

    @property
    def is_running(self) -> bool:
        return self._startup_ended.is_set() and not self.stop_reason

    def handles(self, path: Path) -> bool:
        return path.suffix.lower() in self.spec.languages

    def line_index(self, text: str) -> LineIndex:
        """Index `text` with columns counted as this server counts them."""
        return LineIndex(text, str(self.state.capabilities.get("positionEncoding")))

    def start(self) -> None:
        """Begin to start the server in the background, unless that has been done already."""
        if self._task is None and not self.stop_reason:
            self._task = asyncio.create_task(self._find_and_run())

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Start the server if need be, and keep others from changing its documents during the block.

        Raises LanguageServerError if the server has stopped.
        """
        self.start()
        await self._startup_ended.wait()
        async with self._lock:
            if self.stop_reason:
                raise LanguageServerError(self.stop_reason)
            yield

    def set_open_documents(self, texts: Mapping[Path, str | None]) -> None:
        """Open, update and close documents so that the server has just `texts`. None stands for no file."""
        wanted = {path: text for path, text in texts.items() if text is not None and self.handles(path)}
        for path in self.open_documents.keys() - wanted.keys():
            self.state.forget_document(path)
            self._notify("textDocument/didClose", {"textDocument": {"uri": path.as_uri()}})
        for path, text in wanted.items():
            if text != self.open_documents.get(path):
                self._send_document(path, text)
        self.open_documents = wanted

    def notify_file_changes(self, changes: WatchedChanges) -> None:
        events = [{"uri": path.as_uri(), "type": _FILE_CHANGE_TYPES[kind]} for path, kind in changes.items()]
        if events:
            self._notify("workspace/didChangeWatchedFiles", {"changes": events})

    async def request(self, method: str, parameters: Any) -> Any:
        """Return the server's answer. One that gives none in time is stopped. Raises LanguageServerError."""
        assert self._connection
        assert self._task
        timeout_s = self.spec.timeout_s
        answer = asyncio.create_task(self._connection.request(method, parameters))
        try:
            await asyncio.wait([answer, self._task], timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
            if answer.done():
                return answer.result()
            setting = f"language_servers.{self.spec.name}.timeout_s"
            self.fail(f"It gave no answer in {timeout_s:g} s. If it is only slow, raise {setting}.")
            raise LanguageServerError(self.stop_reason)
        finally:
            answer.cancel()

    async def ping(self) -> None:
        """Wait until the server has read all that it was sent."""
        with suppress(DeclinedRequestError):  # A server must answer an unknown method with an error.
            await self.request("$/ping", {})

    async def wait_until(self, condition: Callable[[], bool], deadline: float) -> bool:
        """Wait for the server's messages to make `condition` true, and return whether they did in time.

        `deadline` is a value of `time.monotonic`. Raises LanguageServerError if the server stops.
        """
        while not condition() and not self.stop_reason:
            remaining_s = deadline - time.monotonic()
            if remaining_s <= 0:
                break
            await self.state.wait_for_activity(remaining_s)
        if self.stop_reason:
            raise LanguageServerError(self.stop_reason)
        return condition()

    async def wait_until_idle(self) -> None:
        """Wait for the server's work to end, since while it loads the project its answers are incomplete."""
        deadline = time.monotonic() + self.spec.timeout_s
        became_idle = await self.wait_until(lambda: not self.state.work_in_progress, deadline)
        if not became_idle:
            self.state.work_in_progress.clear()  # Otherwise every later request would wait as long.

    def fail(self, reason: str) -> None:
        """Stop the server and warn the user, unless it has stopped already."""
        if not self.stop_reason:
            title = f"The language server {self.spec.name} has stopped"
            self._launcher.warn(title, f"{reason} Work goes on without it.")
            self._stop(f"{title}. {reason}")

    async def close(self) -> None:
        self._stop("The language server was shut down.")
        if self._task:
            await asyncio.gather(self._task, return_exceptions=True)

    def _stop(self, reason: str) -> None:
        if self.stop_reason:
            return
        self.stop_reason = reason
        self._startup_ended.set()
        self.state.note_activity()
        if self._task:
            self._task.cancel()

    def _send_document(self, path: Path, text: str) -> None:
        version = next(self._versions)
        self.state.expect_diagnostics(path, version)
        document = {"uri": path.as_uri(), "version": version}
        content = {"text": without_surrogates(text)}
        if path in self.open_documents:
            self._notify("textDocument/didChange", {"textDocument": document, "contentChanges": [content]})
        else:
            document |= {"languageId": self.spec.languages[path.suffix.lower()], **content}
            self._notify("textDocument/didOpen", {"textDocument": document})

    def _notify(self, method: str, parameters: Any) -> None:
        assert self._connection
        self.state.note_activity()
        self._connection.notify(method, parameters)

    async def _find_and_run(self) -> None:
        try:
            if command := await self._launcher.find_command(self.candidates):
                self.spec = command.spec
                await self._run_process(command)
            else:
                self.is_missing = True
                self._stop("No language server for this file is installed, or may run here.")
        except (OSError, ToolError) as error:
            self.fail(f"It could not be started: {error}")
        except Exception as error:
            log.exception("The language server %s failed", self.spec.name)
            self.fail(f"It failed unexpectedly ({type(error).__name__}: {error}).")

    async def _run_process(self, command: ServerCommand) -> None:
        """Run the server's process. If it ends by itself, that is a failure."""
        stdout = asyncio.StreamReader()
        stdin = Input()

        async def on_stdout(data: bytes) -> None:
            stdout.feed_data(data)

        async def on_stderr(data: bytes) -> None:
            self._stderr_tail = (self._stderr_tail + data)[-_STDERR_TAIL_BYTES:]

        protocol_task = asyncio.create_task(self._run_protocol(stdout, stdin))
        try:
            exit_status = await self._launcher.run(command, on_stdout, on_stderr, stdin)
        finally:
            protocol_task.cancel()

        reason = f"It exited with code {exit_status.code}."
        if stderr := " ".join(self._stderr_tail.decode(errors="replace").split()):
            reason += f" Its last output was: {stderr}"
        self.fail(reason)

    async def _run_protocol(self, stdout: asyncio.StreamReader, stdin: Input) -> None:
        """Connect to the process, initialize the server, and handle its messages."""
        module = await asyncio.to_thread(importlib.import_module, "tools.language.connection")
        self.state.spec = self.spec
        connection = await asyncio.to_thread(module.LspConnection, self.state.handle_message, stdout, stdin)
        self._connection = connection
        async with asyncio.TaskGroup() as group:
            group.create_task(self._initialize())
            await connection.listen()
            self.fail("What it sent is not the Language Server Protocol.")

    async def _initialize(self) -> None:
        parameters = initialize_parameters(self._launcher.workspace.folders, self.spec)
        try:
            match await self.request("initialize", parameters):
                case {"capabilities": dict(capabilities)}:
                    self.state.capabilities |= capabilities
            self._notify("initialized", {})
            if self.spec.is_configured and self.spec.options:
                self._notify("workspace/didChangeConfiguration", {"settings": self.spec.options})
        except LanguageServerError as error:
            self.fail(str(error))
        else:
            self._startup_ended.set()
            self._on_started()
