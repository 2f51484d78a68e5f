"""The two ways in which a client's frames reach a host: a WebSocket, or queues within this process."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass

from acp_server.protocol.frame_transport import ReadFrame, WriteFrame
from acp_server.resident.address import HANDSHAKE_TIMEOUT_S, PROOF_HEADER, read_address
from acp_server.resident.server import ResidentServer
from agent.host.host import Host
from tools.base.cancellation import uninterrupted


@dataclass(frozen=True)
class FrameChannel:
    read: ReadFrame
    write: WriteFrame
    server_url: str | None = None  # It is None if the host is in this process.


async def open_resident_channel(stack: AsyncExitStack, host: Host) -> FrameChannel | None:
    """Open a WebSocket to `talaria serve`, which `stack` closes. Returns None if that is not running."""
    address = await asyncio.to_thread(read_address, host.home.resident)
    if address is None:
        return None

    from websockets.asyncio.client import connect
    from websockets.exceptions import ConnectionClosed, WebSocketException

    try:
        websocket = await connect(
            address.websocket_url,
            additional_headers={"Authorization": f"Bearer {address.key}"},
            proxy=None,
            compression=None,
            open_timeout=HANDSHAKE_TIMEOUT_S,
            ping_interval=None,
            max_size=None,
            max_queue=None,
        )
    except (WebSocketException, OSError):
        return None
    assert websocket.response is not None
    if websocket.response.headers.get_all(PROOF_HEADER) != [address.proof]:
        websocket.transport.abort()  # Something else has taken the port, and it is told nothing more.
        return None
    stack.push_async_callback(websocket.close)

    async def read() -> bytes | None:
        try:
            return await websocket.recv(decode=False)
        except ConnectionClosed:
            return None

    async def write(frame: bytes) -> None:
        try:
            await websocket.send(frame)
        except ConnectionClosed as error:
            raise ConnectionError(str(error)) from error

    return FrameChannel(read, write, f"http://{address.authority}")


async def open_local_channel(stack: AsyncExitStack, host: Host) -> FrameChannel:
    """Serve `host` in this process, until `stack` is closed."""
    to_server: asyncio.Queue[bytes | None] = asyncio.Queue()
    to_client: asyncio.Queue[bytes | None] = asyncio.Queue()
    server = await stack.enter_async_context(ResidentServer(host, ""))
    serving = asyncio.create_task(server.serve(to_server.get, to_client.put))
    serving.add_done_callback(lambda _: to_client.put_nowait(None))

    async def stop_serving() -> None:
        to_server.put_nowait(None)
        await uninterrupted(asyncio.wait([serving]))

    stack.push_async_callback(stop_serving)
    return FrameChannel(to_client.get, to_server.put)
