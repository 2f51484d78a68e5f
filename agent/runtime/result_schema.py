"""Checks a role's JSON Schema, and the role's result against it. Everything here blocks.

jsonschema is slow to import, so import this module only when it is needed.
"""

import json
import re
import subprocess
from collections.abc import Iterator
from typing import Any

from jsonschema import SchemaError
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

from agent.runtime import result_validation
from agent.runtime.result_validation import MAX_PROBLEM_CHARS, validate_result
from tools.process.launch import run_blocking
from tools.process.python_command import python_command

Schema = dict[str, Any]
Place = list[str | int]  # The keys and indexes that lead to a part of a JSON value.

_DEADLINE_S = 5.0
_MAX_DEPTH = 50

# In a schema's JSON, this finds the keywords that can make validation take without end.
_MAY_RUN_LONG = re.compile(r'"(pattern|patternProperties|\$ref|\$dynamicRef|\$recursiveRef)":')
# In a schema's JSON, this finds a reference to another document.
_EXTERNAL_REFERENCE = re.compile(r'"\$(dynamicRef|ref)": "(?!#)')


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


def find_result_problem(text: str, schema: Schema) -> str:
    """Return why the reply `text` does not fit `schema`, or "" if it does.

    A regular expression holds the GIL and cannot be stopped, so a check that may run long gets a process.
    """
    if not _MAY_RUN_LONG.search(json.dumps(schema)):
        return validate_result(text, schema)

    command = python_command(result_validation.__file__, str(2 * _DEADLINE_S))
    arguments = json.dumps([text, schema]).encode()
    try:
        child = run_blocking(command, stdin=arguments, timeout_s=_DEADLINE_S)
        child.check_returncode()
        return str(json.loads(child.stdout))
    except subprocess.TimeoutExpired:
        return f"checking it took over {_DEADLINE_S:g} s; a pattern or $ref of the schema is too slow on it"
    except (subprocess.CalledProcessError, OSError, ValueError) as error:
        return f"it could not be checked: {error}"[:MAX_PROBLEM_CHARS]
