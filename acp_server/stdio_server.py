"""Serves ACP on a pair of file descriptors until the input ends or a signal comes."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from acp.connection import Connection, MethodHandler

from acp_server.protocol.json_rpc import Json
from acp_server.protocol.limits import load_limits
from acp_server.protocol.stdio_transport import LineTransport
from acp_server.v1.handlers import Handlers
from acp_server.v1.peer import Client
from acp_server.v1.routes import build_router
from agent.base.signals import on_stop_signals
from agent.host.host import Host

log = logging.getLogger(__name__)

_FAREWELL_S = 5
_DISCONNECTED = "The connection to the editor was closed, so Talaria stopped."


class _Negotiator:
    """Routes to the version that the first sound `initialize` asks for, for the rest of the connection."""

    def __init__(self, v1: MethodHandler, make_v2: Callable[[], MethodHandler]) -> None:
        self._v1 = v1
        self._make_v2 = make_v2
        self._chosen: MethodHandler | None = None

    async def __call__(self, method: str, params: Any, is_notification: bool) -> Any:
        if self._chosen is None and method.startswith("session/"):  # version 1 does without `initialize`
            self._chosen = self._v1
        if self._chosen or method != "initialize" or is_notification:
            return await (self._chosen or self._v1)(method, params, is_notification)
        match params:
            case {"protocolVersion": int(wanted)} if wanted >= 2:
                router = self._make_v2()
            case _:
                router = self._v1
        reply = await router(method, params, False)  # never waits, so no message gets ahead of the choice
        self._chosen = router
        return reply


def _v2_router(host: Host, client: Client, version: str, defaults: Json) -> MethodHandler:
    from acp_server.v2 import handlers

    return handlers.build_router(handlers.HandlersV2(host, client, version, defaults))


async def serve(
    host: Host, input_fd: int, output_fd: int, *, version: str, defaults: Json, offers_v2: bool = False
) -> None:
    """`defaults` holds options for new sessions."""
    limits = await load_limits(host)
    transport = LineTransport(input_fd, output_fd, limits.message_bytes, limits.message_depth)
    client = Client(transport)
    router: MethodHandler = build_router(Handlers(host, client, version, defaults))
    if offers_v2:
        router = _Negotiator(router, partial(_v2_router, host, client, version, defaults))
    client.connection = Connection(router, transport, listening=False)

    def stop() -> None:
        host.interrupt()
        transport.end_input()

    log.info("Talaria %s is serving ACP", version)
    with on_stop_signals(stop):
        await client.connection.main_loop()
        await asyncio.sleep(0)  # requests that have been read get to start
        host.interrupt(_DISCONNECTED)
        with suppress(TimeoutError):
            await asyncio.wait_for(transport.finished(), _FAREWELL_S)
        await client.connection.close()
        await host.shut_down()
