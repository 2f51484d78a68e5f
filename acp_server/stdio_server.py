"""Serves ACP on a pair of file descriptors until the input ends or a signal comes."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from acp_server.protocol.json_rpc import Json
from acp_server.protocol.limits import load_limits
from acp_server.protocol.sdk import Connection, MethodHandler
from acp_server.protocol.stdio_transport import LineTransport
from acp_server.v1.connected_client import ConnectedClient
from acp_server.v1.handlers import HandlersV1
from acp_server.v1.routes import build_v1_router
from agent.base.signals import on_stop_signals
from agent.host.host import Host

log = logging.getLogger(__name__)

_CLOSING_TIMEOUT_S = 5
_DISCONNECTED = "The connection to the editor was closed, so Talaria stopped."


async def serve(
    host: Host, input_fd: int, output_fd: int, *, version: str, defaults: Json, offers_v2: bool = False
) -> None:
    """Serve one client, and then shut the host down. `defaults` holds options for new sessions."""
    limits = await load_limits(host)
    transport = LineTransport(input_fd, output_fd, limits.message_bytes, limits.message_depth)
    client = ConnectedClient(transport)
    router: MethodHandler = build_v1_router(HandlersV1(host, client, version, defaults))
    if offers_v2:
        router = _VersionNegotiator(router, partial(_build_v2_router, host, client, version, defaults))
    client.connection = Connection(router, transport, listening=False)

    def stop() -> None:
        host.interrupt()
        transport.end_input()

    log.info("Talaria %s is serving ACP", version)
    with on_stop_signals(stop):
        await client.connection.main_loop()

        await asyncio.sleep(0)  # Let the requests that have been read start.
        host.interrupt(_DISCONNECTED)
        with suppress(TimeoutError):
            await asyncio.wait_for(transport.finished(), _CLOSING_TIMEOUT_S)
        await client.connection.close()
        await host.shut_down()


class _VersionNegotiator:
    """Routes every message to the version of ACP that the first valid `initialize` asks for."""

    def __init__(self, v1_router: MethodHandler, build_v2_router: Callable[[], MethodHandler]) -> None:
        self._v1_router = v1_router
        self._build_v2_router = build_v2_router
        self._chosen_router: MethodHandler | None = None

    async def __call__(self, method: str, params: Any, is_notification: bool) -> Any:  # noqa: FBT001 - The SDK calls it so.
        if self._chosen_router is None and method.startswith("session/"):
            self._chosen_router = self._v1_router  # A client of version 1 may skip `initialize`.
        if self._chosen_router:
            return await self._chosen_router(method, params, is_notification)
        if method != "initialize" or is_notification:
            return await self._v1_router(method, params, is_notification)

        match params:
            case {"protocolVersion": int(wanted)} if wanted >= 2:
                router = self._build_v2_router()
            case _:
                router = self._v1_router
        # The handler of `initialize` never suspends, so no other message can get ahead of the choice.
        response = await router(method, params, is_notification)
        self._chosen_router = router
        return response


def _build_v2_router(host: Host, client: ConnectedClient, version: str, defaults: Json) -> MethodHandler:
    from acp_server.v2.handlers import HandlersV2, build_v2_router

    return build_v2_router(HandlersV2(host, client, version, defaults))
