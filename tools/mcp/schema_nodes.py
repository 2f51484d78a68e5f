"""Reads and merges the nodes of a JSON Schema. Servers send malformed ones, so no type is assumed."""

from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

_TYPE_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number", dict: "object", list: "array"}


def as_list(value: object) -> list[Any]:
    """Return the value if it is a list, and otherwise an empty one."""
    return value if isinstance(value, list) else []


def alternatives_of(node: Schema) -> list[Any]:
    return as_list(node.get("anyOf")) or as_list(node.get("oneOf"))


def properties_of(node: Schema) -> Schema:
    properties = node.get("properties")
    return properties if isinstance(properties, dict) else {}


def required_names(node: Schema) -> list[str]:
    """Return the names of the required properties, each once."""
    return list(dict.fromkeys(name for name in as_list(node.get("required")) if isinstance(name, str)))


def allowed_values(node: Schema) -> list[Any]:
    return [node["const"]] if "const" in node else as_list(node.get("enum"))


def types_of(node: Schema) -> list[str]:
    """Return the types, other than null, that a node declares, or else those that the rest of it suggests."""
    declared = as_list(node.get("type")) or [node.get("type")]
    declared_names = [str(name).lower() for name in declared]
    if known_names := [name for name in _TYPE_NAMES.values() if name in declared_names]:
        return known_names

    if properties_of(node):
        return ["object"]
    if "items" in node or "prefixItems" in node:
        return ["array"]
    value_types = {type(value) for value in allowed_values(node)}
    return [name for python_type, name in _TYPE_NAMES.items() if python_type in value_types]


def may_be_object(node: Schema) -> bool:
    types = types_of(node)
    return not types or "object" in types


def resolve_reference(root: Schema, reference: str) -> Schema:
    """Return the node that a `$ref` such as "#/$defs/User" points at.

    One that is missing, or in another document, gives the schema that allows anything. Nothing is fetched.
    """
    document, *keys = unquote(reference).split("/")
    node: Any = root if document == "#" else None
    for key in keys:
        if isinstance(node, list):
            node = {str(index): item for index, item in enumerate(node)}
        if not isinstance(node, dict):
            return {}
        node = node.get(key.replace("~1", "/").replace("~0", "~"))  # These are JSON Pointer's escapes.
    return node if isinstance(node, dict) else {}


def merge_nodes(nodes: list[Schema]) -> Schema:
    """Merge nodes that must all hold. A later keyword wins, but properties and required names add up."""
    merged: Schema = {}
    properties: Schema = {}
    required = []
    for node in nodes:
        merged |= {key: value for key, value in node.items() if key not in ("$ref", "allOf")}
        for name, schema in properties_of(node).items():
            properties[name] = {"allOf": [properties[name], schema]} if name in properties else schema
        required += required_names(node)
    return merged | {"properties": properties, "required": required}


def union_of_objects(alternatives: list[Schema]) -> Schema:
    """Return one node with the properties of all the alternatives. It requires what they all require."""
    schemas_by_name: dict[str, list[Any]] = {}
    for alternative in alternatives:
        for name, schema in properties_of(alternative).items():
            schemas_by_name.setdefault(name, []).append(schema)
    properties = {name: {"anyOf": schemas} for name, schemas in schemas_by_name.items()}

    required = required_names(alternatives[0]) if alternatives else []
    for alternative in alternatives[1:]:
        also_required = set(required_names(alternative))
        required = [name for name in required if name in also_required]
    return {"properties": properties, "required": required}
