"""Opens a connection with the SDK, which is slow to import, and follows it until it is lost."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NoReturn

import anyio
import mcp_types as types
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.shared.message import SessionMessage

from tools.base.errors import ToolError
from tools.mcp.capabilities import Offer
from tools.mcp.connection import DECLARED, Link
from tools.mcp.connection_context import ConnectionContext, Launch, Signs
from tools.mcp.error_messages import explained, innermost
from tools.mcp.http_transport import over_http
from tools.mcp.settings import McpServerSettings
from tools.mcp.stdio_transport import Streams, over_pipes

_CHANGES = ("notifications/tools/list_changed", "notifications/prompts/list_changed")
_BETWEEN_LISTINGS_S = 0.05


class Connection:
    """`take` is given what the server offers, at first and after each change."""

    def __init__(
        self,
        spec: McpServerSettings,
        launch: Launch | None,
        means: ConnectionContext,
        signs: Signs,
        take: Callable[[Link, Offer], None],
    ) -> None:
        self._spec, self._launch, self._means, self._signs, self._take = spec, launch, means, signs, take
        self._has_shaken_hands = False

    async def follow(self) -> NoReturn:
        """Raises ToolError, which says how it ended."""
        for name in ("mcp", "httpx2"):  # they log addresses and messages, which hold keys
            logging.getLogger(name).setLevel(logging.CRITICAL)
        try:
            # Many older servers ignore or die of the newer protocol's first request, so it comes second.
            try:
                await self._follow("legacy")
            except Exception as error:
                cause = innermost(error)
                is_refusal = isinstance(cause, MCPError) and not isinstance(cause, ConnectionClosedError)
                if self._has_shaken_hands or not is_refusal:
                    raise
            self._signs.lost = ""
            self._signs.gone.clear()
            await self._follow("auto")
        except Exception as error:
            raise explained(error, self._spec, self._signs) from error

    async def _follow(self, mode: str) -> NoReturn:
        spec, signs = self._spec, self._signs
        info = types.Implementation(name="talaria", version=await asyncio.to_thread(_version))
        client = Client(self._streams(), mode=mode, client_info=info, cache=None, validate_tool_results=False)
        try:
            async with asyncio.timeout(spec.start_timeout_s) as deadline, client, AsyncExitStack() as stack:
                self._has_shaken_hands, link = True, Link(client, spec, signs)
                if link.is_modern:
                    await self._subscribe(client, stack)
                while not signs.lost:
                    signs.stirred.clear()
                    self._take(link, await link.offer(self._means.mask_result))
                    deadline.reschedule(None)
                    if not signs.stirred.is_set():
                        signs.listed.set()
                    await signs.stirred.wait()
                    deadline.reschedule(asyncio.get_running_loop().time() + spec.start_timeout_s)
                    await asyncio.sleep(_BETWEEN_LISTINGS_S)
        except TimeoutError as error:
            why = f"It did not answer within {spec.start_timeout_s:g} s, which is its start_timeout_s."
            raise ToolError(why) from error
        raise ToolError(signs.lost)

    async def _subscribe(self, client: Client, stack: AsyncExitStack) -> None:
        """In the newer protocol, changes are told only to those who ask."""
        able = client.server_capabilities
        if not any(each and each.list_changed for each in (able.tools, able.prompts)):
            return
        changes = await stack.enter_async_context(
            client.listen(tools_list_changed=True, prompts_list_changed=True)
        )

        async def drain() -> None:
            with suppress(RuntimeError, MCPError):
                async for _ in changes:
                    pass
            self._signs.lose("It stopped telling of changes.")

        stack.callback(asyncio.create_task(drain()).cancel)

    def _transport(self) -> AbstractAsyncContextManager[Any]:
        if self._launch:
            return over_pipes(self._launch, self._means.processes, self._signs)
        return over_http(self._spec, self._means.tokens, self._signs)

    @asynccontextmanager
    async def _streams(self) -> AsyncIterator[Streams]:
        inward, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()

        async def relay() -> None:
            with inward, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for item in source:
                    if isinstance(item, SessionMessage):
                        self._notice(item.message)
                    await inward.send(item)
                self._signs.lose("The connection closed.")

        async def hang_up() -> None:
            await self._signs.gone.wait()
            inward.close()  # which fails the requests that wait

        with inward, incoming:
            async with self._transport() as (source, outgoing), anyio.create_task_group() as group:
                group.start_soon(relay)
                if self._spec.url:
                    group.start_soon(hang_up)
                yield incoming, outgoing
                group.cancel_scope.cancel()

    def _notice(self, message: types.JSONRPCMessage) -> None:
        if isinstance(message, types.JSONRPCNotification) and message.method in _CHANGES:
            self._signs.listed.clear()
            self._signs.stirred.set()
        result = message.result if isinstance(message, types.JSONRPCResponse) else {}
        if isinstance(tools := result.get("tools"), list) and "content" not in result:
            # The SDK refuses a whole list for one odd tool. It needs only those that set HTTP headers.
            result["_meta"] = {DECLARED: tools}
            result["tools"] = [tool for tool in tools if self._spec.url and "x-mcp-header" in str(tool)]


def _version() -> str:
    try:
        return version("talaria-acp")
    except PackageNotFoundError:
        return "unknown"
