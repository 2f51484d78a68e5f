"""Finds the error, its message and its status in the many shapes of JSON that servers send."""

import re
from http import HTTPStatus
from typing import Any

_MAX_MESSAGE_CHARS = 600
_MAX_CODE_CHARS = 100
# An error in a stream may have a word for its code or type. These are the statuses that such words mean.
_STATUS_BY_CODE_PATTERN = (
    (r"rate_limit.*", 429),
    (r"authentication_error|invalid_api_key", 401),
    (r"permission_error", 403),
    (r"request_too_large", 413),
    (r"(model_)?not_found(_error)?", 404),
    (r"invalid_.*|.*(image|policy).*", 400),
)


def error_in_event(event: dict[str, Any]) -> Any:
    """The error that an event of a stream reports, or None."""
    if event.get("type") == "response.failed":
        # Only the error is returned, since the event's other fields repeat the request.
        return event["response"].get("error") or "no reason was given"
    if error := event.get("error"):
        return error
    if event.get("object") == "error" or event.get("type") in ("error", "response.error"):
        return event

    has_bare_message = isinstance(event.get("message"), str) and "choices" not in event
    has_error_code = event.get("code") not in (None, 0, HTTPStatus.OK)
    return event if has_bare_message and has_error_code else None


def status_of_stream_error(error: Any) -> int:
    """The HTTP status that an error in a stream would have had by itself. It is 500 if nothing tells."""
    if not isinstance(error, dict):
        return 500

    for field in ("code", "status_code", "status", "type"):
        code = str(error.get(field))[:_MAX_CODE_CHARS]  # Gateways write a status as a string too.
        if re.fullmatch(r"[45]\d\d", code):
            return int(code)
        for pattern, status in _STATUS_BY_CODE_PATTERN:
            if re.fullmatch(pattern, code):
                return status
    return 500


def error_message_in(body: Any) -> str:
    """The message in an error body, however deeply it is wrapped in lists and objects."""
    while True:
        match body:
            # A router sends its own message and its provider's.
            case {"message": str(message), "metadata": {"raw": str(provider_message)}}:
                return f"{message}: {provider_message}"[:_MAX_MESSAGE_CHARS]
            case {"message": str(message), "metadata": {"reason": str(reason)}}:
                return f"{message} ({reason})"[:_MAX_MESSAGE_CHARS]
            case [inner, *_] | {"error": inner} | {"message": inner} | {"detail": inner} if inner:
                body = inner
            case _:
                return str(body)[:_MAX_MESSAGE_CHARS]
