"""The few tools that a guided model is given, and the one line that describes each."""

from collections.abc import Sequence

from agent.config.toolsets import matches_tool_patterns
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


def offered_tools(listed: Sequence[ToolSpec], tool_selector: ToolSelector, mode: Mode) -> list[ToolSpec]:
    """The tools among `listed` for a guided model: the basic ones, then any that were asked for by name."""
    allowed = {tool.name: tool for tool in listed if tool_selector.allows(tool.name)}
    basic = [name for name in _BASIC_TOOLS if name in allowed]
    if mode == "plan":
        basic = [name for name in basic if name not in WRITING_TOOLS]

    others = [name for name in allowed if name not in _BASIC_TOOLS]
    asked_for = [
        name
        for name in others
        if tool_selector.user_switch(name) or matches_tool_patterns(name, tool_selector.allowed_by_role or ())
    ]
    return [allowed[name] for name in (*basic, *asked_for)]


def describe_tool(tool: ToolSpec) -> str:
    """One line for the system prompt, such as `search(pattern): find text in the files`."""
    if tool.name in _BASIC_TOOLS:
        return _BASIC_TOOLS[tool.name]
    parameters = ", ".join(tool.parameters.get("properties", ()))
    return f"{tool.name}({parameters}): {tool.description}"
