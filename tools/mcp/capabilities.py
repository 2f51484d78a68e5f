"""What a server offers, read with care from what it declares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tools.mcp.names import clipped, one_line
from tools.mcp.schemas import Shape, UnusableToolError, rewrite_schema

MOST_LISTED = 2_000
_DESCRIPTION_BYTES = 1_000  # some providers take 1,024 characters


@dataclass(frozen=True)
class OfferedTool:
    name: str
    description: str
    shape: Shape


@dataclass(frozen=True)
class OfferedPrompt:
    name: str
    description: str
    arguments: dict[str, bool]  # whether each is required


@dataclass(frozen=True)
class Offer:
    about: str = ""
    instructions: str = ""
    tools: tuple[OfferedTool, ...] = ()
    prompts: tuple[OfferedPrompt, ...] = ()
    has_resources: bool = False
    left_out: tuple[str, ...] = ()  # each with the reason


def read_tools(declared: Sequence[Any]) -> tuple[tuple[OfferedTool, ...], list[str]]:
    """Those that can be used, and words on the rest. This blocks."""
    tools, left_out = dict[str, OfferedTool](), list[str]()
    for each in declared[:MOST_LISTED]:
        name = each.get("name") if isinstance(each, dict) else None
        if not name or not isinstance(name, str):
            left_out.append("a tool that has no name")
            continue
        try:
            if name in tools:
                raise UnusableToolError("it is listed twice, and only the first counts")
            if isinstance(how := each.get("execution"), dict) and how.get("taskSupport") == "required":
                raise UnusableToolError("it runs only as an MCP task, which Talaria does not support")
            description = clipped(each.get("description") or each.get("title"), _DESCRIPTION_BYTES)
            shape = rewrite_schema(each.get("inputSchema"))
            tools[name] = OfferedTool(name, description or one_line(name, 100) or "A tool", shape)
        except UnusableToolError as error:
            left_out.append(f"{one_line(name, 100)} ({error})")
    if len(declared) > MOST_LISTED:
        left_out.append(f"all tools after the first {MOST_LISTED:,}")
    return tuple(tools.values()), left_out
