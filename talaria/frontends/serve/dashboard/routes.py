"""The dashboard's addresses. All but the sign-in page are behind the server's guard."""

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
from talaria.frontends.serve.dashboard.decisions import Decisions
from talaria.frontends.serve.dashboard.providers import Providers
from talaria.frontends.serve.dashboard.receipt_reader import ReceiptReader
from talaria.frontends.serve.dashboard.records import Records
from talaria.frontends.serve.dashboard.timeline import Timeline
from talaria.frontends.serve.dashboard.usage import UsageApi

log = logging.getLogger(__name__)

_HERE = Path(__file__).parent
_MOST_BODY_BYTES = 100_000
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_POLICY = (
    "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)

P = TypeVar("P", bound=BaseModel)


def sign_in_page() -> Response:
    """It holds no data. Its script finds the token, and with that fetches the application."""
    nonce = secrets.token_urlsafe(16)
    page = (_HERE / "sign_in.html").read_text("utf-8").replace("NONCE", nonce)
    return HTMLResponse(page, headers={**_HEADERS, "Content-Security-Policy": _POLICY.format(nonce=nonce)})


def dashboard_routes(host: Host, resident: ResidentServer) -> list[BaseRoute]:
    records, decisions, reader = (
        Records(host, resident),
        Decisions(host, resident),
        ReceiptReader(host, resident),
    )
    providers = Providers(reader)
    api = [
        _route("GET", "waiting", decisions.waiting),
        _route("GET", "approvals", decisions.approvals),
        _route("POST", "approvals", decisions.answer),
        _route("GET", "proposals", decisions.proposals),
        _route("POST", "proposals", decisions.decide),
        _route("GET", "folders", records.folders),
        _route("GET", "sessions", records.sessions),
        _route("GET", "session", records.session),
        _route("GET", "receipts", Timeline(reader).latest),
        _route("GET", "receipt", records.receipt),
        _route("GET", "verdict", records.verdict),
        _route("GET", "jobs", records.jobs),
        _route("GET", "schedules", records.schedules),
        _route("GET", "inbox", records.inbox),
        _route("GET", "payload", records.payload),
        _route("GET", "usage", UsageApi(reader).report),
        _route("GET", "providers", providers.statuses),
        _route("POST", "providers", providers.check),
    ]
    files = StaticFiles(directory=_HERE / "static")
    return [
        Mount("/dashboard/api", routes=api),
        Mount("/dashboard/static", files, middleware=[Middleware(GZipMiddleware, compresslevel=5)]),
    ]


def _route(method: str, name: str, answer: Callable[[P], Awaitable[object]]) -> Route:
    """`answer` is given the query or the body, as the model that its parameter is declared to be."""
    model: type[P] = next(iter(answer.__annotations__.values()))

    async def respond(request: Request) -> Response:
        try:
            return _json(200, await answer(await _parameters(request, model)))
        except EXPECTED_ERRORS as error:
            is_unknown, is_bad = isinstance(error, UnknownSessionError), isinstance(error, BadRequestError)
            return _json(404 if is_unknown else 400 if is_bad else 409, {"error": str(error)})
        except Exception as error:
            log.exception("The dashboard's %s failed", name)
            return _json(500, {"error": str(unexpected_error(error))})

    return Route(f"/{name}", respond, methods=[method])


async def _parameters(request: Request, model: type[P]) -> P:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MOST_BODY_BYTES:
            raise BadRequestError(f"The request is longer than {_MOST_BODY_BYTES:,} bytes.")
    try:
        if request.method == "POST":
            return model.model_validate_json(body)
        return model.model_validate(dict(request.query_params))
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))[:100] or "The request"
        raise BadRequestError(f"{field}: {first['msg']}.") from error


def _json(status: int, value: object) -> Response:
    """In ASCII, since a file's name or a payload may hold what UTF-8 cannot."""
    return Response(json.dumps(value), status, _HEADERS, "application/json")
