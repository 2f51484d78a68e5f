"""JSON-RPC messages as bytes, and the answers to those that cannot be read."""

import json
import re
from typing import Any

from sessions.ledger.hash_chain import storable

Json = dict[str, Any]

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
EDGE_BYTES = 512  # at each end of a message, where its id is looked for

_ID = rb'"id"\s*:\s*(-?\d{1,18}|"[\w.:-]{0,200}")\s*[,}]'
_LINE_BREAKS = re.compile("[\x85\u2028\u2029]")  # legal in JSON, but some clients split lines at them


class UnreadableError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


def too_long(most_bytes: int) -> UnreadableError:
    return UnreadableError(
        INVALID_REQUEST, f"The message is longer than {most_bytes:,} bytes (limits.message_bytes)."
    )


def encode(message: Json) -> bytes:
    text = json.dumps(message, ensure_ascii=False, separators=(",", ":"))
    if not text.isascii():
        text = _LINE_BREAKS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
    return text.encode(errors="replace")


def refusal_of(line: bytes, error: UnreadableError) -> tuple[Json, bool]:
    """An error under the message's own id where that can be told, so that nobody waits for ever.

    And whether it is for us, in place of the answer to a request of ours.
    """
    head, *body = re.split(rb'"(params|result|error)"\s*:', line[:EDGE_BYTES], maxsplit=1)
    found = re.search(_ID, head) or re.search(_ID + rb"[^{}\[\]]*}?\s*$", line[-EDGE_BYTES:])
    is_ours = bool(found and body and body[0] != b"params")
    message_id = json.loads(found[1]) if found and (is_ours or error.code != PARSE_ERROR) else None
    return {"jsonrpc": "2.0", "id": message_id, "error": {"code": error.code, "message": str(error)}}, is_ours


def decode(line: bytes, most_depth: int) -> Json:
    too_deep = UnreadableError(
        INVALID_REQUEST, f"The message is nested over {most_depth} deep (limits.message_depth)."
    )
    try:
        message = json.loads(line.decode("utf-8-sig"), parse_constant=int)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise UnreadableError(PARSE_ERROR, f"The line is not JSON: {error}") from error
    if line.count(b"{") + line.count(b"[") > most_depth and _is_deeper(message, most_depth):
        raise too_deep
    if b"\\ud" in line or b"\\uD" in line:
        message = json.loads(storable(json.dumps(message, ensure_ascii=False)))

    if not isinstance(message, dict):
        raise UnreadableError(
            INVALID_REQUEST, "A message must be one JSON object; batches are not supported."
        )
    is_call = isinstance(message.get("method"), str)
    is_answer = "method" not in message and ("result" in message or isinstance(message.get("error"), dict))
    if not (is_call or is_answer) or type(message.get("id")) not in (int, str, type(None)):
        raise UnreadableError(
            INVALID_REQUEST, "A message needs a method, a result or an error, and a plain id."
        )
    return message


def _is_deeper(value: object, most: int) -> bool:
    level = [value]
    for _ in range(most + 1):
        level = [item for item in level if isinstance(item, dict | list)]
        if not level:
            return False
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]  # type: ignore[attr-defined]
    return True
