"""JSON-RPC with one language server, by way of pygls. This module is slow to import."""

import asyncio
import logging
import threading
from collections.abc import Callable
from typing import Any

from lsprotocol import types
from pygls.client import JsonRPCClient
from pygls.exceptions import JsonRpcException
from pygls.io_ import run_async
from pygls.protocol import JsonRPCNotification, JsonRPCProtocol, JsonRPCRequestMessage, JsonRPCResponseMessage

from tools.language.messages import DeclinedRequestError
from tools.workspace.interface import Input

log = logging.getLogger(__name__)

_RETRYABLE_CODES = (types.LSPErrorCodes.ContentModified, types.LSPErrorCodes.ServerCancelled)
_RETRY_WAIT_S = 0.1
_MAX_ERROR_CHARS = 500

# It is given the method and parameters of a server's message, and returns the answer if that is a request.
MessageHandler = Callable[[str, Any], Any]


class _PlainJsonProtocol(JsonRPCProtocol):
    """Leaves the contents of messages as plain JSON, and sends them all to one handler.

    lsprotocol's types refuse what some servers send, such as ruff's capabilities. pygls then drops the
    message, and the request waits for ever.
    """

    on_message: MessageHandler

    def structure_message(self, data: dict[str, Any]) -> Any:
        if "jsonrpc" not in data:  # pygls calls this for every JSON object, the nested ones included.
            return data
        if "method" in data and "id" in data:
            return JsonRPCRequestMessage(data["id"], data["method"], self.VERSION, data.get("params"))
        if "method" in data:
            return JsonRPCNotification(data["method"], self.VERSION, data.get("params"))
        if error := data.get("error"):
            details = types.ResponseError(code=error.get("code", 0), message=str(error.get("message")))
            return types.ResponseErrorMessage(id=data.get("id"), error=details)
        return JsonRPCResponseMessage(data["id"], self.VERSION, data.get("result"))

    def _get_handler(self, feature_name: str) -> Callable[[Any], Any]:
        """Override a private method, since pygls has no public way to handle every method.

        For that reason pyproject.toml bounds the version of pygls.
        """
        return lambda parameters: self.on_message(feature_name, parameters or {})


class _StdinWriter:
    """Lets pygls write to the queue that feeds a process's standard input."""

    def __init__(self, stdin: Input) -> None:
        self._stdin = stdin

    def write(self, data: bytes) -> None:
        self._stdin.put_nowait(data)

    def close(self) -> None:
        self._stdin.put_nowait(None)


class LspConnection:
    """A connection over a server's standard streams. Creating one blocks for a while."""

    def __init__(self, on_message: MessageHandler, stdout: asyncio.StreamReader, stdin: Input) -> None:
        # At lower levels, pygls logs the text of every file that is sent.
        logging.getLogger("pygls").setLevel(logging.WARNING)

        protocol = JsonRPCClient(_PlainJsonProtocol).protocol
        assert isinstance(protocol, _PlainJsonProtocol)
        protocol.on_message = on_message
        protocol.set_writer(_StdinWriter(stdin))
        self._protocol = protocol
        self._stdout = stdout

    async def listen(self) -> None:
        """Handle the server's messages until its output ends or cannot be read."""
        try:
            await run_async(threading.Event(), self._stdout, self._protocol, log)
        except (ValueError, EOFError) as error:
            log.warning("A language server's output cannot be read: %s", error)

    def notify(self, method: str, parameters: Any) -> None:
        self._protocol.notify(method, parameters)

    async def request(self, method: str, parameters: Any) -> Any:
        """Send a request, and send it again whenever the server says to. The caller must limit the time."""
        while True:
            try:
                return await self._protocol.send_request_async(method, parameters)
            except JsonRpcException as error:
                if error.code not in _RETRYABLE_CODES:
                    message = error.message[:_MAX_ERROR_CHARS]
                    raise DeclinedRequestError(f"The language server says: {message}") from error
            await asyncio.sleep(_RETRY_WAIT_S)


def symbol_kind_name(number: int) -> str:
    """Return the name, such as "function", for one of the protocol's numbered kinds of symbol."""
    return next((kind.name.lower() for kind in types.SymbolKind if kind.value == number), "symbol")
