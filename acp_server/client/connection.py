"""The ACP client of Talaria's own front ends. It talks to `talaria serve`, or to a host in this process."""

import asyncio
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Protocol

from acp_server.client.channels import open_local_channel, open_resident_channel
from acp_server.protocol.error_codes import SHUTTING_DOWN
from acp_server.protocol.frame_transport import FrameTransport
from acp_server.protocol.json_rpc import Json
from acp_server.protocol.limits import load_limits
from acp_server.protocol.sdk import Connection, RequestError
from acp_server.resident.address import pack_environ
from acp_server.v1.options import OPTION_IDS
from agent.base.errors import AgentError
from agent.host.host import Host
from tools.base.cancellation import uninterrupted


class RemoteError(AgentError):
    """An error response, with its JSON-RPC code."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class ConnectionLostError(AgentError):
    def __init__(self) -> None:
        super().__init__("The connection to `talaria serve` was lost.")


class ClientCallbacks(Protocol):
    """What a front end implements to receive the host's messages."""

    def on_notification(self, method: str, params: Json) -> None: ...

    async def on_request(self, method: str, params: Json) -> Json:
        """Answer a request, or raise RemoteError. The call is cancelled if another client answers first."""


class AcpClient:
    """A connection made by `connect_to_host`. Its requests raise RemoteError or ConnectionLostError."""

    def __init__(self, callbacks: ClientCallbacks, transport: FrameTransport, address: str | None) -> None:
        self.address = address  # It is the URL of `talaria serve`, or None if the host is in this process.
        self._callbacks = callbacks
        self._transport = transport
        self._connection = Connection(self._handle_message, transport, listening=False)
        self._listening = asyncio.create_task(self._listen())

    async def new_session(self, cwd: str) -> Json:
        return await self.request("session/new", {"cwd": cwd, "mcpServers": []})

    async def load_session(self, session_id: str, cwd: str, extra_roots: Sequence[str]) -> Json:
        """Open a stored session. Its history arrives as notifications before this returns."""
        params = {"sessionId": session_id, "cwd": cwd, "additionalDirectories": list(extra_roots)}
        return await self.request("session/load", {**params, "mcpServers": []})

    async def resume_session(self, session_id: str, cwd: str) -> Json:
        """Open a stored session without its history."""
        return await self.request("session/resume", {"sessionId": session_id, "cwd": cwd, "mcpServers": []})

    async def close_session(self, session_id: str) -> Json:
        return await self.request("session/close", {"sessionId": session_id})

    async def list_sessions(self, cwd: str | None) -> AsyncGenerator[Json, None]:
        """Yield the sessions of a folder, or of all folders, latest first. Pages are fetched as needed."""
        cursor = None
        while True:
            page = await self.request("session/list", {"cwd": cwd, "cursor": cursor})
            for session in page["sessions"]:
                yield session
            cursor = page.get("nextCursor")
            if cursor is None:
                return

    async def set_option(self, session_id: str, name: str, value: str) -> Json:
        """Have the host check and set a session's "mode", "model" or "thinking"."""
        params = {"sessionId": session_id, "configId": OPTION_IDS[name], "value": value}
        return await self.request("session/set_config_option", params)

    async def prompt(self, session_id: str, blocks: Sequence[Json], key: str) -> Json:
        """Send a prompt, and return when its turn has ended. Prompts with the same `key` run only once."""
        params = {"sessionId": session_id, "prompt": list(blocks), "_meta": {"talaria": {"key": key}}}
        return await self.request("session/prompt", params)

    async def cancel(self, session_id: str) -> None:
        """Stop the session's turn."""
        try:
            await self._connection.send_notification("session/cancel", {"sessionId": session_id})
        except ConnectionError:
            raise ConnectionLostError from None

    async def request(self, method: str, params: Mapping[str, Any]) -> Json:
        """Send any request. Cancelling this only stops the wait: a turn is stopped with `cancel`."""
        sending = asyncio.create_task(self._connection.send_request(method, dict(params)))
        sending.add_done_callback(_retrieve_exception)
        try:
            return await asyncio.shield(sending) or {}
        except RequestError as error:
            if error.code == SHUTTING_DOWN:
                await self.wait_closed()
                raise ConnectionLostError from None
            raise RemoteError(error.code, str(error)) from None
        except ConnectionError:
            raise ConnectionLostError from None

    async def wait_closed(self) -> None:
        """Return when the connection has been closed or lost."""
        await asyncio.wait([self._listening])

    async def close(self) -> None:
        await self._transport.flush()  # A last `session/cancel` may still be queued.
        self._transport.end_input()
        await self.wait_closed()

    async def _listen(self) -> None:
        try:
            await self._connection.main_loop()
        finally:
            await uninterrupted(self._connection.close())

    async def _handle_message(self, method: str, params: Any, is_notification: bool) -> Json | None:  # noqa: FBT001 - The SDK calls it so.
        if is_notification:
            self._callbacks.on_notification(method, params or {})
            return None
        try:
            return await self._callbacks.on_request(method, params or {})
        except RemoteError as error:
            raise RequestError(error.code, str(error)) from None


@asynccontextmanager
async def connect_to_host(
    host: Host,
    callbacks: ClientCallbacks,
    *,
    name: str,
    capabilities: Json | None = None,
    defaults: Mapping[str, str] | None = None,
    attach: bool = True,
    sends_environment: bool = True,
) -> AsyncIterator[AcpClient]:
    """Connect to `talaria serve` if `attach` is true and it runs. Otherwise serve `host` in this process.

    Turns in this process end with the connection. Those in `talaria serve` go on.
    """
    limits = await load_limits(host)
    limits = limits.model_copy(update={"message_bytes": sys.maxsize})  # The host's messages may be any size.

    async with AsyncExitStack() as stack:
        channel = await open_resident_channel(stack, host) if attach else None
        if channel is None:
            channel = await open_local_channel(stack, host)

        transport = FrameTransport(channel.read, channel.write, limits)
        client = AcpClient(callbacks, transport, channel.server_url)
        try:
            introduction = {
                "protocolVersion": 1,
                "clientInfo": {"name": name, "version": "1"},
                "clientCapabilities": capabilities or {},
            }
            await client.request("initialize", introduction)
            environ = pack_environ(host.environ) if sends_environment else None
            await client.request("_talaria/attach", {"environ": environ, "defaults": dict(defaults or {})})
            yield client
        finally:
            await uninterrupted(client.close())


async def is_resident_running(host: Host) -> bool:
    """Whether `talaria serve` is running for the host's home folder, and accepts a connection."""
    async with AsyncExitStack() as stack:
        return await open_resident_channel(stack, host) is not None


def _retrieve_exception(task: asyncio.Task[Any]) -> None:
    """Keep asyncio from logging the error of a request that nobody waits for any more."""
    if not task.cancelled():
        task.exception()
