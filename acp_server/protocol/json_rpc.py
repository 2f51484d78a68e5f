"""Encodes and decodes JSON-RPC messages, and builds the error response to one that cannot be read."""

import json
import re
from dataclasses import dataclass
from typing import Any

from sessions.ledger.hash_chain import storable

Json = dict[str, Any]

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
EDGE_BYTES = 512  # The id of an unreadable message is looked for in this many bytes at each of its ends.

# An "id" member whose value, the group, is an integer or a plain string.
_ID_MEMBER = rb'"id"\s*:\s*(-?\d{1,18}|"[\w.:-]{0,200}")\s*[,}]'
# The same where no object or array follows it, so that it belongs to the outermost object.
_TRAILING_ID_MEMBER = _ID_MEMBER + rb"[^{}\[\]]*}?\s*$"
# The key that starts a message's payload, inside which an "id" would be something else's.
_PAYLOAD_KEY = rb'"(params|result|error)"\s*:'
# These are legal in JSON strings, but some clients split lines at them.
_UNICODE_LINE_BREAKS = re.compile("[\x85\u2028\u2029]")


class UnreadableMessageError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Refusal:
    """The error response that an unreadable message gives rise to."""

    response: Json
    # True if the unreadable message was the answer to a request of ours. Then `response` is not sent, but
    # stands in for that answer.
    answers_our_request: bool


def is_request(message: Json) -> bool:
    """Whether the message expects a response, which notifications and responses do not."""
    return "method" in message and "id" in message


def is_response(message: Json) -> bool:
    return "method" not in message


def too_long_error(max_bytes: int) -> UnreadableMessageError:
    return UnreadableMessageError(
        INVALID_REQUEST, f"The message is longer than {max_bytes:,} bytes (limits.message_bytes)."
    )


def encode(message: Json) -> bytes:
    """The message as one line of UTF-8, without a line ending."""
    text = json.dumps(message, ensure_ascii=False, separators=(",", ":"))
    if not text.isascii():
        text = _UNICODE_LINE_BREAKS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
    return text.encode(errors="replace")


def decode(line: bytes, max_depth: int) -> Json:
    """Parse and check one message. Raises UnreadableMessageError."""
    try:
        # `int` refuses NaN and Infinity, which Python's parser would otherwise accept.
        message = json.loads(line.decode("utf-8-sig"), parse_constant=int)
    except RecursionError:
        raise _too_deep_error(max_depth) from None
    except ValueError as error:
        raise UnreadableMessageError(PARSE_ERROR, f"The line is not JSON: {error}") from error

    may_be_too_deep = line.count(b"{") + line.count(b"[") > max_depth
    if may_be_too_deep and _is_nested_deeper_than(message, max_depth):
        raise _too_deep_error(max_depth)

    may_have_lone_surrogate = b"\\ud" in line or b"\\uD" in line
    if may_have_lone_surrogate:
        message = json.loads(storable(json.dumps(message, ensure_ascii=False)))
    return _require_json_rpc_shape(message)


def build_refusal(line: bytes, error: UnreadableMessageError) -> Refusal:
    """Answer an unreadable message, under its own id if that can be found, so that nobody waits for ever."""
    head, *payload = re.split(_PAYLOAD_KEY, line[:EDGE_BYTES], maxsplit=1)
    id_match = re.search(_ID_MEMBER, head) or re.search(_TRAILING_ID_MEMBER, line[-EDGE_BYTES:])
    answers_our_request = bool(id_match and payload and payload[0] != b"params")

    message_id = None  # JSON-RPC requires a null id in the response to a request that does not parse.
    if id_match and (answers_our_request or error.code != PARSE_ERROR):
        message_id = json.loads(id_match[1])

    response = {"jsonrpc": "2.0", "id": message_id, "error": {"code": error.code, "message": str(error)}}
    return Refusal(response, answers_our_request)


def _require_json_rpc_shape(message: object) -> Json:
    if not isinstance(message, dict):
        raise UnreadableMessageError(
            INVALID_REQUEST, "A message must be one JSON object; batches are not supported."
        )

    is_call = isinstance(message.get("method"), str)
    has_outcome = "result" in message or isinstance(message.get("error"), dict)
    is_answer = is_response(message) and has_outcome
    has_plain_id = type(message.get("id")) in (int, str, type(None))
    if not (is_call or is_answer) or not has_plain_id:
        raise UnreadableMessageError(
            INVALID_REQUEST, "A message needs a method, a result or an error, and a plain id."
        )
    return message


def _too_deep_error(max_depth: int) -> UnreadableMessageError:
    return UnreadableMessageError(
        INVALID_REQUEST, f"The message is nested over {max_depth} deep (limits.message_depth)."
    )


def _is_nested_deeper_than(value: object, max_depth: int) -> bool:
    """Walks the JSON value a level at a time, because recursion could overflow the stack."""
    level = [value]
    for _ in range(max_depth + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = []
        for container in containers:
            level.extend(container.values() if isinstance(container, dict) else container)
    return True
