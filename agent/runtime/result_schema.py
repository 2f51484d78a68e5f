"""Holds a role's result against its JSON Schema. jsonschema is slow to import, so only this does.

It also runs as a script, so it imports nothing of Talaria's. This blocks.
"""

import faulthandler
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from jsonschema import SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

Schema = dict[str, Any]
Place = list[str | int]

_DEADLINE_S = 5.0
_MOST_DEPTH = 50
_MAY_RUN_LONG = re.compile(r'"(pattern|patternProperties|\$ref|\$dynamicRef|\$recursiveRef)":')


def find_schema_problem(schema: Schema) -> tuple[Place, str] | None:
    """Where the schema is wrong, and how."""
    if any(len(place) > _MOST_DEPTH for place, _ in _parts(schema, [])):
        return [], f"it is nested more than {_MOST_DEPTH} deep"
    try:
        validator_for(schema).check_schema(schema)
        if re.search(r'"\$(dynamicRef|ref)": "(?!#)', json.dumps(schema)):
            return [], "a $ref must point into the schema itself"
        return _fault_in_references(schema)
    except SchemaError as error:
        return list(error.absolute_path), error.message
    except Exception as error:  # noqa: BLE001 - as from a $schema that is no address, or a pattern too large
        return [], str(error)


def _parts(value: Any, place: Place) -> Iterator[tuple[Place, Any]]:
    yield place, value
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _parts(part, [*place, key])


def _fault_in_references(schema: Schema) -> tuple[Place, str] | None:
    places = {id(part): place for place, part in _parts(schema, []) if isinstance(part, dict)}
    draft = specification_with(schema.get("$schema", ""), default=DRAFT202012)
    root: Resource[Any] = draft.create_resource(schema)
    waiting, checked = [(root, Registry[Any]().resolver_with_root(root))], set[int]()
    while waiting:
        resource, resolver = waiting.pop()
        if (place := places.pop(id(resource.contents), None)) is None:
            continue
        waiting += [(part, resolver.in_subresource(part)) for part in resource.subresources()]
        for key in (key for key in ("$ref", "$dynamicRef") if key in resource.contents):
            try:
                target = resolver.lookup(resource.contents[key])
                if id(target.contents) not in checked:
                    validator_for(schema).check_schema(target.contents)
            except (Unresolvable, SchemaError, ValueError, TypeError):
                return [*place, key], f"there is no schema at {resource.contents[key]!r}"
            checked.add(id(target.contents))
            waiting.append((draft.create_resource(target.contents), target.resolver))
    return None


def parse_result(text: str) -> Any:
    """Raises ValueError. Models like to put JSON in a fence, and a word before it."""
    fenced = re.findall(r"(?ms)^```(?:json)?[^\S\n]*$(.*?)^```", text)
    try:
        return json.loads(fenced[-1] if fenced else text)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


def find_result_problem(text: str, schema: Schema) -> str:
    """Empty if it fits. A match holds the GIL and cannot be stopped, so it gets a process of its own."""
    if not _MAY_RUN_LONG.search(json.dumps(schema)):
        return _fault_in_result(text, schema)
    command, given = [sys.executable, "-E", "-P", __file__], json.dumps([text, schema]).encode()
    try:
        child = subprocess.run(command, input=given, capture_output=True, timeout=_DEADLINE_S, check=True)
        return str(json.loads(child.stdout))
    except subprocess.TimeoutExpired:
        return f"checking it took over {_DEADLINE_S:g} s; a pattern or $ref of the schema is too slow on it"
    except (subprocess.CalledProcessError, OSError, ValueError) as trouble:
        return f"it could not be checked: {trouble}"[:500]


def _fault_in_result(text: str, schema: Schema) -> str:
    try:
        error = best_match(validator_for(schema)(schema, registry=Registry()).iter_errors(parse_result(text)))
    except ValueError as trouble:
        return f"it is not JSON: {trouble}"
    except Exception as trouble:  # noqa: BLE001 - as from a $ref that leads to itself
        return f"the schema cannot be followed: {trouble}"[:500]
    return f"at {error.json_path}: {error.message}"[:500] if error else ""


if __name__ == "__main__":
    faulthandler.dump_traceback_later(2 * _DEADLINE_S, exit=True)  # in case the parent is killed
    print(json.dumps(_fault_in_result(*json.load(sys.stdin.buffer))))
