"""The route that carries ACP over a WebSocket."""

import asyncio
import uuid
from contextlib import suppress
from functools import partial

from starlette.routing import WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from acp_server.resident.address import ACP_PATH, PROOF_HEADER, ResidentAddress
from acp_server.resident.server import ResidentServer

_CLOSE_TIMEOUT_S = 1


def acp_route(resident: ResidentServer, address: ResidentAddress) -> WebSocketRoute:
    """Return the route that connects each WebSocket client to the resident host."""

    async def serve_client(socket: WebSocket) -> None:
        subprotocol = "acp" if "acp" in socket.scope.get("subprotocols", ()) else None
        headers = {"acp-connection-id": uuid.uuid4().hex, PROOF_HEADER: address.proof}
        await socket.accept(subprotocol, [(name.encode(), value.encode()) for name, value in headers.items()])

        await resident.serve(partial(_read_frame, socket), partial(_write_frame, socket))

        with suppress(WebSocketDisconnect, RuntimeError, TimeoutError):
            # A client that reads nothing would block the close.
            async with asyncio.timeout(_CLOSE_TIMEOUT_S):
                await socket.close()

    return WebSocketRoute(ACP_PATH, serve_client)


async def _read_frame(socket: WebSocket) -> bytes | None:
    """Return the next text or binary frame, or None once the client has disconnected."""
    event = await socket.receive()
    if event["type"] == "websocket.disconnect":
        return None
    return event.get("bytes") or (event.get("text") or "").encode()


async def _write_frame(socket: WebSocket, frame: bytes) -> None:
    try:
        await socket.send_text(frame.decode())
    except (WebSocketDisconnect, RuntimeError) as error:  # Starlette raises RuntimeError once it is closed.
        raise ConnectionError("The client has disconnected.") from error
