"""The dashboard's routes. All but the sign-in page are behind the server's access guard."""

import json
import logging
import secrets
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from acp_server.resident.server import ResidentServer
from agent.base.errors import EXPECTED_ERRORS, BadRequestError, unexpected_error
from agent.host.host import Host
from sessions.ledger.errors import UnknownSessionError
from talaria.frontends.serve.dashboard.decisions import DecisionsApi
from talaria.frontends.serve.dashboard.providers import ProvidersApi
from talaria.frontends.serve.dashboard.receipt_reader import ReceiptReader
from talaria.frontends.serve.dashboard.records import RecordsApi
from talaria.frontends.serve.dashboard.timeline import TimelineApi
from talaria.frontends.serve.dashboard.usage import UsageApi

log = logging.getLogger(__name__)

_HERE = Path(__file__).parent
_MAX_BODY_BYTES = 100_000
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)

P = TypeVar("P", bound=BaseModel)


def sign_in_page() -> Response:
    """Return the page that needs no token. It holds no data: its script finds the token and loads the app."""
    nonce = secrets.token_urlsafe(16)
    page = (_HERE / "sign_in.html").read_text("utf-8").replace("NONCE", nonce)
    return HTMLResponse(
        page, headers={**_HEADERS, "Content-Security-Policy": _CONTENT_SECURITY_POLICY.format(nonce=nonce)}
    )


def dashboard_routes(host: Host, resident: ResidentServer) -> list[BaseRoute]:
    """Return the routes of the dashboard's JSON API and of its static files."""
    records = RecordsApi(host, resident)
    decisions = DecisionsApi(host, resident)
    reader = ReceiptReader(host, resident)
    providers = ProvidersApi(reader)
    api = [
        _api_route("GET", "waiting", decisions.count_waiting),
        _api_route("GET", "approvals", decisions.list_approvals),
        _api_route("POST", "approvals", decisions.answer_approval),
        _api_route("GET", "proposals", decisions.list_proposals),
        _api_route("POST", "proposals", decisions.decide_proposal),
        _api_route("GET", "folders", records.list_folders),
        _api_route("GET", "sessions", records.list_sessions),
        _api_route("GET", "session", records.get_session),
        _api_route("GET", "receipts", TimelineApi(reader).list_latest_turns),
        _api_route("GET", "receipt", records.get_receipt),
        _api_route("GET", "verdict", records.get_verdict),
        _api_route("GET", "jobs", records.list_jobs),
        _api_route("GET", "schedules", records.list_schedules),
        _api_route("GET", "inbox", records.list_inbox),
        _api_route("GET", "payload", records.get_payload),
        _api_route("GET", "usage", UsageApi(reader).report),
        _api_route("GET", "providers", providers.list_statuses),
        _api_route("POST", "providers", providers.check_provider),
    ]
    files = StaticFiles(directory=_HERE / "static")
    return [
        Mount("/dashboard/api", routes=api),
        Mount("/dashboard/static", files, middleware=[Middleware(GZipMiddleware, compresslevel=5)]),
    ]


def _api_route(method: str, name: str, handler: Callable[[P], Awaitable[object]]) -> Route:
    """Make a route that answers with what `handler` returns, or with its error, as JSON.

    The request is validated with the model that the handler's only parameter is annotated with.
    """
    model: type[P] = next(iter(handler.__annotations__.values()))

    async def respond(request: Request) -> Response:
        try:
            parameters = await _parse_parameters(request, model)
            return _json_response(200, await handler(parameters))
        except EXPECTED_ERRORS as error:
            return _json_response(_status_for(error), {"error": str(error)})
        except Exception as error:
            log.exception("The dashboard's %s failed", name)
            return _json_response(500, {"error": str(unexpected_error(error))})

    return Route(f"/{name}", respond, methods=[method])


def _status_for(error: Exception) -> int:
    if isinstance(error, UnknownSessionError):
        return 404
    if isinstance(error, BadRequestError):
        return 400
    return 409


async def _parse_parameters(request: Request, model: type[P]) -> P:
    """Validate a POST's JSON body, or another request's query. Raises BadRequestError."""
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_BODY_BYTES:
            raise BadRequestError(f"The request is longer than {_MAX_BODY_BYTES:,} bytes.")

    try:
        if request.method == "POST":
            return model.model_validate_json(body)
        return model.model_validate(dict(request.query_params))
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"]))[:100] or "The request"
        raise BadRequestError(f"{field}: {problem['msg']}.") from error


def _json_response(status: int, value: object) -> Response:
    """Respond with JSON in ASCII, since a file's name or a payload may hold what UTF-8 cannot encode."""
    return Response(json.dumps(value), status, _HEADERS, "application/json")
