"""Serves LSP on a pair of file descriptors until `exit`, the end of input or a signal."""

import json
import logging
from collections.abc import Callable, Mapping
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer

from agent.base.errors import ConfigError
from agent.base.signals import on_stop_signals
from agent.config.tables.limits import Limits
from agent.host.host import Host
from talaria import __version__
from talaria.frontends.lsp.actions import CANCEL, Action
from talaria.frontends.lsp.client import Client
from talaria.frontends.lsp.handlers import Handlers
from talaria.frontends.lsp.transport import FrameTransport
from talaria.terminal.command_runner import DONE, FAILED

log = logging.getLogger(__name__)


async def serve(host: Host, input_fd: int, output_fd: int, defaults: Mapping[str, str]) -> int:
    """`defaults` holds options for the sessions."""
    try:
        limits = (await host.settings()).settings.limits
    except ConfigError:  # the first action reports it
        limits = Limits()
    logging.getLogger("pygls").setLevel(logging.WARNING)  # it would log every message whole
    transport = FrameTransport(input_fd, output_fd, limits.message_bytes)
    log.info("Talaria %s is serving LSP", __version__)
    with on_stop_signals(transport.end_input):
        code = await _Connection(host, transport, defaults).serve()
        await host.shut_down()
        await transport.finish()
    return code


class _Connection:
    def __init__(self, host: Host, transport: FrameTransport, defaults: Mapping[str, str]) -> None:
        self._transport = transport
        self._server = LanguageServer("talaria", __version__, types.TextDocumentSyncKind.Full)
        self._server.protocol.set_writer(transport)
        self._client = Client(self._server)
        self._handlers = Handlers(host, self._client, defaults)
        self._has_begun = self._has_ended = False
        _route(self._server, self._handlers)

    async def serve(self) -> int:
        try:
            while (frame := await self._transport.receive()) is not None:
                if (message := self._decode(frame)) is None:
                    continue
                if message.get("method") == types.EXIT:  # pygls would leave without closing the host
                    return DONE if self._has_ended else FAILED
                await self._dispatch(message)
            return DONE
        finally:
            await self._handlers.stop()

    def _decode(self, frame: bytes | int) -> dict[str, Any] | None:
        if isinstance(frame, int):
            self._handlers.documents.clear()  # it may have been a change to any of them
            self._client.tell(
                f"A message of {frame:,} bytes was dropped, since limits.message_bytes is "
                f"{self._transport.most_bytes:,}. Close the large file, and restart this language server.",
                types.MessageType.Error,
            )
            return None
        try:
            message = json.loads(frame)
        except (ValueError, RecursionError):
            self._refuse(None, types.ErrorCodes.ParseError, "The message is not JSON.")
            return None
        match message:
            case {"jsonrpc": "2.0", "id": int() | str()} | {"jsonrpc": "2.0", "method": str()}:
                return {"params": None, **message} if "method" in message else dict(message)
        self._refuse(None, types.ErrorCodes.InvalidRequest, "The message is not JSON-RPC 2.0.")
        return None

    async def _dispatch(self, message: dict[str, Any]) -> None:
        protocol, method = self._server.protocol, message.get("method")
        if self._has_ended:
            self._fail(message, types.ErrorCodes.InvalidRequest, "The server has shut down.")
        elif not self._has_begun and method != types.INITIALIZE:
            self._fail(message, types.ErrorCodes.ServerNotInitialized, "Send initialize first.")
        elif method == types.SHUTDOWN:
            self._has_ended = True
            await self._handlers.stop()
            self._send(id=message.get("id"), result=None)
        else:
            try:
                structured = protocol.structure_message(message)
            except JsonRpcException:
                self._fail(message, types.ErrorCodes.InvalidParams, f"{method or 'The answer'} is malformed.")
                return
            self._has_begun = True
            protocol.handle_message(structured)

    def _fail(self, message: dict[str, Any], code: types.ErrorCodes, text: str) -> None:
        """Whoever waits for `message` gets the error: the editor for a request, an action for an answer."""
        if "method" not in message:
            failure = {"jsonrpc": "2.0", "id": message["id"], "error": {"code": code.value, "message": text}}
            self._server.protocol.handle_message(self._server.protocol.structure_message(failure))
        elif "id" in message:
            self._refuse(message["id"], code, text)

    def _refuse(self, request_id: object, code: types.ErrorCodes, text: str) -> None:
        self._send(id=request_id, error={"code": code.value, "message": text})

    def _send(self, **fields: object) -> None:
        body = json.dumps({"jsonrpc": "2.0", **fields}).encode()
        self._transport.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))


def _route(server: LanguageServer, handlers: Handlers) -> None:
    """pygls sets attributes on what it is given, which a bound method does not take."""

    def feature(method: str, handler: Callable[[Any], object], options: object = None) -> None:
        server.feature(method, options)(lambda params: handler(params))

    def command(action: Action) -> None:
        server.command(action.value)(lambda *arguments: handlers.start(action, arguments))

    kinds = [types.CodeActionKind.QuickFix, types.CodeActionKind.Refactor]
    feature(types.INITIALIZE, handlers.initialize)
    feature(types.TEXT_DOCUMENT_DID_OPEN, handlers.opened)
    feature(types.TEXT_DOCUMENT_DID_CHANGE, handlers.changed)
    feature(types.TEXT_DOCUMENT_DID_CLOSE, handlers.closed)
    feature(types.TEXT_DOCUMENT_CODE_ACTION, handlers.code_actions, types.CodeActionOptions(kinds))
    feature(types.WINDOW_WORK_DONE_PROGRESS_CANCEL, handlers.progress_cancelled)
    for action in Action:
        command(action)
    server.command(CANCEL)(lambda *tokens: handlers.cancel(tokens))
