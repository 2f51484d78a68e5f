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
from talaria.frontends.serve.access_files import load_or_create_token, new_secret, publish_address, token_file
from talaria.frontends.serve.access_guard import AccessMiddleware, is_loopback, normalise_origin
from talaria.frontends.serve.dashboard.routes import dashboard_routes, sign_in_page
from talaria.frontends.serve.webhooks.routes import webhook_routes
from talaria.frontends.serve.websocket import acp_route
from tools.process.marks import COMMAND_MARK_VARIABLE

_SHUTDOWN_GRACE_S = 5
_NO_JOBS = "This runs no jobs: `talaria worker` sorts the inbox and runs them."
_EXPOSED_WARNING = (
    "Other machines can reach this address, and it has no TLS. Put a proxy with TLS before it. "
    "They can send only webhooks: the dashboard and ACP are for loopback alone."
)
_LOOPBACK_FOR_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


async def serve(host: Host, interface: str, port: int, origins: Sequence[str], *, new_token: bool) -> None:
    """Serve webhooks, ACP over WebSocket and the dashboard, until a stop signal comes."""
    origins = [normalise_origin(origin) for origin in origins]
    # This read makes an unusable ledger fail now, and not when a webhook arrives.
    await InboxStore(host.ledger).recent(limit=1)
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # It would log each malformed form.
    max_message_bytes = (await load_limits(host)).message_bytes

    with _open_listener(interface, port) as listener:
        bound_ip, port = listener.getsockname()[:2]
        url = f"http://{_host_and_port(bound_ip, port)}"
        client_ip = _LOOPBACK_FOR_WILDCARD.get(bound_ip, bound_ip)  # Clients on this machine connect to it.
        takes_local_clients = is_loopback(client_ip)

        token = load_or_create_token(host.home, replace=new_token)
        address = ResidentAddress(
            _host_and_port(client_ip, port), new_secret(), new_secret(), max_message_bytes
        )
        tokens = (token, address.key)
        host.credentials.secrets.update(tokens)

        async with ResidentServer(host, __version__) as resident:
            app = await _make_app(host, resident, address, url)
            server = _make_server(AccessMiddleware(app, tokens, origins), max_message_bytes)

            def stop_server() -> None:
                server.should_exit = True

            publication = (
                publish_address(host.home, address)
                if takes_local_clients
                else nullcontext(enter_result=False)
            )
            with publication as is_published, on_stop_signals(stop_server):
                if not is_loopback(bound_ip):
                    _report(_EXPOSED_WARNING)
                if takes_local_clients:
                    dashboard_origins = [f"http://{address.authority}", *origins]
                    _report_dashboard_urls(host, dashboard_origins, token, is_published=is_published)
                _report(f"Listening on {url}. {_NO_JOBS}")

                await server.serve([listener])
                # The sessions are shut down inside this block, where a second signal still does no harm.
                await resident.open_sessions.shut_down()


async def _make_app(host: Host, resident: ResidentServer, address: ResidentAddress, url: str) -> Starlette:
    routes = [
        *await webhook_routes(host, url, _report),
        acp_route(resident, address),
        *dashboard_routes(host, resident),
        Route("/", _sign_in),
    ]
    return Starlette(routes=routes)


async def _sign_in(_: Request) -> Response:
    return sign_in_page()


def _make_server(app: AccessMiddleware, max_message_bytes: int) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        http="h11",  # Unlike httptools, h11 limits the size of headers.
        ws="websockets-sansio",
        ws_max_size=2 * max_message_bytes,  # A message just over the limit must still get an answer.
        ws_per_message_deflate=False,
        ws_ping_interval=30,
        ws_ping_timeout=120,
        proxy_headers=False,
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_GRACE_S,
    )
    return uvicorn.Server(config)


def _report_dashboard_urls(host: Host, origins: Sequence[str], token: str, *, is_published: bool) -> None:
    """Print where the dashboard is.

    The token is shown only to a person: not to a service's log, nor to a command that the agent ran.
    """
    shows_token = sys.stderr and sys.stderr.isatty() and not host.environ.get(COMMAND_MARK_VARIABLE)
    fragment = f"#token={token}" if shows_token else ""
    for origin in origins:
        _report(f"Dashboard: {origin}/{fragment}")

    if not shows_token:
        _report(f"Its token is in {token_file(host.home)}.")
    if not is_published:
        _report("Another `talaria serve` runs for this home, and editors and terminals attach to that one.")


def _host_and_port(name: str, port: int) -> str:
    return f"[{name}]:{port}" if ":" in name else f"{name}:{port}"


def _open_listener(interface: str, port: int) -> socket.socket:
    interface = interface.strip().strip("[]")
    try:
        family = socket.AF_INET6 if ":" in interface else socket.AF_INET
        # An empty name, as from a variable that is not set, would mean every interface.
        return socket.create_server((interface or "127.0.0.1", port), family=family)
    except (OSError, TypeError) as error:  # A name that cannot be encoded raises TypeError.
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise AgentError(
            f"Cannot listen on {interface!a}, port {port}: {reason}. Choose another --port or --host."
        ) from error


def _report(message: str) -> None:
    """Print a line for whoever runs the server."""
    with suppress(OSError):  # A closed terminal must not fail a request that has been stored.
        print(visible(message), file=sys.stderr, flush=True)
