"""Routes each ACP method to its handler, and turns the handlers' errors into ACP errors."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ValidationError

from acp_server.protocol import schema
from acp_server.protocol.error_codes import INTERNAL_ERROR, INVALID_PARAMS, error_code_for
from acp_server.protocol.sdk import MessageRouter, RequestError, Route
from acp_server.v1.base_handlers import BaseHandlers
from acp_server.v1.handlers import HandlersV1
from agent.base.errors import EXPECTED_ERRORS, unexpected_error

log = logging.getLogger(__name__)

RequestT = TypeVar("RequestT", bound=BaseModel)

_MAX_LISTED_PROBLEMS = 5
_MAX_ERROR_CHARS = 2_000


def build_v1_router(handlers: HandlersV1) -> MessageRouter:
    return build_router(
        handlers,
        route("initialize", schema.InitializeRequest, handlers.initialize),
        route("authenticate", schema.AuthenticateRequest, handlers.authenticate),
        route("logout", schema.LogoutRequest, handlers.logout),
        route("session/new", schema.NewSessionRequest, handlers.new_session),
        route("session/load", schema.LoadSessionRequest, handlers.load_session),
        route("session/resume", schema.ResumeSessionRequest, handlers.resume_session),
        route("session/fork", schema.ForkSessionRequest, handlers.fork_session),
        route("session/set_mode", schema.SetSessionModeRequest, handlers.set_mode),
        route(
            "session/set_config_option",
            schema.SetSessionConfigOptionSelectRequest,
            handlers.set_config_option,
        ),
        route("session/prompt", schema.PromptRequest, handlers.prompt),
    )


def build_router(handlers: BaseHandlers, *version_routes: Route) -> MessageRouter:
    """A router with the routes of one version of ACP, and those that are the same in all versions."""
    common_routes = (
        route("session/list", schema.ListSessionsRequest, handlers.list_sessions),
        route("session/close", schema.SessionRequest, handlers.close_session),
        route("session/delete", schema.SessionRequest, handlers.delete_session),
        route("session/cancel", schema.SessionRequest, handlers.cancel, "notification"),
        route("document/didSave", schema.DidSaveDocumentNotification, handlers.did_save, "notification"),
    )
    router = MessageRouter()
    for method_route in (*version_routes, *common_routes):
        router.add_route(method_route)
    return router


def route(
    method: str,
    request_type: type[RequestT],
    handler: Callable[[RequestT], Awaitable[Any]],
    kind: Literal["request", "notification"] = "request",
) -> Route:
    """A route that validates the params as `request_type`, and turns `handler`'s errors into ACP's."""

    async def handle(params: Any) -> Any:
        request = _validate(request_type, {} if params is None else params)
        try:
            return await handler(request)
        except EXPECTED_ERRORS as error:
            raise RequestError(error_code_for(error), str(error)) from error
        except Exception as error:
            log.exception("%s failed unexpectedly", method)
            raise RequestError(INTERNAL_ERROR, str(unexpected_error(error))) from error

    return Route(method, handle, kind)


def _validate(request_type: type[RequestT], params: Any) -> RequestT:
    """Parse `params`, or raise a RequestError that names the fields which are wrong."""
    try:
        return request_type.model_validate(params)
    except ValidationError as error:
        problems = []
        for problem in error.errors()[:_MAX_LISTED_PROBLEMS]:
            field = ".".join(map(str, problem["loc"])) or "params"
            problems.append(f"{field}: {problem['msg']}")
        message = f"Invalid params. {'; '.join(problems)}"
        raise RequestError(INVALID_PARAMS, message[:_MAX_ERROR_CHARS]) from error
