"""A server's tools and resources as tools of Talaria's."""

import asyncio
import json
from contextlib import AsyncExitStack
from typing import Any

from pydantic import ConfigDict, Field

from tools.base.errors import ToolError
from tools.checkpoints.commands.command_call import CommandCall, paths_among
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import Parameters, Tool, ToolAction, ToolCard, ToolContext
from tools.mcp.capabilities import OfferedTool
from tools.mcp.names import LONGEST_NAME, legal_names, one_line
from tools.mcp.server import ManagedServer
from tools.policy.effects import UseExternal

_RESOURCES = "resources\0"  # it yields its name to a tool of the server's own


class Arguments(Parameters):
    """Only the server can check them."""

    model_config = ConfigDict(extra="allow")


class Resources(Parameters):
    uri: str | None = Field(None, description="Leave it out to list them")


class _PassedOn(Tool[Arguments]):
    def parse(self, arguments: str) -> Arguments:
        """With its nulls, which may be values."""
        super().parse(arguments)
        return Arguments.model_validate(json.loads(arguments.strip() or "{}"))


def tools_of(server: ManagedServer, prefix: str) -> tuple[Tool[Any], ...]:
    offer = server.offer
    wanted = [tool.name for tool in offer.tools] + [_RESOURCES] * offer.has_resources
    names = legal_names(wanted, LONGEST_NAME - len(prefix))
    tools: list[Tool[Any]] = [_tool(server, prefix + names[each.name], each) for each in offer.tools]
    if offer.has_resources:
        tools.append(_resources_tool(server, prefix + names[_RESOURCES]))
    return tuple(tools)


def _tool(server: ManagedServer, name: str, offered: OfferedTool) -> Tool[Arguments]:
    async def prepare(call: Arguments, context: ToolContext) -> ToolAction:
        arguments = offered.shape.restore_arguments(call.model_extra or {})
        try:
            shown = json.dumps(arguments, indent=2, ensure_ascii=False, allow_nan=False)
        except ValueError as error:
            raise ToolError("The arguments hold a number that JSON does not have.") from error

        def show(progress: str) -> None:
            context.output.add(server.context.mask_result(progress).encode())

        async def run() -> ToolOutcome:
            async with AsyncExitStack() as stack:
                stack.callback(context.output.flush)
                if server.spec.is_local:  # it can change the workspace, as a command can
                    named = paths_among(arguments.values(), context.workspace.folders.cwd)
                    command = CommandCall(context.call_id, named=named)
                    await stack.enter_async_context(context.checkpoints.around_command(command))
                    stack.enter_context(context.documents.command_running())
                try:
                    async with asyncio.timeout(longest_s := context.limits.command_max_timeout_s):
                        outcome = await server.use(lambda link: link.call(offered.name, arguments, show))
                except TimeoutError as error:
                    raise ToolError(f"It was cancelled after {longest_s:g} s. Check what it did.") from error
            return outcome

        card = ToolCard(
            f"{server.name}: {one_line(offered.name, 100)}", "other", code=shown if arguments else None
        )
        reason = f"Calls a tool of the MCP server {server.name}, which may do anything that the server can."
        return ToolAction(card, (UseExternal(name, reason),), run)

    return _PassedOn(name, offered.description, Arguments, prepare, given_schema=offered.shape.schema)


def _resources_tool(server: ManagedServer, name: str) -> Tool[Resources]:
    async def prepare(call: Resources, context: ToolContext) -> ToolAction:
        async def run() -> ToolOutcome:
            return await server.use(lambda link: link.resources(call.uri))

        card = ToolCard(
            f"{server.name}: {'read a resource' if call.uri else 'list resources'}", "read", code=call.uri
        )
        return ToolAction(
            card, (UseExternal(name, f"Reads from the MCP server {server.name}.", only_reads=True),), run
        )

    return Tool(name, f"List the resources of {server.name}, or read one.", Resources, prepare, parallel=True)
