"""The HTTP server, and the application that it serves."""

import ipaddress
import logging
import socket
import sys
from contextlib import suppress

import uvicorn
from starlette.applications import Starlette

from agent.errors import AgentError
from agent.host import Host
from agent.signals import on_stop_signals
from sessions.inbox import Inbox
from talaria.serve.webhooks import Tell, webhook_routes
from talaria.terminal import visible

_GRACE_S = 5


async def make_app(host: Host, address: str, tell: Tell) -> Starlette:
    return Starlette(routes=await webhook_routes(host, address, tell))


async def serve(host: Host, interface: str, port: int) -> None:
    await Inbox(host.ledger).recent(limit=1)  # a ledger that cannot be used fails now, and not at a sender
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # it logs each malformed form
    with _listen(interface, port) as listener:
        bound, port = listener.getsockname()[:2]
        address = f"http://[{bound}]:{port}" if ":" in bound else f"http://{bound}:{port}"
        config = uvicorn.Config(
            await make_app(host, address, _tell),
            http="h11",  # which, unlike httptools, limits the size of headers
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=_GRACE_S,
        )
        server = uvicorn.Server(config)
        if not ipaddress.ip_address(bound).is_loopback:
            _tell("Other machines can reach this address, and it has no TLS. Put a proxy with TLS before it.")
        with on_stop_signals(lambda: setattr(server, "should_exit", True)):
            _tell(
                f"Listening on {address}. This runs no jobs: `talaria worker` sorts the inbox and runs them."
            )
            await server.serve([listener])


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
