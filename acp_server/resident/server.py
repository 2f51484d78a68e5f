"""Serves ACP to any number of clients, and keeps their sessions going between their visits."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any, Self

from acp_server.protocol import schema
from acp_server.protocol.frame_transport import FrameTransport, ReadFrame, WriteFrame
from acp_server.protocol.json_rpc import Json
from acp_server.protocol.limits import load_limits
from acp_server.protocol.sdk import Connection, RequestError, Route
from acp_server.resident.handlers import AttachRequest, ResidentHandlers
from acp_server.resident.open_sessions import OpenSessions
from acp_server.v1.connected_client import ConnectedClient
from acp_server.v1.routes import build_v1_router, route
from agent.host.host import Host
from agent.services.sharing.approvals import PendingApproval
from agent.transcript.frontend import ApprovalDecision
from tools.base.cancellation import uninterrupted

log = logging.getLogger(__name__)

_MAINTENANCE_INTERVAL_S = 2


class ResidentServer:
    """Use it as an async context manager. Leaving that ends every turn and closes every session."""

    def __init__(self, host: Host, version: str) -> None:
        self.open_sessions = OpenSessions(host)
        self._host = host
        self._version = version

    async def __aenter__(self) -> Self:
        self._maintenance = asyncio.create_task(self._maintain_sessions())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._maintenance.cancel()
        await asyncio.wait([self._maintenance])
        await self.open_sessions.shut_down()

    def pending_approvals(self) -> list[PendingApproval]:
        """The approvals that open sessions wait for, without the parked ones, which the ledger lists."""
        approvals = []
        for resident in self.open_sessions.by_id.values():
            approvals += resident.shared.approver.pending_approvals()
        return [pending for pending in approvals if not pending.approval.is_parked]

    def answer_approval(self, pending_id: str, decision: ApprovalDecision) -> bool:
        """Decide a pending approval. Returns False if it no longer waits."""
        for pending in self.pending_approvals():
            if pending.id == pending_id:
                return pending.set_answer(decision)
        return False

    def busy_session_ids(self) -> set[str]:
        residents = self.open_sessions.by_id
        return {session_id for session_id, resident in residents.items() if resident.session.is_busy}

    async def serve(self, read: ReadFrame, write: WriteFrame) -> None:
        """Serve one client until it has gone."""
        transport = FrameTransport(read, write, await load_limits(self._host))
        client = ConnectedClient(transport)
        handlers = ResidentHandlers(self.open_sessions, self._host, client, self._version)

        async def detach(_: schema.AcpModel) -> None:
            """End the connection, but only after the requests that came before have been answered."""
            transport.end_input()

        async def disconnect() -> None:
            await asyncio.sleep(0)  # Let the requests that have been read start.
            handlers.leave_all_sessions()
            await transport.finished()
            await client.connection.close()
            handlers.release_host()

        attach_route = route("_talaria/attach", AttachRequest, handlers.attach)
        detach_route = route("_talaria/detach", schema.AcpModel, detach)
        router = build_v1_router(handlers)
        router.handle_extension_request(_extension_handler(attach_route))
        router.handle_extension_notification(_extension_handler(detach_route))

        client.connection = Connection(router, transport, listening=False)
        try:
            await client.connection.main_loop()
        finally:
            await uninterrupted(disconnect())

    async def _maintain_sessions(self) -> None:
        while True:
            await asyncio.sleep(_MAINTENANCE_INTERVAL_S)
            try:
                await self.open_sessions.close_unused(time.monotonic())
                await self.open_sessions.catch_up_with_other_processes()
            except Exception:
                log.exception("Closing or refreshing the open sessions failed")


def _extension_handler(only_route: Route) -> Callable[[str, Json], Awaitable[Any]]:
    """A handler for ACP's extension methods that knows one route. The SDK strips a name's underscore."""

    async def handle(name: str, params: Json) -> Any:
        method = f"_{name}"
        if method != only_route.method:
            raise RequestError.method_not_found(method)
        return await only_route.handle(params)

    return handle
