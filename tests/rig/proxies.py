"""A company's proxy on loopback. It takes every name for this machine, so nothing is ever looked up."""

import asyncio
import base64
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

_SOCKS_REPLIES = {200: 0, 403: 2, 502: 4}


class CompanyProxy:
    """It speaks HTTP and SOCKS5 on one port, and tells them apart by the first byte."""

    def __init__(self):
        self.port = 0
        self.login = None  # that it demands, as "user:password"
        self.status = 200  # or the one with which it refuses
        self.asked = []  # the protocol and the host of each request
        self.tasks = set()

    def url(self, scheme="http", login=None):
        return f"{scheme}://{login}@localhost:{self.port}" if login else f"{scheme}://localhost:{self.port}"

    def accept(self, reader, writer):
        task = asyncio.create_task(self._serve(reader, writer))
        task.add_done_callback(lambda _: writer.transport.abort())
        self.tasks.add(task)

    async def _serve(self, reader, writer):
        with suppress(OSError, EOFError):
            first = await reader.readexactly(1)
            if first == b"\x05":
                await self._serve_socks(reader, writer)
            else:
                await self._serve_http(first + await reader.readuntil(b"\r\n\r\n"), reader, writer)

    async def _serve_http(self, head, reader, writer):
        method, target, _ = head.decode().split(" ", 2)
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        self.asked.append((method, url.hostname))
        is_known = not self.login or b"Basic " + base64.b64encode(self.login.encode()) in head
        status = self.status if is_known else 407
        if status != 200:
            writer.write(b"HTTP/1.1 %d No\r\nContent-Length: 0\r\n\r\n" % status)
        elif method == "CONNECT":
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await _relay(reader, writer, url.port)
        else:
            head = head.replace(f"http://{url.netloc}".encode(), b"", 1)
            await _relay(reader, writer, url.port, head[:-2] + b"Connection: close\r\n\r\n")

    async def _serve_socks(self, reader, writer):
        async def counted():
            return await reader.readexactly((await reader.readexactly(1))[0])

        method = 2 if self.login else 0
        if method not in await counted():
            writer.write(b"\x05\xff")
            return
        writer.write(bytes([5, method]))
        if self.login:
            await reader.readexactly(1)
            if await counted() + b":" + await counted() != self.login.encode():
                writer.write(b"\x01\x01")
                return
            writer.write(b"\x01\x00")

        kind = (await reader.readexactly(4))[3]
        if kind == 3:
            host = (await counted()).decode()
        else:
            host = str(ip_address(await reader.readexactly(4 if kind == 1 else 16)))
        port = int.from_bytes(await reader.readexactly(2))
        self.asked.append(("SOCKS", host))
        writer.write(bytes([5, _SOCKS_REPLIES[self.status], 0, 1, 0, 0, 0, 0, 0, 0]))
        if self.status == 200:
            await _relay(reader, writer, port)


async def _relay(reader, writer, port, head=b""):
    async def copy(source, sink):
        with suppress(OSError):
            while data := await source.read(65_536):
                sink.write(data)
                await sink.drain()
        sink.close()

    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        far_writer.write(head)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))
    finally:
        far_writer.transport.abort()


@asynccontextmanager
async def company_proxy(tls=None):
    proxy = CompanyProxy()
    server = await asyncio.start_server(proxy.accept, "127.0.0.1", 0, ssl=tls)
    proxy.port = server.sockets[0].getsockname()[1]
    try:
        yield proxy
    finally:
        server.close()
        for task in proxy.tasks:
            task.cancel()
        await asyncio.gather(*proxy.tasks, return_exceptions=True)
        await asyncio.sleep(0)  # sockets close at the loop's next turn
