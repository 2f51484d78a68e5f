"""Repairs a whole call. This comes before it is stored, so that nothing ever acts on an alias."""

import json
import logging
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from agent.config.toolsets import OWN_NAMES
from agent.models.text_calls.literals import dump_arguments
from agent.runtime.tool_calls.repair.aliases import as_glob_search, normalize_name, tool_for_alias
from agent.runtime.tool_calls.repair.arguments import convert_to_schema, unwrap_arguments
from sessions.ledger.values import ToolCall
from tools.base.errors import ToolError
from tools.contract.tool import Tool

log = logging.getLogger(__name__)

_MAX_NAME_CHARS = 300
_PREFIX = r"^(?:to=)?(?:(?:functions?|tools?|default_api)[.:/=])?"
_SUFFIX = r"(?:<\|.*|(?:</\w+>?\s*)+|:\d+|\(\))$"


def repair_call(call: ToolCall, tools: Mapping[str, Tool[Any]], known_names: Collection[str]) -> ToolCall:
    """`tools` may be called. `known_names` has those that may not too, so that no alias takes their place."""
    written = call.name if call.name in known_names else _without_debris(call.name)
    name = _tool_named(written, known_names) or call.name

    arguments = call.arguments
    if tool := tools.get(name):
        is_glob = name == "search" and normalize_name(written) == "glob"
        try:
            arguments = _repaired_arguments(arguments, tool, is_glob=is_glob)
        except Exception:  # a plugin's parameters may raise anything; running the call reports it
            log.exception("Could not repair a call of %s", name)

    if (name, arguments) == (call.name, call.arguments):
        return call
    log.info("Repaired a call of %r as %s", call.name[:100], name)
    return call.model_copy(update={"name": name, "arguments": arguments})


def _without_debris(name: str) -> str:
    name = re.sub(_SUFFIX, "", name[:_MAX_NAME_CHARS].strip(), flags=re.DOTALL)
    return re.sub(_PREFIX, "", name.strip(" \t\r\n\"'`<>"))


def _tool_named(name: str, known_names: Collection[str]) -> str | None:
    if name in known_names:
        return name
    if alike := {known for known in known_names if normalize_name(known) == normalize_name(name)}:
        return alike.pop() if len(alike) == 1 else None
    if name.startswith("mcp__"):  # its server may still be connecting
        return name

    meant = tool_for_alias(name)
    return meant if meant in known_names else None


def _repaired_arguments(source: str, tool: Tool[Any], *, is_glob: bool) -> str:
    """Arguments that need no repair keep their bytes."""
    is_own = tool.name in OWN_NAMES
    is_plugins = not is_own and tool.given_schema is None
    if is_plugins and _is_accepted(source, tool):  # it may take more types than its schema shows
        return source

    schema = {**tool.schema(), "type": "object"}
    given = unwrap_arguments(source, tool.name, schema)
    if given is None:
        return source
    if is_glob:
        given = as_glob_search(given)
    repaired = convert_to_schema(given, schema, is_own=is_own)

    with suppress(ValueError):
        if json.loads(source.strip() or "{}") == repaired:
            return source
    return dump_arguments(repaired)


def _is_accepted(source: str, tool: Tool[Any]) -> bool:
    try:
        tool.parse(source)
    except ToolError:
        return False
    return True
