"""The few tools that a guided model is given, and the one line that describes each."""

from collections.abc import Sequence

from agent.config.toolsets import is_among
from agent.runtime.tool_calls.tool_selection import ToolSelector
from sessions.ledger.values import Mode, ToolSpec

FINAL_ANSWER = "final_answer"

_BASIC_TOOLS = {
    "read_file": "read_file(path): see a file",
    "search": "search(pattern): find text in the files",
    "edit_file": "edit_file(path, old_text, new_text): replace whole lines of a file that you have read",
    "write_file": "write_file(path, content): create a new file",
    "run_command": "run_command(command): run a shell command",
}
WRITING_TOOLS = ("edit_file", "write_file")


def offered_tools(listed: Sequence[ToolSpec], tooling: ToolSelector, mode: Mode) -> list[ToolSpec]:
    """The basic tools, and then those that the user or a role asked for by name."""
    allowed = {tool.name: tool for tool in listed if tooling.allows(tool.name)}
    basic = [name for name in _BASIC_TOOLS if name in allowed]
    if mode == "plan":
        basic = [name for name in basic if name not in WRITING_TOOLS]

    others = [name for name in allowed if name not in _BASIC_TOOLS]
    asked_for = [
        name for name in others if tooling.user_switch(name) or is_among(name, tooling.allowed_by_role or ())
    ]
    return [allowed[name] for name in (*basic, *asked_for)]


def describe_tool(tool: ToolSpec) -> str:
    if tool.name in _BASIC_TOOLS:
        return _BASIC_TOOLS[tool.name]
    parameters = ", ".join(tool.parameters.get("properties", ()))
    return f"{tool.name}({parameters}): {tool.description}"
