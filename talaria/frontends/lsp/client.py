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

_REQUEST_TIMEOUT_S = 30
_MAX_ERROR_CHARS = 300


class EditorRequestError(Exception):
    """The editor answered a request with an error, or not in time."""


class LspClient:
    def __init__(self, server: LanguageServer) -> None:
        self._server = server
        self.name = "the editor"
        # Only one question is shown at a time. In Helix and Sublime Text a second would replace the first.
        self.question_lock = asyncio.Lock()

    @property
    def encoding(self) -> str:
        """The encoding in whose units the editor counts columns."""
        return self._server.workspace.position_encoding or types.PositionEncodingKind.Utf16

    @property
    def folder_uris(self) -> list[str]:
        workspace = self._server.workspace
        return [folder.uri for folder in workspace.folders.values()] or [workspace.root_uri or ""]

    def supports(self, capability: str) -> bool:
        """Whether the editor declared a capability, given as a path such as "workspace.apply_edit"."""
        found: object = self._server.client_capabilities
        for name in capability.split("."):
            found = getattr(found, name, None)
        return bool(found)

    def notify(self, method: str, params: object) -> None:
        self._server.protocol.notify(method, params)

    async def request(self, method: str, params: object, *, waits_for_user: bool = False) -> Any:
        """Send a request, and return its result. Raises EditorRequestError.

        There is no time limit if `waits_for_user` is true.
        """
        request_id = uuid.uuid4().hex
        try:
            async with asyncio.timeout(None if waits_for_user else _REQUEST_TIMEOUT_S):
                return await self._server.protocol.send_request_async(method, params, request_id)
        except JsonRpcException as error:
            raise EditorRequestError(str(error.message)[:_MAX_ERROR_CHARS]) from error
        except TimeoutError:
            raise EditorRequestError(f"no answer within {_REQUEST_TIMEOUT_S} s") from None
        except asyncio.CancelledError:
            self.notify(types.CANCEL_REQUEST, types.CancelParams(request_id))
            raise

    def show_message(self, text: str, kind: types.MessageType = types.MessageType.Info) -> None:
        self.notify(types.WINDOW_SHOW_MESSAGE, types.ShowMessageParams(kind, visible(f"Talaria: {text}")))

    def log_message(self, text: str) -> None:
        """Add to the editor's log for this server."""
        self.notify(types.WINDOW_LOG_MESSAGE, types.LogMessageParams(types.MessageType.Info, visible(text)))

    async def show_file(self, path: Path) -> bool:
        """Ask the editor to open a file and focus it. Returns whether it did."""
        if not self.supports("window.show_document.support"):
            return False
        params = types.ShowDocumentParams(path.as_uri(), take_focus=True)
        try:
            result = await self.request(types.WINDOW_SHOW_DOCUMENT, params)
        except EditorRequestError as error:
            log.info("The editor did not show %s: %s", path, error)
            return False
        return bool(result and result.success)
