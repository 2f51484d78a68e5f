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
from talaria.frontends.lsp.actions import CANCEL_COMMAND, ActionKind
from talaria.frontends.lsp.client import LspClient
from talaria.frontends.lsp.handlers import LspHandlers
from talaria.frontends.lsp.transport import LspTransport, OversizedFrame
from talaria.terminal.command_runner import DONE, FAILED

log = logging.getLogger(__name__)


async def serve(host: Host, input_fd: int, output_fd: int, default_options: Mapping[str, str]) -> int:
    """Serve one editor, and return the exit code. `default_options` holds the options for new sessions."""
    try:
        limits = (await host.settings()).settings.limits
    except ConfigError:  # The first action will report the error.
        limits = Limits()
    logging.getLogger("pygls").setLevel(logging.WARNING)  # Otherwise it logs every message in full.
    transport = LspTransport(input_fd, output_fd, limits.message_bytes)
    log.info("Talaria %s is serving LSP", __version__)
    with on_stop_signals(transport.end_input):
        code = await _LspConnection(host, transport, default_options).serve()
        await host.shut_down()
        await transport.finish()
    return code


class _LspConnection:
    """Checks each message against JSON-RPC and LSP's life cycle, and has pygls route those that pass."""

    def __init__(self, host: Host, transport: LspTransport, default_options: Mapping[str, str]) -> None:
        self._transport = transport
        self._server = LanguageServer("talaria", __version__, types.TextDocumentSyncKind.Full)
        self._server.protocol.set_writer(transport)
        self._client = LspClient(self._server)
        self._handlers = LspHandlers(host, self._client, default_options)
        self._is_initialized = False
        self._is_shut_down = False
        _register_handlers(self._server, self._handlers)

    async def serve(self) -> int:
        """Handle messages until `exit` or the end of input, and return the exit code."""
        try:
            while (frame := await self._transport.receive()) is not None:
                message = self._decode(frame)
                if message is None:
                    continue
                if message.get("method") == types.EXIT:  # pygls would exit without closing the host.
                    return DONE if self._is_shut_down else FAILED
                await self._dispatch(message)
            return DONE
        finally:
            await self._handlers.stop()

    def _decode(self, frame: bytes | OversizedFrame) -> dict[str, Any] | None:
        """Parse a frame as a JSON-RPC message. If it is none, tell the editor and return None."""
        if isinstance(frame, OversizedFrame):
            self._handlers.documents.clear()  # The lost message may have changed any of them.
            self._client.show_message(
                f"A message of {frame.size:,} bytes was dropped, since limits.message_bytes is "
                f"{self._transport.max_bytes:,}. Close the large file, and restart this language server.",
                types.MessageType.Error,
            )
            return None

        try:
            message = json.loads(frame)
        except (ValueError, RecursionError):
            self._send_error(None, types.ErrorCodes.ParseError, "The message is not JSON.")
            return None

        match message:
            case {"jsonrpc": "2.0", "id": int() | str()} | {"jsonrpc": "2.0", "method": str()}:
                if "method" in message:
                    return {"params": None, **message}  # A request or a notification may leave them out.
                return dict(message)
        self._send_error(None, types.ErrorCodes.InvalidRequest, "The message is not JSON-RPC 2.0.")
        return None

    async def _dispatch(self, message: dict[str, Any]) -> None:
        """Pass a message to pygls, unless it is malformed, before `initialize` or after `shutdown`."""
        protocol = self._server.protocol
        method = message.get("method")
        if self._is_shut_down:
            self._reject_message(message, types.ErrorCodes.InvalidRequest, "The server has shut down.")
        elif not self._is_initialized and method != types.INITIALIZE:
            self._reject_message(message, types.ErrorCodes.ServerNotInitialized, "Send initialize first.")
        elif method == types.SHUTDOWN:
            self._is_shut_down = True
            await self._handlers.stop()
            self._send_message(id=message.get("id"), result=None)
        else:
            try:
                structured = protocol.structure_message(message)
            except JsonRpcException:
                self._reject_message(
                    message, types.ErrorCodes.InvalidParams, f"{method or 'The answer'} is malformed."
                )
                return
            self._is_initialized = True
            protocol.handle_message(structured)

    def _reject_message(self, message: dict[str, Any], code: types.ErrorCodes, text: str) -> None:
        """Give an error to whoever waits on `message`: the editor for a request, an action for a response."""
        if "method" not in message:
            failure = {"jsonrpc": "2.0", "id": message["id"], "error": {"code": code.value, "message": text}}
            self._server.protocol.handle_message(self._server.protocol.structure_message(failure))
        elif "id" in message:
            self._send_error(message["id"], code, text)

    def _send_error(self, request_id: object, code: types.ErrorCodes, text: str) -> None:
        self._send_message(id=request_id, error={"code": code.value, "message": text})

    def _send_message(self, **fields: object) -> None:
        """Write a JSON-RPC message with these fields directly, without pygls."""
        body = json.dumps({"jsonrpc": "2.0", **fields}).encode()
        self._transport.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))


def _register_handlers(server: LanguageServer, handlers: LspHandlers) -> None:
    """Register the handlers with pygls.

    Each is wrapped in a lambda, because pygls sets attributes on it, which a bound method does not allow.
    """

    def add_feature(method: str, handler: Callable[[Any], object], options: object = None) -> None:
        server.feature(method, options)(lambda params: handler(params))

    def add_command(action: ActionKind) -> None:
        server.command(action.value)(lambda *arguments: handlers.start_action(action, arguments))

    kinds = [types.CodeActionKind.QuickFix, types.CodeActionKind.Refactor]
    add_feature(types.INITIALIZE, handlers.initialize)
    add_feature(types.TEXT_DOCUMENT_DID_OPEN, handlers.did_open)
    add_feature(types.TEXT_DOCUMENT_DID_CHANGE, handlers.did_change)
    add_feature(types.TEXT_DOCUMENT_DID_CLOSE, handlers.did_close)
    add_feature(types.TEXT_DOCUMENT_CODE_ACTION, handlers.code_actions, types.CodeActionOptions(kinds))
    add_feature(types.WINDOW_WORK_DONE_PROGRESS_CANCEL, handlers.progress_cancelled)
    for action in ActionKind:
        add_command(action)
    server.command(CANCEL_COMMAND)(lambda *tokens: handlers.cancel(tokens))
