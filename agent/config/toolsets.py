"""Toolsets by name, and how settings, roles and the user pick tools with them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

FIND_TOOLS_NAME = "find_tools"

CORE_TOOLSETS = {
    "files": ("read_file", "write_file", "edit_file", "search", "delete_file", "move_file"),
    "shell": ("run_command", "jobs", "run_code"),
    "planning": ("update_plan", "ask_user", "leave_plan_mode"),
    "sessions": ("search_sessions",),
    "subagents": ("delegate",),
}
CORE_TOOLS = tuple(name for names in CORE_TOOLSETS.values() for name in names)

# Roles are checked where no session is open, so the features' tools are named here too.
BUILT_IN_TOOLSETS: Mapping[str, Sequence[str]] = {
    **CORE_TOOLSETS,
    "language": ("code_intel",),
    "web": ("web_fetch", "web_search"),
    "browser": ("browser",),
    "images": ("generate_image",),
    "memory": ("memory",),
    "skills": ("skill", "propose_skill"),
    "schedules": ("propose_schedule",),
    "mcp": ("mcp__*",),
    "coding": ("files", "shell", "language"),
    "research": ("read_file", "search", "web", "browser"),
}
RESERVED_TOOL_NAMES = frozenset(
    {FIND_TOOLS_NAME, *BUILT_IN_TOOLSETS, *(name for names in BUILT_IN_TOOLSETS.values() for name in names)}
)


def expand_toolsets(names: Iterable[str], toolsets: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    """Patterns for the tools that `names` stand for. Toolsets may include each other, in a ring too."""
    found, waiting, opened = list[str](), [name.strip().lower() for name in names], set[str]()
    while waiting:
        if (name := waiting.pop(0)) in toolsets and name not in opened:
            opened.add(name)
            members = [member.strip().lower() for member in toolsets[name]]
            found += [name] * (
                name in members or name in RESERVED_TOOL_NAMES - BUILT_IN_TOOLSETS.keys()
            )  # it is a tool too
            waiting[:0] = members
        elif name not in toolsets:
            found += [name, f"{name}__*"] if name.startswith("mcp__") and name.count("__") == 1 else [name]
    return tuple(dict.fromkeys(found))


def matches_tool_patterns(name: str, patterns: Collection[str] | None) -> bool:
    """None stands for all."""
    return patterns is None or any(fnmatchcase(name.lower(), pattern) for pattern in patterns)
