"""Turns a tool's parameters into the smallest JSON Schema that describes them to a model."""

from functools import cache
from typing import Any

from pydantic import BaseModel

_KEPT_KEYWORDS = ("type", "description", "enum", "required")


@cache
def compact_schema(parameters: type[BaseModel]) -> dict[str, Any]:
    """Return the schema without references, titles, defaults or anything else that only costs tokens."""
    # This builds the model under a lock. `model_json_schema` would not take it, and threads race here.
    parameters.model_rebuild()
    schema = parameters.model_json_schema()
    return _simplify(schema, schema.get("$defs", {}))


def _simplify(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """Inline each `$ref` from `definitions`, and drop the keywords that are not needed, recursively."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return _simplify(definitions[name], definitions)
    if "anyOf" in schema:  # It is `X | None`, and leaving the value out says the same as null.
        schema = {**schema["anyOf"][0], **schema}

    simple = {keyword: value for keyword, value in schema.items() if keyword in _KEPT_KEYWORDS}
    if "properties" in schema:
        simple["properties"] = {
            name: _simplify(property_schema, definitions)
            for name, property_schema in schema["properties"].items()
        }
    if "items" in schema:
        simple["items"] = _simplify(schema["items"], definitions)
    return simple
