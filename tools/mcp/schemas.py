"""Rewrites any JSON Schema in the subset that OpenAI, Anthropic and Gemini all take.

What the subset cannot say goes into descriptions. The server still checks each call against its own schema.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from tools.mcp.names import LONGEST_NAME, clipped, marked

Json = dict[str, Any]

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", dict: "object", list: "array"}
_SCALARS = ("string", "number", "boolean")
_HINTS = (
    *("default", "format", "pattern", "minLength", "maxLength", "minItems", "maxItems", "uniqueItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
)
_STRIPPED = ("strict", "cache_control")  # LiteLLM deletes these keys at any depth, but leaves them required
_TRIES = ((6, 1_000), (4, 300), (2, 150), (1, 60))  # how deep, and how many bytes of each description
_MOST_BYTES = 20_000
_MOST_STEPS = 5_000
_MOST_CHOICES = 100


class UnusableToolError(Exception):
    """The message ends a sentence about the tool."""


@dataclass(frozen=True)
class Shape:
    schema: Json
    originals: dict[str, str]  # the server's names for the properties that had to be renamed
    nullable: frozenset[str]  # the parameters for which null is a value, and not a way to leave them out

    def restore_arguments(self, given: Json) -> Json:
        """What the model gave, as the server wants it."""
        restored: Json = self._restored(given)
        return {name: value for name, value in restored.items() if value is not None or name in self.nullable}

    def _restored(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.originals.get(key, key): self._restored(inner) for key, inner in value.items()}
        return [self._restored(each) for each in value] if isinstance(value, list) else value


def rewrite_schema(declared: object) -> Shape:
    """Raises UnusableError."""
    if not isinstance(declared, dict | None):
        raise UnusableToolError("its parameters are not a JSON Schema")
    for depth, most_bytes in _TRIES:
        with suppress(_TooLargeError, RecursionError):
            shape = _Rewriter(declared or {}, depth, most_bytes).shape()
            if len(json.dumps(shape.schema)) <= _MOST_BYTES:
                return shape
    raise UnusableToolError("its parameters are too large to describe")


class _TooLargeError(Exception):
    pass


class _Rewriter:
    def __init__(self, root: Json, depth: int, most_bytes: int) -> None:
        self._root, self._depth, self._most_bytes = root, depth, most_bytes
        self._originals: dict[str, str] = {}
        self._steps = 0

    def shape(self) -> Shape:
        top, within = self._flat(self._root, ("#",))
        if options := [self._flat(each, within)[0] for each in _options(top)]:  # which no provider takes here
            options = [each for each in options if "object" in (_types(each) or ["object"])]
            needs = [_required(each) for each in options] or [[]]
            common = [name for name in needs[0] if all(name in need for need in needs)]
            top = _joined([top, {"properties": _united(options), "required": common}])
        if "object" not in (_types(top) or ["object"]) and not _properties(top):
            raise UnusableToolError("its parameters are not an object")
        nullable = [name for name, part in _properties(top).items() if self._takes_null(part)]
        schema = {"type": "object", "properties": {}, **self._object(top, within, 0)}
        return Shape(schema, self._originals, frozenset(nullable))

    def _takes_null(self, part: object) -> bool:
        node, within = self._flat(part, ())
        kinds = [each.get("type") for each in (node, *(self._flat(o, within)[0] for o in _options(node)))]
        return node.get("nullable") is True or any("null" in (kind, *_listed(kind)) for kind in kinds)

    def _flat(self, node: object, within: tuple[str, ...]) -> tuple[Json, tuple[str, ...]]:
        """`node` with its reference and its allOf worked in, and the references that led there."""
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise _TooLargeError
        if not isinstance(node, dict):
            return {}, within
        parts = [self._flat(each, within) for each in _listed(node.get("allOf"))]
        if isinstance(reference := node.get("$ref"), str) and reference in within:
            kinds = _types(self._target(reference)) or ["object"]
            parts.append(({"type": kinds, "description": "Nested, and of the same shape."}, within))
        elif isinstance(reference, str):
            parts.append(self._flat(self._target(reference), (*within, reference)))
        followed = tuple(dict.fromkeys([*within, *(each for _, inner in parts for each in inner)]))
        return _joined([*(part for part, _ in parts), node]), followed

    def _target(self, reference: str) -> Json:
        """One that is missing or lies elsewhere allows anything. It is never fetched."""
        start, *keys = unquote(reference).split("/")
        found: Any = self._root if start == "#" else None
        for key in keys:
            table = {str(n): each for n, each in enumerate(found)} if isinstance(found, list) else found
            found = table.get(key.replace("~1", "/").replace("~0", "~")) if isinstance(table, dict) else None
        return found if isinstance(found, dict) else {}

    def _part(self, declared: object, within: tuple[str, ...], depth: int) -> Json:
        node, within = self._flat(declared, within)
        forms = self._forms(node, within, depth) or _anything()
        forms = list({json.dumps(form): form for form in forms}.values())
        hints = [f"{key}: {_brief(node[key])}" for key in _HINTS if node.get(key) is not None]
        if isinstance(values := node.get("additionalProperties"), dict) and values:
            hints.append(f"any other key: {'|'.join(_types(self._flat(values, within)[0])) or 'any value'}")
        words = [clipped(node.get("description"), self._most_bytes), f"({', '.join(hints)})" * bool(hints)]
        if text := " ".join(filter(None, [*words, forms[0].get("description")])):
            forms[0] = {**forms[0], "description": text}  # Gemini takes nothing beside an anyOf
        return forms[0] if len(forms) == 1 else {"anyOf": forms}

    def _forms(self, node: Json, within: tuple[str, ...], depth: int) -> list[Json]:
        """The alternatives for a value, each of one type."""
        if not (options := _options(node)):
            return [self._typed(kind, node, within, depth) for kind in _types(node)]
        shared = {key: node[key] for key in ("type", "properties", "required", "items") if key in node}
        parts = [
            self._part({"allOf": [shared, each]}, within, depth)
            for each in options
            if not (isinstance(each, dict) and each.get("type") == "null")
        ]
        forms = [form for part in parts for form in part.get("anyOf", [part])]
        if len(forms) > 1 and all(form.keys() == {"type", "enum"} for form in forms):
            return [{"type": "string", **_choices("string", [v for form in forms for v in form["enum"]])}]
        return forms

    def _typed(self, kind: str, node: Json, within: tuple[str, ...], depth: int) -> Json:
        is_deepest = depth >= self._depth
        if kind == "object":
            return {"type": kind, **({} if is_deepest else self._object(node, within, depth))}
        if kind == "array":
            items = node.get("prefixItems") or node.get("items")
            items = {"anyOf": items} if isinstance(items, list) else items
            inner, followed = self._flat(items, within)
            if is_deepest and (_options(inner) or "array" in _types(inner)):
                inner = {}
            return {"type": kind, "items": self._part(inner, followed, depth + 1)}
        return {"type": kind, **_choices(kind, _values(node))}

    def _object(self, node: Json, within: tuple[str, ...], depth: int) -> Json:
        declared = {name: part for name, part in _properties(node).items() if part is not False}
        declared |= {name: {} for name in _required(node) if name not in declared}
        properties = {self._legal(n): self._part(part, within, depth + 1) for n, part in declared.items()}
        required = [self._legal(name) for name in _required(node)]
        return {key: value for key, value in (("properties", properties), ("required", required)) if value}

    def _legal(self, name: str) -> str:
        if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", name) and name not in _STRIPPED:
            return name
        legal = marked(re.sub(r"[^A-Za-z0-9]+", "_", name).lstrip("_0123456789"), name, LONGEST_NAME)
        self._originals[legal] = name
        return legal


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _options(node: Json) -> list[Any]:
    return _listed(node.get("anyOf")) or _listed(node.get("oneOf"))


def _properties(node: Json) -> Json:
    return found if isinstance(found := node.get("properties"), dict) else {}


def _required(node: Json) -> list[str]:
    return list(dict.fromkeys(name for name in _listed(node.get("required")) if isinstance(name, str)))


def _values(node: Json) -> list[Any]:
    return [node["const"]] if "const" in node else _listed(node.get("enum"))


def _types(node: Json) -> list[str]:
    """As declared, or else as the rest of it suggests."""
    named = [str(kind).lower() for kind in _listed(node.get("type")) or [node.get("type")]]
    if kinds := [kind for kind in _TYPES.values() if kind in named]:
        return kinds
    if _properties(node) or "items" in node or "prefixItems" in node:
        return ["object" if _properties(node) else "array"]
    samples = {type(value) for value in _values(node)}
    return [name for kind, name in _TYPES.items() if kind in samples]


def _joined(nodes: list[Json]) -> Json:
    """A later one's word counts, but properties and what is required add up."""
    joined = {key: value for node in nodes for key, value in node.items() if key not in ("$ref", "allOf")}
    properties: Json = {}
    for name, part in (pair for node in nodes for pair in _properties(node).items()):
        properties[name] = {"allOf": [properties[name], part]} if name in properties else part
    return joined | {"properties": properties, "required": [n for node in nodes for n in _required(node)]}


def _united(options: list[Json]) -> Json:
    parts: dict[str, list[Any]] = {}
    for name, part in (pair for option in options for pair in _properties(option).items()):
        parts.setdefault(name, []).append(part)
    return {name: {"anyOf": each} for name, each in parts.items()}


def _choices(kind: str, values: list[Any]) -> Json:
    """Gemini takes an enum only of strings, none of them empty."""
    values = [value for value in values if isinstance(value, str) == (kind == "string") and value is not None]
    if not values:
        return {}
    if kind == "string" and len(values) <= _MOST_CHOICES and all(v and clipped(v, 200) == v for v in values):
        return {"enum": list(dict.fromkeys(values))}
    more = f", and {len(values) - 20:,} more" * (len(values) > 20)
    return {"description": f"One of {', '.join(map(_brief, values[:20]))}{more}."}


def _brief(value: object) -> str:
    return clipped(json.dumps(value, ensure_ascii=False), 100)


def _anything() -> list[Json]:
    kinds = [{"type": kind} for kind in (*_SCALARS, "object")]
    return [*kinds, {"type": "array", "items": {"anyOf": kinds}}]
