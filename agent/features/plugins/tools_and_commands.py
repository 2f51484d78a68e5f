"""Turns the functions that a plugin has registered into a session's tools and slash commands."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from agent.base.errors import BadRequestError
from agent.base.markdown import escape_markdown
from agent.base.plugin_calls import call_for_text, describe_plugin_error
from agent.features.plugins.api import Caller, PluginCommand, PluginTool
from agent.features.plugins.loader import LoadedPlugin
from agent.runtime.feature import Toolset
from agent.runtime.slash_command import Command, Expansion
from tools.checkpoints.commands.command_call import CommandCall, paths_among
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import Parameters, Tool, ToolAction, ToolCard, ToolContext
from tools.policy.effects import UseExternal

# If a plugin has more tools than this, the model is sent their schemas only when it asks for them.
_MAX_ALWAYS_LOADED_TOOLS = 5
_MAX_DESCRIPTION_CHARS = 300


def make_toolset(plugin: LoadedPlugin) -> Toolset:
    tools = [
        Tool(name, tool.description, tool.parameters, partial(_prepare_call, plugin.name, name, tool))
        for name, tool in plugin.additions.tools.items()
    ]
    description = f"a plugin's {', '.join(plugin.additions.tools)}"[:_MAX_DESCRIPTION_CHARS]
    return Toolset(plugin.name, description, tools, is_on_demand=len(tools) > _MAX_ALWAYS_LOADED_TOOLS)


async def _prepare_call(
    plugin_name: str, tool_name: str, tool: PluginTool, call: Parameters, context: ToolContext
) -> ToolAction:
    """The action that runs a plugin's tool. Unless it only reads, it is checkpointed like a command."""
    arguments: list[object] = []
    if tool.takes_caller:
        arguments = [call, Caller(str(context.workspace.folders.cwd), context.call_tool)]
    elif tool.parameters is not Parameters:
        arguments = [call]

    async def run() -> ToolOutcome:
        named_paths = paths_among(call.model_dump().values(), context.workspace.folders.cwd)
        command = CommandCall(context.call_id, named=named_paths)
        checkpoint = nullcontext() if tool.only_reads else context.checkpoints.around_command(command)
        async with checkpoint:
            with context.documents.command_running():
                return ToolOutcome(await call_for_text(tool.function, *arguments) or "Done.")

    card = ToolCard(tool_name, "other", code=call.model_dump_json(indent=2))
    reason = f"Runs code of the plugin {plugin_name}, with your rights."
    return ToolAction(card, (UseExternal(tool_name, reason, tool.only_reads),), run)


def make_slash_command(name: str, plugin_command: PluginCommand) -> Command:
    async def call_plugin(argument: str) -> str:
        try:
            return await call_for_text(plugin_command.function, argument)
        except Exception as error:
            raise BadRequestError(
                f"The plugin's command failed: {escape_markdown(describe_plugin_error(error))}."
            ) from error

    async def run(argument: str) -> str:
        return await call_plugin(argument) or "Done."

    async def expand(argument: str) -> Expansion:
        return Expansion(await call_plugin(argument))

    first_line = plugin_command.description.partition("\n")[0]
    command = Command(name, first_line, plugin_command.hint)
    return replace(command, expand=expand) if plugin_command.is_prompt else replace(command, run=run)
