"""The codes of JSON-RPC errors, and which of them each of Talaria's errors is sent as."""

from agent.base.errors import BadRequestError, NoModelError, ShutdownError
from sessions.ledger.errors import UnknownSessionError

METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
AUTH_REQUIRED = -32000  # Talaria sends it when no model is set up, so that editors offer to sign in.
RESOURCE_NOT_FOUND = -32002
SHUTTING_DOWN = -32010  # This one is Talaria's own.

_CODES = {
    BadRequestError: INVALID_PARAMS,
    NoModelError: AUTH_REQUIRED,
    UnknownSessionError: RESOURCE_NOT_FOUND,
    ShutdownError: SHUTTING_DOWN,
}


def error_code_for(error: Exception) -> int:
    return _CODES.get(type(error), INTERNAL_ERROR)
