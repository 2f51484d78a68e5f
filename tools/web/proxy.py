"""A proxy on loopback through which the browser loads everything, so that the guard sees it all."""

import asyncio
import base64
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress

import httpcore

from tools.cancellation import uninterrupted
from tools.errors import ToolError
from tools.web.addresses import parse_url

Connect = Callable[[str, int], Awaitable[httpcore.AsyncNetworkStream]]

USER = "talaria"

_CHUNK_BYTES = 65_536
_LONGEST_HEAD = 256 * 1024
_CHALLENGE = (
    b'HTTP/1.1 407 Proxy Authentication Required\r\nProxy-Authenticate: Basic realm="talaria"\r\n'
    b"Content-Length: 0\r\nConnection: close\r\n\r\n"
)
_HOP_BY_HOP = ("connection", "proxy-connection", "proxy-authorization")


class Proxy:
    def __init__(self, connect: Connect, on_refusal: Callable[[str], None]) -> None:
        self.password = secrets.token_urlsafe()  # or a sandboxed command could reach the network through it
        self._connect, self._on_refusal = connect, on_refusal
        self._server: asyncio.Server | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self) -> str:
        """Returns its URL."""
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0, limit=_LONGEST_HEAD)
        return f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    async def close(self) -> None:
        if self._server:
            self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._tasks.add(task := asyncio.create_task(self._serve(reader, writer)))
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: writer.close())

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # The browser itself reports a connection that breaks.
        with suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError, httpcore.NetworkError):
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
            headers = {k.lower(): v.strip() for k, _, v in (line.partition(":") for line in lines)}
            login = b"Basic " + base64.b64encode(f"{USER}:{self.password}".encode())
            if not secrets.compare_digest(headers.get("proxy-authorization", "").encode(), login):
                writer.write(_CHALLENGE)
                return
            method, place, _ = first.split(" ")
            scheme, _, authority, *path = (f"http://{place}" if method == "CONNECT" else place).split("/", 3)
            try:
                url = parse_url(f"{scheme}//{authority}")
                server = await self._connect(url.host, url.port)
            except ToolError as error:
                self._on_refusal(str(error))
                return
            try:
                if method == "CONNECT":
                    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                    await _relay(reader, writer, server, float("inf"))
                else:
                    kept = [line for line in lines if line.partition(":")[0].lower() not in _HOP_BY_HOP]
                    head = [f"{method} /{''.join(path)} HTTP/1.1", *kept, "Connection: close", "", ""]
                    await server.write("\r\n".join(head).encode("latin-1"))
                    await _relay(reader, writer, server, int(headers.get("content-length", 0)))
            finally:
                await uninterrupted(server.aclose())


async def _relay(
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    server: httpcore.AsyncNetworkStream,
    most: float,
) -> None:
    """Until either side ends. More than `most` bytes from the browser is a request for some other server."""

    async def send() -> None:
        sent = 0
        while (data := await reader.read(_CHUNK_BYTES)) and (sent := sent + len(data)) <= most:
            await server.write(data)

    async def receive() -> None:
        while data := await server.read(_CHUNK_BYTES):
            writer.write(data)
            await writer.drain()

    both = [asyncio.create_task(send()), asyncio.create_task(receive())]
    try:
        await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in both:
            task.cancel()
        await asyncio.gather(*both, return_exceptions=True)
