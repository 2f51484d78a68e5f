"""Reads the errors that servers send."""

import re
from typing import Any

# For an error in a stream, whose code or type is a word.
_STATUSES = (
    (r"rate_limit.*", 429),
    (r"authentication_error|invalid_api_key", 401),
    (r"permission_error", 403),
    (r"request_too_large", 413),
    (r"(model_)?not_found(_error)?", 404),
    (r"invalid_.*|.*(image|policy).*", 400),
)


def error_in_event(event: dict[str, Any]) -> Any:
    """The error that an event of a stream reports, or None."""
    if event.get("type") == "response.failed":  # whose other fields repeat the request
        return event["response"].get("error") or "no reason was given"
    if error := event.get("error"):
        return error
    if event.get("object") == "error" or event.get("type") in ("error", "response.error"):
        return event
    is_bare_error = isinstance(event.get("message"), str) and "choices" not in event
    return event if is_bare_error and event.get("code") not in (None, 0, 200) else None


def status_of_stream_error(error: Any) -> int:
    """The HTTP status that an error in a stream would have had by itself."""
    if not isinstance(error, dict):
        return 500
    for field in ("code", "status_code", "status", "type"):
        value = str(error.get(field))[:100]  # gateways write a status as a string too
        if re.fullmatch(r"[45]\d\d", value):
            return int(value)
        for pattern, status in _STATUSES:
            if re.fullmatch(pattern, value):
                return status
    return 500


def describe_error(body: Any) -> str:
    """The message in an error body, in any of the shapes that servers give it."""
    while True:
        match body:
            case {"message": str(message), "metadata": {"raw": str(raw)}}:  # a router's, and its provider's
                return f"{message}: {raw}"[:600]
            case {"message": str(message), "metadata": {"reason": str(reason)}}:
                return f"{message} ({reason})"[:600]
            case [first, *_] | {"error": first} | {"message": first} | {"detail": first} if first:
                body = first
            case _:
                return str(body)[:600]
