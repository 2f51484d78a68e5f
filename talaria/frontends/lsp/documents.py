"""The documents that are open in the editor, and a session's use of them as its buffers."""

import asyncio
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from lsprotocol import types

from talaria.frontends.lsp.client import Client, NoAnswerError
from talaria.frontends.lsp.edits import edits_between, is_same_text
from tools.backends import local_files
from tools.base.cancellation import uninterrupted
from tools.base.errors import ToolError
from tools.base.line_endings import with_newlines

_FILE_URI = re.compile(r"(?is)file:(?://([^/]*+))?+(/.*)")
_ECHO_S = 5
_READ_AGAIN = "Read it again and redo the change."


def path_from_uri(uri: str) -> Path | None:
    """None unless `uri` names a file on this machine. Not every editor escapes a # or a ? in a name."""
    if not (parts := _FILE_URI.fullmatch(uri)):
        return None
    path = unquote(parts[2], errors="surrogateescape")
    if (parts[1] or "localhost").lower() != "localhost":
        path = f"//{parts[1]}{path}" if sys.platform == "win32" else ""
    elif sys.platform == "win32" and re.match("/[A-Za-z]:", path):
        path = path[1:]
    return Path(os.path.normpath(path)) if path and "\0" not in path else None


@dataclass(frozen=True)
class OpenDocument:
    uri: str
    version: int
    text: str
    real_path: Path | None


class OpenDocuments:
    def __init__(self) -> None:
        self._by_uri: dict[str, OpenDocument] = {}
        self._watchers: list[Callable[[OpenDocument], None]] = []

    def get(self, uri: str) -> OpenDocument | None:
        return self._by_uri.get(uri)

    def at(self, path: Path) -> OpenDocument | None:
        real = _real(path)
        return next((document for document in self._by_uri.values() if document.real_path == real), None)

    def put(self, uri: str, version: int, text: str) -> OpenDocument:
        known = self._by_uri.get(uri)
        real = known.real_path if known else _real(path_from_uri(uri))
        self._by_uri[uri] = document = OpenDocument(uri, version, text, real)
        for watcher in self._watchers:
            watcher(document)
        return document

    def remove(self, uri: str) -> None:
        self._by_uri.pop(uri, None)

    def clear(self) -> None:
        self._by_uri.clear()

    @contextmanager
    def expecting(self, uri: str, text: str) -> Iterator[asyncio.Event]:
        """An event that is set once the document has held `text`, however briefly."""
        arrived = asyncio.Event()

        def watch(document: OpenDocument) -> None:
            if document.uri == uri and is_same_text(document.text, text):
                arrived.set()

        self._watchers.append(watch)
        try:
            yield arrived
        finally:
            self._watchers.remove(watch)


class EditorBuffers:
    """A file that is not open goes to the disk, where commands see it: LSP has no way to save a buffer."""

    can_read = True
    can_write = True

    def __init__(self, client: Client, documents: OpenDocuments) -> None:
        self._client = client
        self._documents = documents
        self._last_read: dict[Path, OpenDocument | None] = {}
        self.edited: set[Path] = set()  # in the editor

    def keeps_form(self, path: Path, text: str) -> bool:
        """If the editor decoded the file another way, an edit would rewrite every letter that differs."""
        document = self._last_read.get(path)
        held = document and with_newlines(document.text).removeprefix("\ufeff")
        return held == text and "\r" not in text

    async def read(self, path: Path) -> str | None:
        self._last_read[path] = document = self._documents.at(path)
        return document.text if document else None

    async def write(self, path: Path, text: str) -> None:
        document = self._last_read.get(path)
        edits = []
        if document:
            edits = await asyncio.to_thread(edits_between, document.text, text, self._client.encoding)
        if self._documents.at(path) != document:
            raise ToolError(f"{path} changed in the editor meanwhile, so nothing was written. {_READ_AGAIN}")
        if document is None:
            await uninterrupted(asyncio.to_thread(local_files.write, path, text.encode()))
        elif edits:
            await self._apply(path, document, edits, text)
            self.edited.add(path)

    async def _apply(
        self, path: Path, document: OpenDocument, edits: list[types.TextEdit], text: str
    ) -> None:
        if not self._client.can("workspace.apply_edit"):
            raise ToolError(f"{path} is open in an editor that takes no edits. Tell the user what to change.")
        if "\r" in with_newlines(document.text):
            raise ToolError(
                f"{path} holds a stray carriage return, after which editors count lines differently, so "
                "nothing was written. Ask the user to remove it."
            )
        params = types.ApplyWorkspaceEditParams(self._workspace_edit(document, edits))
        with self._documents.expecting(document.uri, text) as arrived:
            try:
                result = await self._client.request(types.WORKSPACE_APPLY_EDIT, params)
            except NoAnswerError as error:
                raise ToolError(f"The editor did not change {path}: {error}. Tell the user.") from error
            if not (result and result.applied):
                reason = (result and result.failure_reason) or "it gave no reason"
                raise ToolError(f"The editor refused the change to {path} ({reason}). {_READ_AGAIN}")
            with suppress(TimeoutError):
                await asyncio.wait_for(arrived.wait(), _ECHO_S)
        if not arrived.is_set():  # Neovim answers "applied" to an edit that it dropped as outdated
            raise ToolError(
                f"The editor's text of {path} is not what this change would make it, most likely because "
                "the user is typing. Read it again, and redo the change if it is missing."
            )

    def _workspace_edit(self, document: OpenDocument, edits: list[types.TextEdit]) -> types.WorkspaceEdit:
        # Neovim checks versions without declaring that it takes them.
        if self._client.can("workspace.workspace_edit.document_changes") or self._client.name == "Neovim":
            target = types.OptionalVersionedTextDocumentIdentifier(document.uri, document.version)
            return types.WorkspaceEdit(document_changes=[types.TextDocumentEdit(target, edits)])
        return types.WorkspaceEdit(changes={document.uri: edits})


def _real(path: Path | None) -> Path | None:
    return path and Path(os.path.realpath(path))
