"""Serves ACP to any number of clients, and keeps their sessions going between their visits."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any, Self

from acp.connection import Connection
from acp.exceptions import RequestError
from acp.router import Route

from acp_server.protocol import schema
from acp_server.protocol.frame_transport import FrameTransport, Read, Write
from acp_server.protocol.json_rpc import Json
from acp_server.protocol.limits import load_limits
from acp_server.resident.handlers import AttachRequest, SharedHandlers
from acp_server.resident.open_sessions import Rooms
from acp_server.v1.peer import Client
from acp_server.v1.routes import build_router, route
from agent.host.host import Host
from agent.services.sharing.approvals import PendingApproval
from agent.transcript.frontend import ApprovalDecision
from tools.base.cancellation import uninterrupted

log = logging.getLogger(__name__)

_SWEEP_S = 2


class ResidentServer:
    def __init__(self, host: Host, version: str) -> None:
        self.open_sessions = Rooms(host)
        self._host = host
        self._version = version

    async def __aenter__(self) -> Self:
        self._sweeping = asyncio.create_task(self._sweep())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._sweeping.cancel()
        await asyncio.wait([self._sweeping])
        await self.open_sessions.shut_down()

    def pending_approvals(self) -> list[PendingApproval]:
        """Those that the ledger does not list."""
        asked = (each for room in self.open_sessions.open.values() for each in room.audience.asking.pending())
        return [each for each in asked if not each.approval.is_parked]

    def answer_approval(self, pending_id: str, decision: ApprovalDecision) -> bool:
        """False if it no longer waits."""
        return any(each.settle(decision) for each in self.pending_approvals() if each.id == pending_id)

    def busy_session_ids(self) -> set[str]:
        return {
            session_id
            for session_id, room in self.open_sessions.open.items()
            if room.audience.session.is_busy
        }

    async def serve(self, read: Read, write: Write) -> None:
        """One client, until it has gone."""
        transport = FrameTransport(read, write, await load_limits(self._host))
        client = Client(transport)
        handlers = SharedHandlers(self.open_sessions, self._host, client, self._version)

        async def detach(_: schema.Model) -> None:
            """As closing the connection, but what was asked is still answered."""
            transport.end_input()

        async def part() -> None:
            await asyncio.sleep(0)  # requests that have been read get to start
            handlers.leave_all()
            await transport.finished()
            await client.connection.close()
            handlers.release()

        router = build_router(handlers)
        router.handle_extension_request(_extension(route("_talaria/attach", AttachRequest, handlers.attach)))
        router.handle_extension_notification(_extension(route("_talaria/detach", schema.Model, detach)))
        client.connection = Connection(router, transport, listening=False)
        try:
            await client.connection.main_loop()
        finally:
            await uninterrupted(part())

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_S)
            try:
                await self.open_sessions.sweep(time.monotonic())
                await self.open_sessions.follow()
            except Exception:
                log.exception("The open sessions were not looked after")


def _extension(only: Route) -> Callable[[str, Json], Awaitable[Any]]:
    async def handle(name: str, params: Json) -> Any:
        if f"_{name}" != only.method:
            raise RequestError.method_not_found(f"_{name}")
        return await only.handle(params)

    return handle
