"""An HTTP proxy on loopback, through which Talaria makes the connections of another program."""

import asyncio
import base64
import secrets
from abc import ABC, abstractmethod
from contextlib import suppress

import httpcore2

from tools.base.cancellation import uninterrupted
from tools.base.errors import ToolError
from tools.network.addresses import Url, parse_url

PROXY_USER = "talaria"

_CHUNK_BYTES = 65_536
_LONGEST_HEAD = 256 * 1024
_CHALLENGE = (
    b'HTTP/1.1 407 Proxy Authentication Required\r\nProxy-Authenticate: Basic realm="talaria"\r\n'
    b"Content-Length: 0\r\nConnection: close\r\n\r\n"
)
_HOP_BY_HOP = ("connection", "proxy-connection", "proxy-authorization")


class LoopbackProxy(ABC):
    def __init__(self) -> None:
        self.password = secrets.token_urlsafe()  # or a sandboxed command could reach the network through it
        self._server: asyncio.Server | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    @abstractmethod
    async def open_tunnel(self, url: Url) -> httpcore2.AsyncNetworkStream:
        """A connection to the host and port. Raises ToolError to refuse."""

    async def open_request(
        self, url: Url, method: str, path: str, headers: list[str]
    ) -> tuple[httpcore2.AsyncNetworkStream, list[str]]:
        """For a request in plain HTTP: a connection, and the lines to send on it. Raises ToolError."""
        return await self.open_tunnel(url), [f"{method} {path} HTTP/1.1", *headers]

    @abstractmethod
    def refusal(self, why: str) -> bytes:
        """What the client is sent before its connection is closed."""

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
        # The client itself reports a connection that breaks.
        with suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError, httpcore2.NetworkError):
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
            headers = {k.lower(): v.strip() for k, _, v in (line.partition(":") for line in lines)}
            login = b"Basic " + base64.b64encode(f"{PROXY_USER}:{self.password}".encode())
            if not secrets.compare_digest(headers.get("proxy-authorization", "").encode(), login):
                writer.write(_CHALLENGE)
                return
            method, place, _ = first.split(" ")
            scheme, _, authority, *path = (f"http://{place}" if method == "CONNECT" else place).split("/", 3)
            try:
                url = parse_url(f"{scheme}//{authority}")
                if method == "CONNECT":
                    server = await self.open_tunnel(url)
                else:
                    kept = [line for line in lines if line.partition(":")[0].lower() not in _HOP_BY_HOP]
                    server, head = await self.open_request(url, method, f"/{''.join(path)}", kept)
            except ToolError as error:
                writer.write(self.refusal(str(error)))
                return
            try:
                if method == "CONNECT":
                    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                    await relay(reader, writer, server, float("inf"))
                else:
                    await server.write("\r\n".join([*head, "Connection: close", "", ""]).encode("latin-1"))
                    await relay(reader, writer, server, int(headers.get("content-length", 0)))
            finally:
                await uninterrupted(server.aclose())


async def relay(
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    server: httpcore2.AsyncNetworkStream,
    most: float,
) -> None:
    """Until either side ends. More than `most` bytes from the client is a request for some other server."""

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
