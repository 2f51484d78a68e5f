"""`/tools`: lists the toolsets, and switches toolsets or single tools on and off for one session."""

import re
from collections.abc import Awaitable, Callable

from agent.base.errors import BadRequestError
from agent.base.markdown import bullet_list, escape_markdown, inline_code
from agent.config.toolsets import expand_toolsets, matches_tool_patterns
from agent.runtime.tool_calls.tool_selection import ToolSelector
from sessions.ledger.values import Options

_WORD = re.compile(r"[^\s,;]+")  # Spaces, commas and semicolons all separate words.
_MAX_LISTED_TOOLS = 12
_MAX_LISTED_TOOLSETS = 200


async def answer_tools(
    argument: str, selector: ToolSelector, options: Options, save_options: Callable[..., Awaitable[None]]
) -> str:
    """Apply `on NAMES`, `off NAMES` or `reset` if that is the argument, and then list the toolsets."""
    match _WORD.findall(argument.lower()):
        case [] | ["list"]:
            pass
        case ["reset"]:
            await save_options(tool_switches=())
        case [("on" | "off") as verb, *names] if names:
            for name in names:
                _require_known(name, selector)
            # A switch is stored as "+name" for on and "-name" for off.
            sign = "+" if verb == "on" else "-"
            other_switches = [switch for switch in options.tool_switches if switch[1:] not in names]
            new_switches = [sign + name for name in names]
            await save_options(tool_switches=(*other_switches, *new_switches))
        case _:
            raise BadRequestError("Give `on` or `off` and at least one name, or `reset`.")

    selector.update()
    lines = [_describe_toolset(name, selector) for name in _toolset_names(selector)]
    heading = "Toolsets. The model loads a tool that is on demand when it needs it."
    return bullet_list(heading, lines, _MAX_LISTED_TOOLSETS)


def _require_known(name: str, selector: ToolSelector) -> None:
    if name not in _toolset_names(selector) and not _tools_matching(name, selector):
        raise BadRequestError(f"There is no toolset or tool {inline_code(name)}. `/tools` lists them.")


def _toolset_names(selector: ToolSelector) -> list[str]:
    """The names of the configured toolsets and then of the features' toolsets, each once."""
    from_features = [toolset.name.lower() for toolset in selector.feature_toolsets()]
    return list(dict.fromkeys([*selector.named_toolsets(), *from_features]))


def _tools_matching(name: str, selector: ToolSelector) -> list[str]:
    """The tools that `name` stands for. It may be a toolset, a tool or a pattern."""
    patterns = expand_toolsets([name], selector.named_toolsets())
    return [tool for tool in selector.all_tool_names() if matches_tool_patterns(tool, patterns)]


def _describe_toolset(toolset: str, selector: ToolSelector) -> str:
    """A line that groups a toolset's tools by whether they are loaded, on demand or unavailable."""
    tools_by_availability: dict[str, list[str]] = {}
    for tool in _tools_matching(toolset, selector):
        tools_by_availability.setdefault(selector.describe_availability(tool), []).append(tool)

    groups = []
    for availability, tools in tools_by_availability.items():
        listed = (
            ", ".join(map(inline_code, tools)) if len(tools) <= _MAX_LISTED_TOOLS else f"{len(tools)} tools"
        )
        groups.append(f"{escape_markdown(availability.rstrip('.'))}: {listed}")
    return f"**{escape_markdown(toolset)}**, {'; '.join(groups) or 'with no tools now'}"
