"""`talaria acp --attach`: relays lines between an editor and the WebSocket of `talaria serve`.

An editor waits for this to start, so it imports as little as it can.
"""

import json
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedReader, BufferedWriter
from typing import NoReturn

from websockets.client import ClientProtocol
from websockets.exceptions import InvalidState
from websockets.frames import DATA_OPCODES, Frame, Opcode
from websockets.http11 import Response
from websockets.protocol import Event, State
from websockets.uri import parse_uri

from acp_server.resident.address import PROOF_HEADER, ResidentAddress, pack_environ, read_address

_MARK = "TALARIA_COMMAND"  # The agent's commands have this variable. See tools/process/marks.py.
_INTERNAL_ERROR = -32603
_READ_BYTES = 256 * 1024
_KEPT_TAIL_BYTES = 1024
_NOT_SERVED = "`talaria serve` is not running for {}. Start it, or leave out --attach."


class _CannotAttachError(Exception):
    pass


class _ResidentSocket:
    """A WebSocket on which one thread can send while another receives.

    It uses the sans-I/O layer of `websockets`. That library's threaded client takes longer to import, and
    stops receiving while a send is blocked.
    """

    def __init__(self, address: ResidentAddress) -> None:
        """Connect, or raise OSError."""
        self._socket = address.connect()
        self._protocol = ClientProtocol(parse_uri(address.websocket_url), max_size=None)
        self._protocol_lock = threading.Lock()  # It is never held while waiting for the socket.
        self._send_lock = threading.Lock()
        self._shake_hands(address)
        self._socket.settimeout(None)

    def send(self, message: bytes) -> None:
        """Raises OSError if the server has gone."""
        try:
            with self._protocol_lock:
                self._protocol.send_binary(message)
        except InvalidState as error:
            raise ConnectionError(str(error)) from error
        self._flush()

    def messages(self) -> Iterator[bytes]:
        """Yield each message, until the server has gone."""
        fragments = []
        with suppress(OSError):
            while self._protocol.state is State.OPEN:
                for frame in self._receive():
                    assert isinstance(frame, Frame)
                    if frame.opcode is Opcode.PING:
                        # The pong is sent aside, because `send` may be waiting for the server to read.
                        threading.Thread(target=self._send_pong, daemon=True).start()
                    elif frame.opcode in DATA_OPCODES:
                        fragments.append(frame.data)
                        if frame.fin:
                            yield b"".join(fragments)
                            fragments = []

    def _shake_hands(self, address: ResidentAddress) -> None:
        request = self._protocol.connect()
        request.headers["Authorization"] = f"Bearer {address.key}"
        self._protocol.send_request(request)
        self._flush()

        events: list[Event] = []
        while not events and self._protocol.handshake_exc is None:
            events = self._receive()
        match events:
            case [Response(headers=headers), *_] if self._protocol.handshake_exc is None:
                if headers.get_all(PROOF_HEADER) == [address.proof]:
                    return
        raise ConnectionError("Another program has taken the port of `talaria serve`.")

    def _receive(self) -> list[Event]:
        """Wait for more bytes, and return the frames or the handshake response that they complete."""
        data = self._socket.recv(_READ_BYTES)
        if not data:
            raise ConnectionError("The server has closed the connection.")
        with self._protocol_lock:
            self._protocol.receive_data(data)
            return self._protocol.events_received()

    def _flush(self) -> None:
        """Write all that the protocol has queued."""
        with self._send_lock:
            with self._protocol_lock:
                chunks = self._protocol.data_to_send()
            for chunk in chunks:
                self._socket.sendall(chunk)

    def _send_pong(self) -> None:
        """Write the pong that the protocol queued by itself when it read a ping."""
        with suppress(OSError):
            self._flush()


def relay(protocol: tuple[int, int], defaults: dict[str, str]) -> NoReturn:
    """Relay until the editor or the server has gone, and then end the process.

    `protocol` holds the descriptors to read from and write to. `defaults` holds options for new sessions.
    """
    from_editor = open(protocol[0], "rb")  # noqa: SIM115
    to_editor = open(protocol[1], "wb")  # noqa: SIM115
    try:
        socket, messages, max_bytes = _attach(defaults)
    except _CannotAttachError as error:
        _print_error(str(error))
        _refuse_first_request(from_editor, to_editor, str(error))
        os._exit(1)

    input_ended = threading.Event()
    arguments = (from_editor, socket, max_bytes, input_ended)
    threading.Thread(target=_forward_input, args=arguments, daemon=True).start()

    # `os._exit` is used because the other thread may still be blocked in a read.
    try:
        for message in messages:
            _write_line(to_editor, message)
    except (OSError, KeyboardInterrupt):  # The editor has gone.
        os._exit(0)
    if input_ended.is_set():
        os._exit(0)
    _print_error("The connection to `talaria serve` was lost. Its sessions are stored.")
    os._exit(1)


def _attach(defaults: dict[str, str]) -> tuple[_ResidentSocket, Iterator[bytes], int]:
    """Connect, and send the server this environment and `defaults`.

    Returns the socket, the messages still to come on it, and the size of the longest that the server takes.
    """
    if os.environ.get(_MARK):
        raise _CannotAttachError("Only the user attaches, and this command was started by the agent.")
    file = _address_file()
    not_served = _CannotAttachError(_NOT_SERVED.format(os.path.dirname(file)))
    address = read_address(file)
    if address is None:
        raise not_served

    params = {"environ": pack_environ(os.environ), "defaults": defaults}
    try:
        socket = _ResidentSocket(address)
        socket.send(_encode_message(id=0, method="_talaria/attach", params=params))
        messages = socket.messages()
        response = json.loads(next(messages))
    except (OSError, StopIteration) as error:
        raise not_served from error

    if "error" in response:
        raise _CannotAttachError(response["error"]["message"])
    return socket, messages, address.message_bytes


def _address_file() -> str:
    """The path that `Home.resident` gives. The usual cases are spelt out, as `Home` is slow to import."""
    if not os.environ.get("TALARIA_PROFILE"):
        if home := os.environ.get("TALARIA_HOME"):
            return os.path.join(os.path.realpath(os.path.expanduser(home)), "resident.json")
        if sys.platform == "linux" and "XDG_DATA_HOME" not in os.environ:
            return os.path.realpath(os.path.expanduser("~/.local/share/talaria/resident.json"))

    from agent.base.errors import BadRequestError
    from agent.config.home import Home

    try:
        return str(Home.find(os.environ).resident)
    except BadRequestError as error:
        raise _CannotAttachError(error) from error


def _refuse_first_request(from_editor: BufferedReader, to_editor: BufferedWriter, reason: str) -> None:
    """Answer the editor's first request with an error, because editors show that and not standard error."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        if not from_editor.isatty():
            request_id = json.loads(from_editor.readline())["id"]
            error = {"code": _INTERNAL_ERROR, "message": reason}
            _write_line(to_editor, _encode_message(id=request_id, error=error))


def _forward_input(
    from_editor: BufferedReader, socket: _ResidentSocket, max_bytes: int, input_ended: threading.Event
) -> None:
    """Send each of the editor's lines to the server. At their end, set `input_ended` and detach."""
    with suppress(OSError):
        while line := _read_line(from_editor, max_bytes):
            try:
                if line.strip():
                    socket.send(line.rstrip(b"\r\n"))
            except OSError:  # It is the server that has gone, and not the editor.
                return

    input_ended.set()
    with suppress(OSError):
        socket.send(_encode_message(method="_talaria/detach"))


def _read_line(source: BufferedReader, max_bytes: int) -> bytes:
    """The next line, or b"" at the end. One over `max_bytes` loses its middle, but is still too long.

    The server refuses such a line under the id that it finds at either end.
    """
    head = source.readline(max_bytes + len(b"\r\n"))
    tail = b""
    piece = head
    while piece and not piece.endswith(b"\n"):
        piece = source.readline(_READ_BYTES)
        tail = (tail + piece)[-_KEPT_TAIL_BYTES:]
    return head + tail


def _write_line(to_editor: BufferedWriter, message: bytes) -> None:
    to_editor.write(message + b"\n")
    to_editor.flush()


def _encode_message(**fields: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **fields}).encode()


def _print_error(message: str) -> None:
    with suppress(OSError):
        print(f"talaria: {message}", file=sys.stderr, flush=True)
