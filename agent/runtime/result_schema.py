"""Checks a role's JSON Schema, and the role's result against it. Everything here blocks.

jsonschema is slow to import, so import this module only when it is needed. The module also runs as a script,
so it imports nothing of Talaria's.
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
Place = list[str | int]  # The keys and indexes that lead to a part of a JSON value.

_DEADLINE_S = 5.0
_MAX_DEPTH = 50
_MAX_PROBLEM_CHARS = 500

# In a schema's JSON, this finds the keywords that can make validation take without end.
_MAY_RUN_LONG = re.compile(r'"(pattern|patternProperties|\$ref|\$dynamicRef|\$recursiveRef)":')
# In a schema's JSON, this finds a reference to another document.
_EXTERNAL_REFERENCE = re.compile(r'"\$(dynamicRef|ref)": "(?!#)')
# This captures the text inside a Markdown code block that is marked as JSON, or not marked at all.
_JSON_CODE_BLOCK = re.compile(r"(?ms)^```(?:json)?[^\S\n]*$(.*?)^```")


def find_schema_problem(schema: Schema) -> tuple[Place, str] | None:
    """Return where `schema` is invalid and why, or None if it is valid."""
    if any(len(place) > _MAX_DEPTH for place, _ in _walk(schema, [])):
        return [], f"it is nested more than {_MAX_DEPTH} deep"
    try:
        validator_for(schema).check_schema(schema)
        if _EXTERNAL_REFERENCE.search(json.dumps(schema)):
            return [], "a $ref must point into the schema itself"
        return _find_broken_reference(schema)
    except SchemaError as error:
        return list(error.absolute_path), error.message
    except Exception as error:  # noqa: BLE001 - such as a $schema that is no URL, or a huge pattern
        return [], str(error)


def _walk(value: Any, place: Place) -> Iterator[tuple[Place, Any]]:
    """Yield `value` and everything nested in it, each with its place."""
    yield place, value
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _walk(part, [*place, key])
    elif isinstance(value, list):
        for index, part in enumerate(value):
            yield from _walk(part, [*place, index])


def _find_broken_reference(schema: Schema) -> tuple[Place, str] | None:
    """Return the place of a reference that leads to no valid schema, with a message, or None."""
    # The parts of a schema cannot be hashed, so they are known by their `id`.
    unvisited_places = {id(part): place for place, part in _walk(schema, []) if isinstance(part, dict)}
    valid_targets: set[int] = set()

    specification = specification_with(schema.get("$schema", ""), default=DRAFT202012)
    root: Resource[Any] = specification.create_resource(schema)
    pending = [(root, Registry[Any]().resolver_with_root(root))]
    while pending:
        resource, resolver = pending.pop()
        place = unvisited_places.pop(id(resource.contents), None)
        if place is None:
            continue
        pending += [(part, resolver.in_subresource(part)) for part in resource.subresources()]

        for keyword in ("$ref", "$dynamicRef"):
            if keyword not in resource.contents:
                continue
            reference = resource.contents[keyword]
            try:
                target = resolver.lookup(reference)
                if id(target.contents) not in valid_targets:
                    validator_for(schema).check_schema(target.contents)
            except (Unresolvable, SchemaError, ValueError, TypeError):
                return [*place, keyword], f"there is no schema at {reference!r}"
            valid_targets.add(id(target.contents))
            pending.append((specification.create_resource(target.contents), target.resolver))
    return None


def parse_result(text: str) -> Any:
    """Parse a reply as JSON, or its last code block, since models like to use one. Raises ValueError."""
    code_blocks = _JSON_CODE_BLOCK.findall(text)
    try:
        return json.loads(code_blocks[-1] if code_blocks else text)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


def find_result_problem(text: str, schema: Schema) -> str:
    """Return why the reply `text` does not fit `schema`, or "" if it does.

    A regular expression holds the GIL and cannot be stopped, so a check that may run long gets a process.
    """
    if not _MAY_RUN_LONG.search(json.dumps(schema)):
        return _validate_result(text, schema)

    command = [sys.executable, "-E", "-P", __file__]
    arguments = json.dumps([text, schema]).encode()
    try:
        child = subprocess.run(command, input=arguments, capture_output=True, timeout=_DEADLINE_S, check=True)
        return str(json.loads(child.stdout))
    except subprocess.TimeoutExpired:
        return f"checking it took over {_DEADLINE_S:g} s; a pattern or $ref of the schema is too slow on it"
    except (subprocess.CalledProcessError, OSError, ValueError) as error:
        return f"it could not be checked: {error}"[:_MAX_PROBLEM_CHARS]


def _validate_result(text: str, schema: Schema) -> str:
    """Do the work of `find_result_problem` in this process, with no time limit."""
    try:
        validator = validator_for(schema)(schema, registry=Registry())  # An empty registry fetches nothing.
        mismatch = best_match(validator.iter_errors(parse_result(text)))
    except ValueError as error:
        return f"it is not JSON: {error}"
    except Exception as error:  # noqa: BLE001 - such as a $ref that leads to itself
        return f"the schema cannot be followed: {error}"[:_MAX_PROBLEM_CHARS]
    return f"at {mismatch.json_path}: {mismatch.message}"[:_MAX_PROBLEM_CHARS] if mismatch else ""


if __name__ == "__main__":
    faulthandler.dump_traceback_later(2 * _DEADLINE_S, exit=True)  # The parent may be killed meanwhile.
    result_text, result_schema = json.load(sys.stdin.buffer)
    print(json.dumps(_validate_result(result_text, result_schema)))
