"""Decides who may reach the server: this machine, under a known name, from its own pages, with a token."""

import hmac
import ipaddress
import re
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from agent.base.errors import BadRequestError

# A browser can set no header on a WebSocket, so it sends the token as a subprotocol with this prefix.
_TOKEN_PROTOCOL_PREFIX = "talaria.token."
# A Host header that names this machine, with an optional port.
_LOOPBACK_HOST = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d{1,5})?")
_DEFAULT_PORTS = {"http": 80, "https": 443}
_POLICY_VIOLATION = 1008  # Closing a WebSocket with this code before accepting it sends HTTP 403.


@dataclass(frozen=True)
class _AccessDenial:
    status: int
    reason: str


class AccessMiddleware:
    """ASGI middleware that refuses everyone else. Webhooks pass, since each has its own signature."""

    def __init__(self, app: ASGIApp, tokens: Collection[str], origins: Collection[str]) -> None:
        self._app = app
        self._tokens = [token.encode() for token in tokens]
        self._origins = origins
        self._proxy_hosts = {origin.partition("://")[2] for origin in origins}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_webhook = scope["type"] == "http" and scope["path"].startswith("/webhooks/")
        denial = None if is_webhook else self._check_access(HTTPConnection(scope))
        if denial is None:
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": _POLICY_VIOLATION})
        else:
            headers = {"www-authenticate": "Bearer"} if denial.status == 401 else None
            response = JSONResponse({"error": denial.reason}, denial.status, headers)
            await response(scope, receive, send)

    def _check_access(self, request: HTTPConnection) -> _AccessDenial | None:
        """Check a request's peer, Host header, origin and token. Return None if it may pass."""
        if not (request.client and is_loopback(request.client.host)):
            return _AccessDenial(403, "Only webhooks are taken from other machines.")

        host = request.headers.get("host", "").lower()
        allowed_origins = list(self._origins)
        if _LOOPBACK_HOST.fullmatch(host):
            allowed_origins.append(f"http://{host}")
        elif host not in self._proxy_hosts:
            return _AccessDenial(
                403, "That is not a name of this server. Behind a proxy, start it with --origin."
            )

        origin = request.headers.get("origin")
        if origin is not None and origin.lower() not in allowed_origins:
            return _AccessDenial(403, "Pages of another origin may not use this server.")

        is_sign_in_page = request.scope.get("method") in ("GET", "HEAD") and request.scope["path"] == "/"
        if is_sign_in_page or any(map(self._is_valid_token, _offered_tokens(request))):
            return None
        return _AccessDenial(401, "This needs the token that `talaria serve` shows.")

    def _is_valid_token(self, offered: str) -> bool:
        return any(hmac.compare_digest(offered.encode(errors="replace"), token) for token in self._tokens)


def is_loopback(address: str) -> bool:
    """Return whether `address` is a loopback IP address, including an IPv4 one that is mapped into IPv6."""
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return False
    if isinstance(parsed, ipaddress.IPv6Address) and parsed.ipv4_mapped:
        return parsed.ipv4_mapped.is_loopback
    return parsed.is_loopback


def normalise_origin(text: str) -> str:
    """Return the value of `--origin` as a browser would send it in the Origin header."""
    invalid = BadRequestError(f"--origin takes an address such as https://box.example.net, unlike {text!a}.")
    try:
        url = urlsplit(text.strip().lower())
        host = (url.hostname or "").encode("idna").decode()
        port = url.port
    except ValueError:
        raise invalid from None
    if not re.fullmatch(r"[\w.:-]+", host) or url.scheme not in _DEFAULT_PORTS or url.path.strip("/"):
        raise invalid

    if ":" in host:  # An IPv6 address is written in brackets.
        host = f"[{host}]"
    port_suffix = "" if port in (None, _DEFAULT_PORTS[url.scheme]) else f":{port}"
    return f"{url.scheme}://{host}{port_suffix}"


def _offered_tokens(request: HTTPConnection) -> list[str]:
    """Return the request's bearer token, and the token in its first WebSocket subprotocol that has one."""
    tokens = []
    scheme, _, bearer_token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        tokens.append(bearer_token.strip())

    for protocol in request.scope.get("subprotocols", ()):
        if protocol.startswith(_TOKEN_PROTOCOL_PREFIX):
            tokens.append(protocol.removeprefix(_TOKEN_PROTOCOL_PREFIX))
            break
    return tokens
