"""An ACP client's end, for our own front doors: to `talaria serve`, or else to a host in this process."""

import asyncio
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Protocol

from acp.connection import Connection
from acp.exceptions import RequestError

from acp_server.protocol.frame_transport import FrameTransport, Read, Write
from acp_server.protocol.json_rpc import Json
from acp_server.protocol.limits import load_limits
from acp_server.resident.address import ACP_PATH, PROOF_HEADER, ResidentAddress, pack_environ, read_address
from acp_server.resident.server import ResidentServer
from acp_server.v1.routes import SHUTTING_DOWN
from agent.base.errors import AgentError
from agent.host.host import Host
from tools.base.cancellation import uninterrupted

_HANDSHAKE_S = 10


class RemoteError(AgentError):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class ConnectionLostError(AgentError):
    def __init__(self) -> None:
        super().__init__("The connection to `talaria serve` was lost.")


class Peer(Protocol):
    def notified(self, method: str, params: Json) -> None: ...

    async def asked(self, method: str, params: Json) -> Json:
        """May raise RemoteError. It is cancelled if another client answers first."""


class AcpClient:
    def __init__(self, peer: Peer, transport: FrameTransport, address: str | None) -> None:
        self.address = address
        self._peer = peer
        self._connection = Connection(self._handle, transport, listening=False)
        self._listening = asyncio.create_task(self._listen())

    async def request(self, method: str, params: Mapping[str, Any]) -> Json:
        """To cancel this only stops the wait: a turn is stopped with `session/cancel`."""
        sending = asyncio.create_task(self._connection.send_request(method, dict(params)))
        sending.add_done_callback(lambda task: task.cancelled() or task.exception())
        try:
            return await asyncio.shield(sending) or {}
        except RequestError as error:
            if error.code == SHUTTING_DOWN:
                await self.lost()
                raise ConnectionLostError from None
            raise RemoteError(error.code, str(error)) from None
        except ConnectionError:
            raise ConnectionLostError from None

    async def notify(self, method: str, params: Mapping[str, Any]) -> None:
        try:
            await self._connection.send_notification(method, dict(params))
        except ConnectionError:
            raise ConnectionLostError from None

    async def lost(self) -> None:
        await asyncio.wait([self._listening])

    async def _listen(self) -> None:
        try:
            await self._connection.main_loop()
        finally:
            await uninterrupted(self._connection.close())

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Json | None:
        if is_notification:
            self._peer.notified(method, params or {})
            return None
        try:
            return await self._peer.asked(method, params or {})
        except RemoteError as error:
            raise RequestError(error.code, str(error)) from None


@asynccontextmanager
async def connect_to_host(
    host: Host,
    peer: Peer,
    *,
    name: str,
    capabilities: Json | None = None,
    defaults: Mapping[str, str] | None = None,
    attach: bool = True,
    lends_environment: bool = True,
) -> AsyncIterator[AcpClient]:
    """Turns in this process end with the link. Those in `talaria serve` go on."""
    limits = await load_limits(host)
    async with AsyncExitStack() as stack:
        address = await asyncio.to_thread(read_address, host.home.resident) if attach else None
        remote = await _remote_ends(stack, address) if address else None
        ends = remote or await _local_ends(stack, host)
        transport = FrameTransport(*ends, limits.model_copy(update={"message_bytes": sys.maxsize}))
        link = AcpClient(peer, transport, f"http://{address.authority}" if address and remote else None)
        try:
            await link.request(
                "initialize",
                {
                    "protocolVersion": 1,
                    "clientInfo": {"name": name, "version": "1"},
                    "clientCapabilities": capabilities or {},
                },
            )
            lent = pack_environ(host.environ) if lends_environment else None
            await link.request("_talaria/attach", {"environ": lent, "defaults": dict(defaults or {})})
            yield link
        finally:
            await uninterrupted(_part(transport, link))


async def is_resident_running(host: Host) -> bool:
    async with AsyncExitStack() as stack:
        address = await asyncio.to_thread(read_address, host.home.resident)
        return bool(address and await _remote_ends(stack, address))


async def _part(transport: FrameTransport, link: AcpClient) -> None:
    await transport.written()  # a last session/cancel, say
    transport.end_input()
    await link.lost()


async def _remote_ends(stack: AsyncExitStack, address: ResidentAddress) -> tuple[Read, Write] | None:
    import aiohttp

    proofs: list[str | None] = []

    async def note_proof(_: object, __: object, end: aiohttp.TraceRequestEndParams) -> None:
        proofs.append(end.response.headers.get(PROOF_HEADER))

    trace = aiohttp.TraceConfig()
    trace.on_request_end.append(note_proof)
    async with AsyncExitStack() as own:
        http = await own.enter_async_context(aiohttp.ClientSession(trace_configs=[trace]))
        try:
            async with asyncio.timeout(_HANDSHAKE_S):
                socket = await own.enter_async_context(
                    http.ws_connect(
                        f"ws://{address.authority}{ACP_PATH}",
                        headers={"authorization": f"Bearer {address.key}"},
                        max_msg_size=0,
                    )
                )
        except (aiohttp.ClientError, OSError):
            return None
        if proofs != [address.proof]:
            return None
        stack.push_async_exit(own.pop_all())

    async def read() -> bytes | None:
        frame = await socket.receive()
        return frame.data.encode() if frame.type == aiohttp.WSMsgType.TEXT else None

    return read, socket.send_bytes


async def _local_ends(stack: AsyncExitStack, host: Host) -> tuple[Read, Write]:
    up, down = asyncio.Queue[bytes | None](), asyncio.Queue[bytes | None]()
    resident = await stack.enter_async_context(ResidentServer(host, ""))
    serving = asyncio.create_task(resident.serve(up.get, down.put))
    serving.add_done_callback(lambda _: down.put_nowait(None))

    async def stop() -> None:
        up.put_nowait(None)
        await uninterrupted(asyncio.wait([serving]))

    stack.push_async_callback(stop)
    return down.get, up.put
