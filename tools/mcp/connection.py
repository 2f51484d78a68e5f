"""One open connection, and the requests that go over it. Each raises ToolError."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import mcp_types as types
from mcp import Client
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from tools.base.errors import ToolError
from tools.contract.outcome import ToolOutcome
from tools.mcp.capabilities import MOST_LISTED, Offer, OfferedPrompt, read_tools
from tools.mcp.connection_context import LoginNeededError, Signs
from tools.mcp.error_messages import explained
from tools.mcp.names import clipped, one_line
from tools.mcp.results import outcome_of, prompt_text
from tools.mcp.settings import McpServerSettings

R = TypeVar("R", bound=types.PaginatedResult)

DECLARED = "talaria/declared"  # where a listing's tools pass the SDK unchecked

_MOST_PAGES = 300
_MOST_PROMPTS = 200
_PING_S = 2
_RELISTING_S = 2
_UNKNOWN = "Whether it took effect is not known, and it was not sent again. Check before you repeat it."


class Link:
    def __init__(self, client: Client, spec: McpServerSettings, signs: Signs) -> None:
        self._client, self._spec, self._signs = client, spec, signs
        self.is_modern = client.protocol_version in MODERN_PROTOCOL_VERSIONS

    async def offer(self, mask: Callable[[str], str]) -> Offer:
        client, declared, prompts = self._client, list[Any](), list[OfferedPrompt]()
        able, info = client.server_capabilities, client.server_info
        if able.tools is not None or (able.prompts is None and able.resources is None):
            declared = await _pages(client.list_tools, lambda page: (page.meta or {}).get(DECLARED, []))
        tools, left_out = await asyncio.to_thread(lambda: read_tools(_masked(declared, mask)))
        try:
            if able.prompts is not None:
                listed = await _pages(client.list_prompts, lambda page: page.prompts)
                prompts = [_offered(each, mask) for each in listed]
        except (MCPError, ValueError) as error:
            left_out.append(f"its prompts ({explained(error, self._spec, self._signs)})")
        if len(prompts) > _MOST_PROMPTS:
            left_out.append(f"all prompts after the first {_MOST_PROMPTS}")
        return Offer(
            about=one_line(info and mask(info.description or info.title or info.name), 120),
            instructions=clipped(mask(client.instructions or ""), 2_000),
            tools=tools,
            prompts=tuple(prompts[:_MOST_PROMPTS]),
            has_resources=able.resources is not None,
            left_out=tuple(left_out),
        )

    async def ping(self) -> bool:
        """Whether it answered in time. If the answer shows the connection to be lost, the signs say so."""
        session, version, signs = self._client.session, self._client.protocol_version, self._signs
        try:
            async with asyncio.timeout(_PING_S):
                await (session.send_discover(version) if self.is_modern else session.send_ping())
        except (TimeoutError, RequestTimeoutError):
            return False
        except Exception as error:  # noqa: BLE001 - kept as the reason
            if not _is_harmless(error, signs.status):
                signs.lose(str(explained(error, self._spec, signs)))
        return True

    async def call(self, name: str, arguments: dict[str, Any], show: Callable[[str], None]) -> ToolOutcome:
        async def progress(progress: float, total: float | None, message: str | None) -> None:
            with suppress(RuntimeError):  # the call has just ended
                deadline.reschedule(asyncio.get_running_loop().time() + self._spec.timeout_s)
            share = f"{progress:g}" + (f"/{total:g}" if total else "")
            show(f"{share} {one_line(message, 500)}".rstrip() + "\n")

        async with self._request(_UNKNOWN) as deadline:
            result = await self._client.call_tool(name, arguments, progress_callback=progress)
        with suppress(TimeoutError):  # so that the model's next step has any tool that this call added
            await asyncio.wait_for(self._signs.listed.wait(), _RELISTING_S)
        blocks, structured = result.content, result.structured_content
        return await asyncio.to_thread(outcome_of, blocks, structured, ok=not result.is_error)

    async def resources(self, uri: str | None) -> ToolOutcome:
        """One of them, or else a list."""
        client = self._client
        async with self._request():
            if uri:
                return await asyncio.to_thread(outcome_of, (await client.read_resource(uri)).contents)
            resources = await _pages(client.list_resources, lambda page: page.resources)
            templates = await _pages(client.list_resource_templates, lambda page: page.resource_templates)
        rows = [(each.uri, each.description or each.name) for each in resources]
        rows += [(each.uri_template, f"(a template) {each.description or each.name}") for each in templates]
        lines = [f"{address}  {one_line(about, 200)}" for address, about in rows]
        lines += ["[There may be more.]"] * (len(resources) > MOST_LISTED)
        return ToolOutcome("\n".join(lines) or "It lists no resources.")

    async def prompt(self, name: str, arguments: dict[str, str]) -> str:
        async with self._request():
            result = await self._client.get_prompt(name, arguments)
        return await asyncio.to_thread(prompt_text, result.messages)

    @asynccontextmanager
    async def _request(self, if_unanswered: str = "") -> AsyncIterator[asyncio.Timeout]:
        try:
            async with asyncio.timeout(self._spec.timeout_s) as deadline:
                yield deadline
        except TimeoutError as error:
            why = f"The server said nothing for {self._spec.timeout_s:g} s, which is its timeout_s."
            raise ToolError(f"{why} {if_unanswered}".strip()) from error
        except Exception as error:
            fault = explained(error, self._spec, self._signs)
            if isinstance(fault, LoginNeededError):
                self._signs.lose(str(fault))
                raise fault from error
            is_refusal = isinstance(error, MCPError | OAuthError) and self._signs.status < 500
            is_answered = is_refusal and not isinstance(error, ConnectionClosedError) and not self._signs.lost
            raise ToolError(
                f"The request failed. {fault} {if_unanswered * (not is_answered)}".strip()
            ) from error


async def _pages(fetch: Callable[..., Awaitable[R]], items: Callable[[R], list[Any]]) -> list[Any]:
    found, cursors = list[Any](), list[str | None]([None])
    while len(found) <= MOST_LISTED and len(cursors) <= _MOST_PAGES:
        try:
            page = await fetch(cursor=cursors[-1])
        except MCPError as error:
            if error.code == types.METHOD_NOT_FOUND:
                break
            raise
        found += items(page)
        if not page.next_cursor or page.next_cursor in cursors:
            break
        cursors.append(page.next_cursor)
    return found


def _is_harmless(error: Exception, status: int) -> bool:
    """A server that only refuses a ping still has its session, and with it whatever earlier calls set up."""
    if not isinstance(error, MCPError) or isinstance(error, ConnectionClosedError):
        return False
    is_served = status < 400 and "session" not in str(error).lower()
    return is_served or status == 429 or error.code == types.METHOD_NOT_FOUND


def _masked(value: Any, mask: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _masked(inner, mask) for key, inner in value.items()}
    if isinstance(value, list):
        return [_masked(each, mask) for each in value]
    return mask(value) if isinstance(value, str) else value


def _offered(prompt: types.Prompt, mask: Callable[[str], str]) -> OfferedPrompt:
    arguments = {each.name: bool(each.required) for each in prompt.arguments or ()}
    return OfferedPrompt(
        prompt.name, one_line(mask(prompt.description or prompt.title or ""), 200), arguments
    )
