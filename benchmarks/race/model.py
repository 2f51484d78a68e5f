"""The scripted Chat Completions server. It searches requests as bytes, and never parses one on the clock."""

import asyncio
import json
import re
from collections import deque
from dataclasses import dataclass
from time import perf_counter
from typing import cast

HEAD = {"id": "chatcmpl-race", "created": 1, "model": "mock"}
USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
ASIDE = "Nothing to add."


def _framed(data: str) -> bytes:
    line = f"data: {data}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(line), line)


def _event(**fields: object) -> bytes:
    return _framed(json.dumps({**HEAD, "object": "chat.completion.chunk", **fields}, separators=(",", ":")))


def delta(**fields: object) -> bytes:
    return _event(choices=[{"index": 0, "delta": fields, "finish_reason": None}])


def opening() -> bytes:
    return STREAM + delta(role="assistant", content="")


def ending(reason: str = "stop") -> bytes:
    last = _event(choices=[{"index": 0, "delta": {}, "finish_reason": reason}])
    return last + _event(choices=[], usage=USAGE) + _framed("[DONE]") + b"0\r\n\r\n"


def says(text: str) -> bytes:
    return opening() + b"".join(delta(content=word) for word in re.findall(r"\S+\s*", text)) + ending()


def calls(call_id: str, tool: str, arguments: object) -> bytes:
    function = {"name": tool, "arguments": json.dumps(arguments)}
    call = {"index": 0, "id": call_id, "type": "function", "function": function}
    return opening() + delta(tool_calls=[call]) + ending("tool_calls")


def _whole(status: str, body: object) -> bytes:
    data = json.dumps(body)
    head = f"HTTP/1.1 {status}\r\nContent-Type: application/json\r\nContent-Length: {len(data)}"
    return f"{head}\r\n\r\n{data}".encode()


@dataclass(frozen=True)
class Request:
    arrived: float  # its last byte
    body: bytes
    connection: asyncio.Transport


class Model:
    def __init__(self) -> None:
        self.side_requests = 0  # for a completion that the script did not expect, such as a title
        self.lookups = 0  # anything else, such as the list of models
        self._script: deque[tuple[bytes, bytes, asyncio.Future[Request]]] = deque()
        self._tool = b""

    async def serve(self) -> asyncio.Server:
        return await asyncio.get_running_loop().create_server(lambda: _Connection(self), "127.0.0.1", 0)

    def play(self, tool: str, steps: list[tuple[str, bytes]]) -> list[asyncio.Future[Request]]:
        """Each step is a (mark, reply), for the next request that holds the mark and offers `tool`."""
        loop, self._tool = asyncio.get_running_loop(), f'"{tool}"'.encode()
        self._script = deque((mark.encode(), reply, loop.create_future()) for mark, reply in steps)
        return [future for _, _, future in self._script]

    def take(self, method: bytes, path: bytes, request: Request) -> None:
        if method != b"POST" or not path.endswith(b"/chat/completions"):
            self.lookups += 1
            listing = {"object": "list", "data": [{"id": "mock", "object": "model"}]}
            found = path == b"/v1/models"
            request.connection.write(_whole("200 OK", listing) if found else _whole("404 Not Found", {}))
            return
        body = request.body
        if self._script and body.rfind(self._script[0][0]) >= 0 and self._tool in body and b'"tools"' in body:
            _, reply, future = self._script.popleft()
            request.connection.write(reply)
            future.set_result(request)
            return
        self.side_requests += 1
        if re.search(rb'"stream":\s*true', body):
            request.connection.write(says(ASIDE))
        else:
            choice = {"index": 0, "message": {"role": "assistant", "content": ASIDE}, "finish_reason": "stop"}
            completion = {**HEAD, "object": "chat.completion", "choices": [choice], "usage": USAGE}
            request.connection.write(_whole("200 OK", completion))


class _Connection(asyncio.Protocol):
    """asyncio turns Nagle's algorithm off."""

    def __init__(self, model: Model) -> None:
        self._model, self._buffer = model, bytearray()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        now = perf_counter()
        self._buffer += data
        if (split := self._buffer.find(b"\r\n\r\n")) < 0:
            return
        head = bytes(self._buffer[:split])
        if found := self._body(head.lower(), split + 4):
            body, end = found
            del self._buffer[:end]
            method, path, _ = head.split(b" ", 2)
            self._model.take(method, path.partition(b"?")[0], Request(now, body, self._transport))

    def _body(self, head: bytes, start: int) -> tuple[bytes, int] | None:
        """The body and where it ends, once all of it has come."""
        buffer = self._buffer
        if not re.search(rb"\ntransfer-encoding:\s*chunked", head):
            length = re.search(rb"\ncontent-length:\s*(\d+)", head)
            end = start + (int(length[1]) if length else 0)
            return (bytes(buffer[start:end]), end) if len(buffer) >= end else None
        parts = []
        while (line_end := buffer.find(b"\r\n", start)) >= 0:
            size = int(buffer[start:line_end], 16)
            start = line_end + size + 4
            parts.append(buffer[line_end + 2 : start - 2])
            if size == 0 and len(buffer) >= start:
                return b"".join(parts), start
        return None
