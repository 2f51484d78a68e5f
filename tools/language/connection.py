"""JSON-RPC with one server, by way of pygls. This is slow to import."""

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

_WORTH_A_RETRY = (types.LSPErrorCodes.ContentModified, types.LSPErrorCodes.ServerCancelled)
_RETRY_WAIT_S = 0.1

Listener = Callable[[str, Any], Any]  # given a method and its parameters, it returns any answer


class _PlainProtocol(JsonRPCProtocol):
    """Leaves the contents as JSON.

    lsprotocol's types refuse what some servers send, such as ruff's capabilities. pygls then drops the
    message, and the request waits for ever.
    """

    listener: Listener

    def structure_message(self, data: dict[str, Any]) -> Any:
        if "jsonrpc" not in data:
            return data
        if "method" in data and "id" in data:
            return JsonRPCRequestMessage(data["id"], data["method"], self.VERSION, data.get("params"))
        if "method" in data:
            return JsonRPCNotification(data["method"], self.VERSION, data.get("params"))
        if error := data.get("error"):
            fault = types.ResponseError(code=error.get("code", 0), message=str(error.get("message")))
            return types.ResponseErrorMessage(id=data.get("id"), error=fault)
        return JsonRPCResponseMessage(data["id"], self.VERSION, data.get("result"))

    def _get_handler(self, feature_name: str) -> Callable[[Any], Any]:
        return lambda parameters: self.listener(feature_name, parameters or {})


class _Writer:
    def __init__(self, feed: Input) -> None:
        self._feed = feed

    def write(self, data: bytes) -> None:
        self._feed.put_nowait(data)

    def close(self) -> None:
        self._feed.put_nowait(None)


class Connection:
    def __init__(self, listener: Listener, output: asyncio.StreamReader, feed: Input) -> None:
        """Making one blocks for a while."""
        logging.getLogger("pygls").setLevel(logging.WARNING)  # or the log holds every file that is sent
        protocol = JsonRPCClient(_PlainProtocol).protocol
        assert isinstance(protocol, _PlainProtocol)
        protocol.listener = listener
        protocol.set_writer(_Writer(feed))
        self._protocol, self._output = protocol, output

    async def listen(self) -> None:
        try:
            await run_async(threading.Event(), self._output, self._protocol, log)
        except (ValueError, EOFError) as error:
            log.warning("A language server's output cannot be read: %s", error)

    def notify(self, method: str, parameters: Any) -> None:
        self._protocol.notify(method, parameters)

    async def request(self, method: str, parameters: Any) -> Any:
        """It has no time limit of its own."""
        while True:
            try:
                return await self._protocol.send_request_async(method, parameters)
            except JsonRpcException as error:
                if error.code not in _WORTH_A_RETRY:
                    raise DeclinedRequestError(f"The language server says: {error.message[:500]}") from error
            await asyncio.sleep(_RETRY_WAIT_S)


def kind_of_symbol(number: int) -> str:
    return next((kind.name.lower() for kind in types.SymbolKind if kind.value == number), "symbol")
