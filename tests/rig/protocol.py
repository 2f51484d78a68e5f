"""Checks a message against its own definition in the official schema. The root schema is too loose."""

import json
from functools import cache
from pathlib import Path

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

SCHEMA = Path(__file__).with_name("acp_schema") / "schema.json"

_DEFINITIONS = json.loads(SCHEMA.read_text(encoding="utf-8"))["$defs"]
_UPDATES = {
    option["properties"]["sessionUpdate"]["const"]: option
    for option in _DEFINITIONS["SessionUpdate"]["oneOf"]
}


@cache
def _validator(method, is_response, update):
    if method == "session/fork":  # not stable yet; its draft has the fields of this one
        name = "NewSessionResponse"
    elif method is None:
        name = "Error"
    else:
        (name,) = (
            name
            for name, definition in _DEFINITIONS.items()
            if definition.get("x-method") == method and name.endswith("Response") == is_response
        )
    # Narrowing the union to the variant that the message names is as strict, and many times faster.
    definitions = {**_DEFINITIONS, "SessionUpdate": _UPDATES[update]} if update else _DEFINITIONS
    return Draft202012Validator({"$ref": f"#/$defs/{name}", "$defs": definitions})


def violation(message, answered_method=None):
    """What is wrong with a message that the agent sent, or None."""
    if message.get("jsonrpc") != "2.0" or sum(key in message for key in ("method", "result", "error")) != 1:
        return f"not JSON-RPC: {message}"
    if "method" in message:
        update = message["params"].get("update", {}).get("sessionUpdate")
        validator, value = _validator(message["method"], False, update), message["params"]
    elif "error" in message:
        validator, value = _validator(None, False, None), message["error"]
    else:
        validator, value = _validator(answered_method, True, None), message["result"]
    error = best_match(validator.iter_errors(value))
    return error and f"{error.json_path}: {error.message} in {str(message)[:500]}"
