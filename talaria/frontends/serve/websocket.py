"""ACP over WebSocket."""

import asyncio
import uuid
from contextlib import suppress

from starlette.routing import WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from acp_server.resident.address import ACP_PATH, PROOF_HEADER, ResidentAddress
from acp_server.resident.server import ResidentServer

_CLOSING_S = 1


def acp_route(resident: ResidentServer, address: ResidentAddress) -> WebSocketRoute:
    async def serve(socket: WebSocket) -> None:
        async def read() -> bytes | None:
            event = await socket.receive()
            if event["type"] == "websocket.disconnect":
                return None
            return event.get("bytes") or (event.get("text") or "").encode()

        async def write(frame: bytes) -> None:
            try:
                await socket.send_text(frame.decode())
            except (WebSocketDisconnect, RuntimeError) as error:  # the latter once it is closed
                raise ConnectionError("It has gone.") from error

        headers = {"acp-connection-id": uuid.uuid4().hex, PROOF_HEADER: address.proof}
        await socket.accept(
            "acp" if "acp" in socket.scope.get("subprotocols", ()) else None,
            [(name.encode(), value.encode()) for name, value in headers.items()],
        )
        await resident.serve(read, write)
        with suppress(WebSocketDisconnect, RuntimeError, TimeoutError):
            async with asyncio.timeout(_CLOSING_S):  # which one that reads nothing would hold up for ever
                await socket.close()

    return WebSocketRoute(ACP_PATH, serve)
