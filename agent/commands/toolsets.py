"""`/tools`: the toolsets as they stand, and switching them for one session."""

import re
from collections.abc import Awaitable, Callable

from agent.base.errors import BadRequestError
from agent.base.markdown import bullets, code, plain
from agent.config.toolsets import expand, is_among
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
                patterns = expand([name], tooling.named_toolsets())
                if name not in _toolsets(tooling) and not any(
                    is_among(n, patterns) for n in tooling.all_tool_names()
                ):
                    raise BadRequestError(f"There is no toolset or tool {code(name)}. `/tools` lists them.")
            kept = [switch for switch in options.tool_switches if switch[1:] not in names]
            await configure(tool_switches=(*kept, *(("+" if verb == "on" else "-") + n for n in names)))
        case _:
            raise BadRequestError("That is not understood.")
    tooling.update()
    lines = [_describe(name, tooling) for name in _toolsets(tooling)]
    return bullets("Toolsets. The model loads a tool that is on demand when it needs it.", lines, most=200)


def _toolsets(tooling: ToolSelector) -> list[str]:
    return list(
        dict.fromkeys([*tooling.named_toolsets(), *(s.name.lower() for s in tooling.feature_toolsets())])
    )


def _describe(toolset: str, tooling: ToolSelector) -> str:
    patterns, states = expand([toolset], tooling.named_toolsets()), dict[str, list[str]]()
    for name in tooling.all_tool_names():
        if is_among(name, patterns):
            states.setdefault(tooling.describe_availability(name), []).append(name)
    parts = [
        f"{plain(state.rstrip('.'))}: "
        + (", ".join(map(code, names)) if len(names) <= _MOST_NAMED else f"{len(names)} tools")
        for state, names in states.items()
    ]
    return f"**{plain(toolset)}**, {'; '.join(parts) or 'with no tools now'}"
