"""Who may reach the resident host: this machine, under its own name, from its own pages, with a token."""

import hmac
import ipaddress
import re
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from agent.base.errors import BadRequestError

_TOKEN_PROTOCOL = "talaria.token."  # a browser can set no header on a WebSocket
_OWN_NAME = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d{1,5})?")
_USUAL_PORTS = {"http": 80, "https": 443}


class AccessGuard:
    """Webhooks pass, since each has its own signature."""

    def __init__(self, app: ASGIApp, tokens: Collection[str], origins: Collection[str]) -> None:
        self._app = app
        self._tokens = [token.encode() for token in tokens]
        self._origins = origins
        self._names = {origin.partition("://")[2] for origin in origins}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_webhook = scope["type"] == "http" and scope["path"].startswith("/webhooks/")
        if is_webhook or not (refusal := self._refusal(HTTPConnection(scope))):
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})  # which is answered with 403
        else:
            status, reason = refusal
            headers = {"www-authenticate": "Bearer"} if status == 401 else None
            await JSONResponse({"error": reason}, status, headers)(scope, receive, send)

    def _refusal(self, request: HTTPConnection) -> tuple[int, str] | None:
        name, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        if not (request.client and is_loopback(request.client.host)):
            return 403, "Only webhooks are taken from other machines."
        if not (_OWN_NAME.fullmatch(name) or name in self._names):
            return 403, "That is not a name of this server. Behind a proxy, start it with --origin."
        own = [f"http://{name}"] if _OWN_NAME.fullmatch(name) else []
        if origin is not None and origin.lower() not in (*own, *self._origins):
            return 403, "Pages of another origin may not use this server."
        is_sign_in = request.scope.get("method") in ("GET", "HEAD") and request.scope["path"] == "/"
        if is_sign_in or any(map(self._is_token, _offered(request))):
            return None
        return 401, "This needs the token that `talaria serve` shows."

    def _is_token(self, offer: str) -> bool:
        return any(hmac.compare_digest(offer.encode(errors="replace"), token) for token in self._tokens)


def is_loopback(address: str) -> bool:
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return False
    return (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback


def normalise_origin(given: str) -> str:
    """As a browser would send it."""
    try:
        url = urlsplit(given.strip().lower())
        name, port = (url.hostname or "").encode("idna").decode(), url.port
    except ValueError:
        name, port = "", None
    if not re.fullmatch(r"[\w.:-]+", name) or url.scheme not in _USUAL_PORTS or url.path.strip("/"):
        raise BadRequestError(f"--origin takes an address such as https://box.example.net, unlike {given!a}.")
    name = f"[{name}]" if ":" in name else name
    return f"{url.scheme}://{name}" + ("" if port in (None, _USUAL_PORTS[url.scheme]) else f":{port}")


def _offered(request: HTTPConnection) -> list[str]:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    protocols = [each for each in request.scope.get("subprotocols", ()) if each.startswith(_TOKEN_PROTOCOL)]
    return [token.strip()] * (scheme.lower() == "bearer") + [
        each.removeprefix(_TOKEN_PROTOCOL) for each in protocols[:1]
    ]
