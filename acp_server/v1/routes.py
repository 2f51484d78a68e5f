"""Which method goes to which handler, and how each of our errors becomes an ACP error."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypeVar

from acp.exceptions import RequestError
from acp.router import MessageRouter, Route
from pydantic import BaseModel, ValidationError

from acp_server.protocol import schema
from acp_server.v1.base_handlers import CommonHandlers
from acp_server.v1.handlers import Handlers
from agent.base.errors import EXPECTED, BadRequestError, NoModelError, ShutdownError, unexpected
from sessions.ledger.errors import UnknownSessionError

log = logging.getLogger(__name__)

R = TypeVar("R", bound=BaseModel)

_INVALID_PARAMS = -32602
_INTERNAL_ERROR = -32603
SHUTTING_DOWN = -32010
_CODES = {
    BadRequestError: _INVALID_PARAMS,
    NoModelError: -32000,
    UnknownSessionError: -32002,
    ShutdownError: SHUTTING_DOWN,
}


def build_router(handlers: Handlers) -> MessageRouter:
    return router_of(
        handlers,
        route("initialize", schema.InitializeRequest, handlers.initialize),
        route("authenticate", schema.AuthenticateRequest, handlers.authenticate),
        route("logout", schema.LogoutRequest, handlers.logout),
        route("session/new", schema.NewSessionRequest, handlers.new),
        route("session/load", schema.LoadSessionRequest, handlers.load),
        route("session/resume", schema.ResumeSessionRequest, handlers.resume),
        route("session/fork", schema.ForkSessionRequest, handlers.fork),
        route("session/set_mode", schema.SetSessionModeRequest, handlers.set_mode),
        route(
            "session/set_config_option",
            schema.SetSessionConfigOptionSelectRequest,
            handlers.set_config_option,
        ),
        route("session/prompt", schema.PromptRequest, handlers.prompt),
    )


def router_of(handlers: CommonHandlers, *own: Route) -> MessageRouter:
    """A version's `own` routes, with those that are the same in all."""
    router = MessageRouter()
    for each in (
        *own,
        route("session/list", schema.ListSessionsRequest, handlers.list),
        route("session/close", schema.AboutSession, handlers.close),
        route("session/delete", schema.AboutSession, handlers.delete),
        route("session/cancel", schema.AboutSession, handlers.cancel, "notification"),
        route("document/didSave", schema.DidSaveDocumentNotification, handlers.saved, "notification"),
    ):
        router.add_route(each)
    return router


def code_of(error: Exception) -> int:
    return _CODES.get(type(error), _INTERNAL_ERROR)


def route(
    method: str,
    request_type: type[R],
    handler: Callable[[R], Awaitable[Any]],
    kind: Literal["request", "notification"] = "request",
) -> Route:
    async def handle(params: Any) -> Any:
        request = _validate(request_type, {} if params is None else params)
        try:
            return await handler(request)
        except EXPECTED as error:
            raise RequestError(code_of(error), str(error)) from error
        except Exception as error:
            log.exception("%s failed unexpectedly", method)
            raise RequestError(_INTERNAL_ERROR, str(unexpected(error))) from error

    return Route(method, handle, kind)


def _validate(request_type: type[R], params: Any) -> R:
    try:
        return request_type.model_validate(params)
    except ValidationError as error:
        faults = [
            f"{'.'.join(map(str, fault['loc'])) or 'params'}: {fault['msg']}" for fault in error.errors()[:5]
        ]
        raise RequestError(_INVALID_PARAMS, f"Invalid params. {'; '.join(faults)}"[:2_000]) from error
