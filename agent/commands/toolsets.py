"""`/tools`: the toolsets as they stand, and switching them for one session."""

import re
from collections.abc import Awaitable, Callable

from agent.base.errors import BadRequestError
from agent.base.markdown import bullet_list, escape_markdown, inline_code
from agent.config.toolsets import expand_toolsets, matches_tool_patterns
from agent.runtime.tool_calls.tool_selection import ToolSelector
from sessions.ledger.values import Options

_MOST_NAMED = 12


async def answer_tools(
    argument: str, tooling: ToolSelector, options: Options, configure: Callable[..., Awaitable[None]]
) -> str:
    match re.findall(r"[^\s,;]+", argument.lower()):
        case [] | ["list"]:
            pass
        case ["reset"]:
            await configure(tool_switches=())
        case [("on" | "off") as verb, *names] if names:
            for name in names:
                patterns = expand_toolsets([name], tooling.named_toolsets())
                if name not in _toolsets(tooling) and not any(
                    matches_tool_patterns(n, patterns) for n in tooling.all_tool_names()
                ):
                    raise BadRequestError(
                        f"There is no toolset or tool {inline_code(name)}. `/tools` lists them."
                    )
            kept = [switch for switch in options.tool_switches if switch[1:] not in names]
            await configure(tool_switches=(*kept, *(("+" if verb == "on" else "-") + n for n in names)))
        case _:
            raise BadRequestError("That is not understood.")
    tooling.update()
    lines = [_describe(name, tooling) for name in _toolsets(tooling)]
    return bullet_list(
        "Toolsets. The model loads a tool that is on demand when it needs it.", lines, most=200
    )


def _toolsets(tooling: ToolSelector) -> list[str]:
    return list(
        dict.fromkeys([*tooling.named_toolsets(), *(s.name.lower() for s in tooling.feature_toolsets())])
    )


def _describe(toolset: str, tooling: ToolSelector) -> str:
    patterns, states = expand_toolsets([toolset], tooling.named_toolsets()), dict[str, list[str]]()
    for name in tooling.all_tool_names():
        if matches_tool_patterns(name, patterns):
            states.setdefault(tooling.describe_availability(name), []).append(name)
    parts = [
        f"{escape_markdown(state.rstrip('.'))}: "
        + (", ".join(map(inline_code, names)) if len(names) <= _MOST_NAMED else f"{len(names)} tools")
        for state, names in states.items()
    ]
    return f"**{escape_markdown(toolset)}**, {'; '.join(parts) or 'with no tools now'}"
