"""Toolsets by name, and how settings, roles and the user pick tools with them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

FINDER = "find_tools"

CORE = {
    "files": ("read_file", "write_file", "edit_file", "search", "delete_file", "move_file"),
    "shell": ("run_command", "jobs", "run_code"),
    "planning": ("update_plan", "ask_user", "leave_plan_mode"),
    "sessions": ("search_sessions",),
    "subagents": ("delegate",),
}
CORE_TOOLS = tuple(name for names in CORE.values() for name in names)

# Roles are checked where no session is open, so the features' tools are named here too.
BUILT_IN: Mapping[str, Sequence[str]] = {
    **CORE,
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
OWN_NAMES = frozenset({FINDER, *BUILT_IN, *(name for names in BUILT_IN.values() for name in names)})


def expand(names: Iterable[str], toolsets: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    """Patterns for the tools that `names` stand for. Toolsets may include each other, in a ring too."""
    found, waiting, opened = list[str](), [name.strip().lower() for name in names], set[str]()
    while waiting:
        if (name := waiting.pop(0)) in toolsets and name not in opened:
            opened.add(name)
            members = [member.strip().lower() for member in toolsets[name]]
            found += [name] * (name in members or name in OWN_NAMES - BUILT_IN.keys())  # it is a tool too
            waiting[:0] = members
        elif name not in toolsets:
            found += [name, f"{name}__*"] if name.startswith("mcp__") and name.count("__") == 1 else [name]
    return tuple(dict.fromkeys(found))


def is_among(name: str, patterns: Collection[str] | None) -> bool:
    """None stands for all."""
    return patterns is None or any(fnmatchcase(name.lower(), pattern) for pattern in patterns)
