"""Serves ACP on a pair of file descriptors until the input ends or a signal comes."""

import asyncio
import logging
from contextlib import suppress

from acp.connection import Connection

from acp_server.client import Client
from acp_server.handlers import Handlers
from acp_server.routes import build_router
from acp_server.transport import Json, LineTransport
from agent.errors import ConfigError
from agent.host import Host
from agent.settings import Limits
from agent.signals import on_stop_signals

log = logging.getLogger(__name__)

_FAREWELL_S = 5


async def serve(host: Host, input_fd: int, output_fd: int, *, version: str, defaults: Json) -> None:
    """`defaults` holds options for new sessions."""
    try:
        limits = (await host.settings()).settings.limits
    except ConfigError:  # session/new reports it: some editors never show an error from initialize
        limits = Limits()
    transport = LineTransport(input_fd, output_fd, limits.message_bytes, limits.message_depth)
    client = Client(transport)
    router = build_router(Handlers(host, client, version, defaults))
    client.connection = Connection(router, transport, listening=False)

    log.info("Talaria %s is serving ACP", version)
    with on_stop_signals(transport.end_input):
        await client.connection.main_loop()
        await asyncio.sleep(0)  # requests that have been read get to start
        for session in host.sessions.values():
            session.cancel()
        with suppress(TimeoutError):
            await asyncio.wait_for(transport.finished(), _FAREWELL_S)
        await client.connection.close()
        await host.shut_down()
