"""The editor at the other end: what it can do, and how to reach it."""

import asyncio
import logging
import uuid
from pathlib import Path
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer

from agent.transcript.visible_text import visible

log = logging.getLogger(__name__)

_PATIENCE_S = 30


class NoAnswerError(Exception):
    """The editor answered a request with an error, or not in time."""


class Client:
    def __init__(self, server: LanguageServer) -> None:
        self._server = server
        self.name = "the editor"
        self.asking = asyncio.Lock()  # in Helix and Sublime Text a second question replaces the first

    @property
    def encoding(self) -> str:
        return self._server.workspace.position_encoding or types.PositionEncodingKind.Utf16

    @property
    def folder_uris(self) -> list[str]:
        workspace = self._server.workspace
        return [folder.uri for folder in workspace.folders.values()] or [workspace.root_uri or ""]

    def can(self, capability: str) -> bool:
        """`capability` is a dotted path in the editor's capabilities."""
        found: object = self._server.client_capabilities
        for name in capability.split("."):
            found = getattr(found, name, None)
        return bool(found)

    def notify(self, method: str, params: object) -> None:
        self._server.protocol.notify(method, params)

    async def request(self, method: str, params: object, *, waits_for_user: bool = False) -> Any:
        """Raises NoAnswerError."""
        request_id = uuid.uuid4().hex
        try:
            async with asyncio.timeout(None if waits_for_user else _PATIENCE_S):
                return await self._server.protocol.send_request_async(method, params, request_id)
        except JsonRpcException as error:
            raise NoAnswerError(str(error.message)[:300]) from error
        except TimeoutError:
            raise NoAnswerError(f"no answer within {_PATIENCE_S} s") from None
        except asyncio.CancelledError:
            self.notify(types.CANCEL_REQUEST, types.CancelParams(request_id))
            raise

    def tell(self, text: str, kind: types.MessageType = types.MessageType.Info) -> None:
        self.notify(types.WINDOW_SHOW_MESSAGE, types.ShowMessageParams(kind, visible(f"Talaria: {text}")))

    def record(self, text: str) -> None:
        """Add to the editor's log for this server."""
        self.notify(types.WINDOW_LOG_MESSAGE, types.LogMessageParams(types.MessageType.Info, visible(text)))

    async def open(self, path: Path) -> bool:
        """Whether the editor now shows the file."""
        if not self.can("window.show_document.support"):
            return False
        params = types.ShowDocumentParams(path.as_uri(), take_focus=True)
        try:
            result = await self.request(types.WINDOW_SHOW_DOCUMENT, params)
        except NoAnswerError as error:
            log.info("The editor did not show %s: %s", path, error)
            return False
        return bool(result and result.success)
