"""Unwraps a call's arguments, and gives their values the types that the tool's schema asks for."""

import math
import re
from contextlib import suppress
from typing import Any

from agent.models.text_calls.call_reader import ARGUMENT_KEYS
from agent.models.text_calls.literals import UnreadableCallError, parse_value
from agent.runtime.tool_calls.repair.aliases import normalize_name, resolve_parameter_aliases

_MAX_WRAPPINGS = 4
_BOOLEANS = {"true": True, "false": False}
_Schema = dict[str, Any]


def unwrap_arguments(source: str, tool: str, schema: _Schema) -> dict[str, Any] | None:
    """The JSON object in `source`, which may be encoded twice or wrapped. None if there is no object."""
    value: Any = source.strip() or "{}"
    for _ in range(_MAX_WRAPPINGS):
        if isinstance(value, str):
            value = _parse_or_none(_strip_markup(value))
        elif isinstance(value, list) and len(value) == 1:
            value = value[0]
        elif isinstance(value, dict):
            key = _wrapping_key(value, tool, schema)
            if key:
                value = value[key]
    return value if isinstance(value, dict) else None


def convert_to_schema(value: Any, schema: _Schema, *, is_own: bool) -> Any:
    """Convert `value` to the type in `schema` where that loses nothing, and otherwise return it as it is.

    `is_own` says that the tool is one of Talaria's. Only then are aliases resolved and blank values dropped.
    """
    if value in ("null", "None") and _cannot_be_text(value, schema):
        return None

    match schema.get("type"):
        case "object":
            return _as_object(value, schema, is_own=is_own)
        case "array":
            return _as_array(value, schema, is_own=is_own)
        case "boolean" if isinstance(value, str):
            return _BOOLEANS.get(value.strip().lower(), value)
        case "integer" | "number" as kind:
            return _as_number(value, is_whole=kind == "integer")
        case "string":
            return _as_string(value, schema)
    return value


def _strip_markup(source: str) -> str:
    """Remove a code fence around `source`, and a closing tag or special token such as `<|end|>` after it."""
    source = re.sub(r"\A```(?:json)?", "", source.strip())
    return re.sub(r"(?:```|<\|\w{1,30}\|>|</tool_call>)\Z", "", source)


def _parse_or_none(source: str) -> Any:
    """The value that `source` spells, or None if it cannot be read."""
    with suppress(UnreadableCallError):
        return parse_value(source)
    return None


def _wrapping_key(value: dict[str, Any], tool: str, schema: _Schema) -> str | None:
    """The key under which `value` wraps the real arguments, as in `{"arguments": {...}}`, if it does."""
    parameters = schema.get("properties")
    if not parameters:  # Any key may be a real argument.
        return None

    keys = [key for key in value if key != "name" or value[key] != tool]
    if len(keys) == 1 and keys[0] in (*ARGUMENT_KEYS, tool) and keys[0] not in parameters:
        return keys[0]
    return None


def _as_object(value: Any, schema: _Schema, *, is_own: bool) -> Any:
    """Convert an object, or the JSON text of one, field by field."""
    fields = _parse_or_none(value) if isinstance(value, str) else value
    if not isinstance(fields, dict):
        return value

    parameters = schema.get("properties", {})
    if is_own:  # With anyone else's tool, leaving out a filter may widen what it does.
        fields = resolve_parameter_aliases(fields, parameters)
        fields = {
            key: inner for key, inner in fields.items() if not _is_blank(inner, parameters.get(key, {}))
        }
    return {
        key: convert_to_schema(inner, parameters.get(key, {}), is_own=is_own) for key, inner in fields.items()
    }


def _is_blank(value: Any, schema: _Schema) -> bool:
    """Whether `value` is a text such as "" or "null" that can only mean that the argument is left out."""
    return (
        isinstance(value, str)
        and normalize_name(value) in ("", "null", "none")
        and _cannot_be_text(value, schema)
    )


def _cannot_be_text(value: str, schema: _Schema) -> bool:
    """Whether `schema` rules out the text `value`, by its type or by its list of choices."""
    if "enum" in schema:
        return all(normalize_name(str(choice)) != normalize_name(value) for choice in schema["enum"])
    return schema.get("type") in ("integer", "number", "boolean", "array", "object")


def _as_array(value: Any, schema: _Schema, *, is_own: bool) -> Any:
    """Convert a list, the JSON text of one, or a lone item, to a list of converted items."""
    item_schema = schema.get("items", {})
    items = value
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        items = _parse_or_none(value)
    elif isinstance(value, str) and item_schema.get("type") == "string" and re.fullmatch(r"[^,\n]+", value):
        items = [value]  # With a comma or a line break, it might be several items.
    if isinstance(items, dict) and item_schema.get("type") == "object":
        items = [items]

    if not isinstance(items, list):
        return value
    return [convert_to_schema(item, item_schema, is_own=is_own) for item in items]


def _as_number(value: Any, *, is_whole: bool) -> Any:
    """Convert a number or its text to a finite number, which must be an integer if `is_whole`."""
    number = _parse_or_none(value) if isinstance(value, str) else value
    if type(number) is int:
        return number
    if not isinstance(number, float) or not math.isfinite(number):
        return value
    if not is_whole:
        return number
    return int(number) if number.is_integer() else value


def _as_string(value: Any, schema: _Schema) -> Any:
    """Convert an integer to text, or a near miss to the choice in the schema's `enum` that it means."""
    if type(value) is int:  # A float is left alone, since 1.10 would become "1.1".
        return str(value)
    choices = schema.get("enum", ())
    if isinstance(value, list) and len(value) == 1 and value[0] in choices:
        return value[0]
    if not isinstance(value, str) or value in choices:
        return value

    alike = [choice for choice in choices if normalize_name(str(choice)) == normalize_name(value)]
    return alike[0] if len(alike) == 1 else value
