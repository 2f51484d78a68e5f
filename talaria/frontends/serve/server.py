"""The HTTP server, and the application that it serves."""

import logging
import socket
import sys
from collections.abc import Sequence
from contextlib import nullcontext, suppress

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from acp_server.protocol.limits import load_limits
from acp_server.resident.address import ResidentAddress
from acp_server.resident.server import ResidentServer
from agent.base.errors import AgentError
from agent.base.signals import on_stop_signals
from agent.host.host import Host
from agent.transcript.visible_text import visible
from sessions.stores.inbox import InboxStore
from talaria import __version__
from talaria.frontends.serve.access_files import new_secret, published, token_file, token_of
from talaria.frontends.serve.access_guard import AccessGuard, is_loopback, normalise_origin
from talaria.frontends.serve.dashboard.routes import dashboard_routes, sign_in_page
from talaria.frontends.serve.webhooks.routes import webhook_routes
from talaria.frontends.serve.websocket import acp_route
from tools.process.marks import COMMAND_MARK_VARIABLE

_GRACE_S = 5
_NO_JOBS = "This runs no jobs: `talaria worker` sorts the inbox and runs them."
_EXPOSED = (
    "Other machines can reach this address, and it has no TLS. Put a proxy with TLS before it. "
    "They can send only webhooks: the dashboard and ACP are for loopback alone."
)
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


async def serve(host: Host, interface: str, port: int, origins: Sequence[str], *, new_token: bool) -> None:
    origins = [normalise_origin(each) for each in origins]
    await InboxStore(host.ledger).recent(
        limit=1
    )  # a ledger that cannot be used fails now, and not at a sender
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # it logs each malformed form
    most_bytes = (await load_limits(host)).message_bytes
    with _listen(interface, port) as listener:
        bound, port = listener.getsockname()[:2]
        url, own = f"http://{_authority(bound, port)}", _LOOPBACK_OF.get(bound, bound)
        token = token_of(host.home, anew=new_token)
        address = ResidentAddress(_authority(own, port), new_secret(), new_secret(), most_bytes)
        host.credentials.secrets.update((token, address.key))
        async with ResidentServer(host, __version__) as resident:
            routes = [
                *await webhook_routes(host, url, _tell),
                acp_route(resident, address),
                *dashboard_routes(host, resident),
                Route("/", _sign_in),
            ]
            server = _server_of(
                AccessGuard(Starlette(routes=routes), (token, address.key), origins), most_bytes
            )
            with (
                published(host.home, address) if is_loopback(own) else nullcontext(False) as is_published,
                on_stop_signals(lambda: setattr(server, "should_exit", True)),
            ):
                if not is_loopback(bound):
                    _tell(_EXPOSED)
                if is_loopback(own):
                    _tell_way_in(host, [f"http://{address.authority}", *origins], token, is_published)
                _tell(f"Listening on {url}. {_NO_JOBS}")
                await server.serve([listener])
                await resident.open_sessions.shut_down()  # while a second signal still does no harm


async def _sign_in(_: Request) -> Response:
    return sign_in_page()


def _server_of(app: AccessGuard, most_bytes: int) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        http="h11",  # which, unlike httptools, limits the size of headers
        ws="websockets-sansio",
        ws_max_size=2 * most_bytes,  # so that a message just over the limit is still answered
        ws_per_message_deflate=False,
        ws_ping_interval=30,
        ws_ping_timeout=120,
        proxy_headers=False,
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_GRACE_S,
    )
    return uvicorn.Server(config)


def _tell_way_in(host: Host, sites: Sequence[str], token: str, is_published: bool) -> None:
    """The token is shown only to a person: not to a service's log, nor to a command that the agent ran."""
    is_shown = sys.stderr and sys.stderr.isatty() and not host.environ.get(COMMAND_MARK_VARIABLE)
    for site in sites:
        _tell(f"Dashboard: {site}/" + (f"#token={token}" if is_shown else ""))
    if not is_shown:
        _tell(f"Its token is in {token_file(host.home)}.")
    if not is_published:
        _tell("Another `talaria serve` runs for this home, and editors and terminals attach to that one.")


def _authority(name: str, port: int) -> str:
    return f"[{name}]:{port}" if ":" in name else f"{name}:{port}"


def _listen(interface: str, port: int) -> socket.socket:
    interface = interface.strip().strip("[]")
    try:
        family = socket.AF_INET6 if ":" in interface else socket.AF_INET
        # An empty name, as from a variable that is not set, would mean every interface.
        return socket.create_server((interface or "127.0.0.1", port), family=family)
    except (OSError, TypeError) as error:  # the latter for a name that cannot be encoded
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise AgentError(
            f"Cannot listen on {interface!a}, port {port}: {reason}. Choose another --port or --host."
        ) from error


def _tell(message: str) -> None:
    with suppress(OSError):  # a closed terminal must not fail a request that is stored
        print(visible(message), file=sys.stderr, flush=True)
