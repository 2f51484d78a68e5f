"""`talaria acp --attach`: carries lines between an editor and `talaria serve`.

It speaks the little of WebSocket (RFC 6455) that it needs, since a library takes longer to import than Python
takes to start.
"""

import json
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedReader

from acp_server.resident.address import ACP_PATH, PROOF_HEADER, ResidentAddress, pack_environ, read_address

_MARK = "TALARIA_COMMAND"  # as in tools/process/marks.py
_BINARY, _CLOSE, _PING, _PONG = 0x2, 0x8, 0x9, 0xA
_LAST = 0x80  # of a message's frames. On a frame's length, it says that a mask follows
_EDGE_BYTES = 1024
_NOT_SERVED = "`talaria serve` is not running for {}. Start it, or leave out --attach."


class _NoHostError(Exception):
    pass


class _Socket:
    def __init__(self, address: ResidentAddress) -> None:
        self._connection = address.connect()
        self._reader = self._connection.makefile("rb")
        self._sending = threading.Lock()
        self._connection.sendall(
            f"GET {ACP_PATH} HTTP/1.1\r\nHost: {address.authority}\r\nAuthorization: Bearer {address.key}\r\n"
            "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
            f"Sec-WebSocket-Key: {os.urandom(11).hex()[:21]}A==\r\n\r\n".encode()
        )
        head = list(iter(lambda: self._reader.readline(1024).strip().lower(), b""))
        if f"{PROOF_HEADER}: {address.proof}".encode() not in head:
            raise ConnectionError("Something else has its port.")
        self._connection.settimeout(None)

    def send(self, data: bytes, kind: int = _BINARY) -> None:
        """The mask is zero: it guards proxies against browsers, and there is neither here."""
        size = len(data)
        code, width = (size, 0) if size < 126 else (126, 2) if size < 2**16 else (127, 8)
        head = bytes([_LAST | kind, _LAST | code]) + (size.to_bytes(width) if width else b"") + bytes(4)
        with self._sending:
            self._connection.sendall(head + data)

    def messages(self) -> Iterator[bytes]:
        """Until the other end has gone."""
        message = b""
        with suppress(OSError, EOFError):
            while (head := self._take(2))[0] & 0xF != _CLOSE:
                width = {126: 2, 127: 8}.get(head[1])
                data = self._take(int.from_bytes(self._take(width)) if width else head[1])
                if head[0] & 0xF == _PING:  # aside, since `send` may be waiting for the host to read
                    threading.Thread(target=self._answer_ping, args=(data,), daemon=True).start()
                elif head[0] & 0xF != _PONG:
                    message += data
                    if head[0] & _LAST:
                        yield message
                        message = b""

    def _answer_ping(self, data: bytes) -> None:
        with suppress(OSError):
            self.send(data, _PONG)

    def _take(self, size: int) -> bytes:
        if len(data := self._reader.read(size)) < size:
            raise EOFError
        return data


def relay(protocol: tuple[int, int], defaults: dict[str, str]) -> None:
    """Ends the process. `protocol` holds the descriptors to read and write."""
    source, sink = open(protocol[0], "rb"), open(protocol[1], "wb")  # noqa: SIM115
    has_ended = threading.Event()
    try:
        socket, messages, most_bytes = _attach(defaults)
    except _NoHostError as error:
        _complain(str(error))
        with suppress(OSError, ValueError, LookupError, TypeError):  # an editor shows this, and not stderr
            if not source.isatty():
                refusal = {"code": -32603, "message": str(error)}
                sink.write(_message(id=json.loads(source.readline())["id"], error=refusal) + b"\n")
                sink.flush()
        os._exit(1)
    threading.Thread(target=_send_all, args=(source, socket, most_bytes, has_ended), daemon=True).start()
    try:
        for message in messages:
            sink.write(message + b"\n")
            sink.flush()
    except (OSError, KeyboardInterrupt):  # the editor has gone
        os._exit(0)
    if not has_ended.is_set():
        _complain("The connection to `talaria serve` was lost. Its sessions are stored.")
    os._exit(0 if has_ended.is_set() else 1)  # since a thread may still be reading


def _attach(defaults: dict[str, str]) -> tuple[_Socket, Iterator[bytes], int]:
    if os.environ.get(_MARK):
        raise _NoHostError("Only the user attaches, and this command was started by the agent.")
    file = _address_file()
    lent = pack_environ(os.environ)
    try:
        if (address := read_address(file)) is None:
            raise ConnectionError
        socket = _Socket(address)
        socket.send(_message(id=0, method="_talaria/attach", params={"environ": lent, "defaults": defaults}))
        reply = json.loads(next(messages := socket.messages()))
    except (OSError, StopIteration) as error:
        raise _NoHostError(_NOT_SERVED.format(os.path.dirname(file))) from error
    if "error" in reply:
        raise _NoHostError(reply["error"]["message"])
    return socket, messages, address.message_bytes


def _address_file() -> str:
    """`Home.resident`. The usual cases are spelt out, since to import that would double the start."""
    if not os.environ.get("TALARIA_PROFILE"):
        if given := os.environ.get("TALARIA_HOME"):
            return os.path.join(os.path.realpath(os.path.expanduser(given)), "resident.json")
        if sys.platform == "linux" and "XDG_DATA_HOME" not in os.environ:
            return os.path.realpath(os.path.expanduser("~/.local/share/talaria/resident.json"))
    from agent.base.errors import BadRequestError
    from agent.config.home import Home

    try:
        return str(Home.find(os.environ).resident)
    except BadRequestError as error:
        raise _NoHostError(error) from error


def _send_all(source: BufferedReader, socket: _Socket, most_bytes: int, has_ended: threading.Event) -> None:
    with suppress(OSError):
        while line := source.readline(most_bytes + 2):
            tail = last = b""
            while not (last or line).endswith(b"\n") and (last := source.readline(2**20)):
                tail = (tail + last)[-_EDGE_BYTES:]  # the host refuses it, under the id at either end
            try:
                if line.strip():
                    socket.send((line + tail).rstrip(b"\r\n"))
            except OSError:  # it is the host that has gone, and not the editor
                return
    has_ended.set()
    with suppress(OSError):
        socket.send(_message(method="_talaria/detach"))


def _message(**fields: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **fields}).encode()


def _complain(message: str) -> None:
    with suppress(OSError):
        print(f"talaria: {message}", file=sys.stderr, flush=True)
