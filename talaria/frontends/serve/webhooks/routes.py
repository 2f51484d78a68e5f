"""The routes that take signed requests into the inbox."""

import asyncio
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from agent.base.errors import AgentError, ConfigError
from agent.config.tables.webhooks import Webhook
from agent.host.host import Host
from agent.services.inbox.rules import job_spec_for_rule
from agent.services.inbox.secrets import read_route_secret
from sessions.ledger.errors import LedgerError
from sessions.stores.inbox import InboxStore
from talaria.frontends.serve.webhooks.senders import VERIFIERS, WebhookRequest
from talaria.frontends.serve.webhooks.signatures import WebhookRefusedError

BODY_TIMEOUT_S = 30.0

_REPORT_INTERVAL_S = 10  # The same refusal is reported no more often than this, since anyone can cause one.
_MAX_PARSING_THREADS = 2  # Each route has this many, so that what is slow to read holds up no other route.


@dataclass
class WebhookReceiver:
    """Handles the requests to one webhook's route."""

    name: str
    webhook: Webhook
    secret: str = field(repr=False)
    inbox: InboxStore
    report: Callable[[str], None]
    _muted_until: dict[str, float] = field(default_factory=dict)
    _thread_slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_MAX_PARSING_THREADS))

    async def receive(self, request: Request) -> Response:
        try:
            return await self._verify_and_store(request)
        except WebhookRefusedError as error:
            self._report_throttled(f"refused with {error.status}. {error}")
            return _error_response(error.status, str(error))
        except LedgerError as error:
            self._report_throttled(f"refused with 503. {error}")
            return _error_response(503, "It could not be stored. Send it again later.")
        except ClientDisconnect:
            return _error_response(400, "The body was cut short.")

    async def _verify_and_store(self, request: Request) -> Response:
        """Check a request's signature, add it to the inbox, and return the answer that its sender expects."""
        webhook = self.webhook
        body = await self._read_body(request)
        unverified = WebhookRequest(request.headers, body, self.secret, webhook.signature_header)
        async with self._thread_slots:
            delivery = await asyncio.to_thread(VERIFIERS[webhook.kind], unverified)
        if isinstance(delivery, Response):
            self._report_throttled("answered a handshake.")
            return delivery

        item = await self.inbox.add(
            self.name,
            delivery.replay_keys,
            delivery.content,
            per_minute=webhook.per_minute,
            keep=webhook.keep,
        )
        match item:
            case "too_fast":
                raise WebhookRefusedError(
                    429, f"This route takes {webhook.per_minute:,} a minute (per_minute)."
                )
            case "full":
                raise WebhookRefusedError(
                    503, f"{webhook.keep:,} items wait to be sorted. Run `talaria worker`."
                )
            case "replay":
                self._report_throttled("dropped a replay.")
                return delivery.make_response(None)
        self.report(f"{self.name}: stored {item.id}.")
        return delivery.make_response(item.id)

    async def _read_body(self, request: Request) -> bytes:
        """Read a request's body, and refuse it as soon as it is too large or too slow."""
        max_bytes = self.webhook.body_bytes
        too_large = WebhookRefusedError(413, f"The body is over {max_bytes:,} bytes (body_bytes).")
        if int(request.headers.get("content-length", 0)) > max_bytes:
            raise too_large

        body = bytearray()
        try:
            async with asyncio.timeout(BODY_TIMEOUT_S):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > max_bytes:
                        raise too_large
        except TimeoutError as error:
            raise WebhookRefusedError(408, f"The body did not arrive within {BODY_TIMEOUT_S:g} s.") from error
        return bytes(body)

    def _report_throttled(self, message: str) -> None:
        """Report a message to the operator, unless the same one was reported a moment ago."""
        now = time.monotonic()
        if now >= self._muted_until.get(message, 0):
            self._muted_until[message] = now + _REPORT_INTERVAL_S
            self.report(f"{self.name}: {message}")


def _error_response(status: int, message: str) -> Response:
    # A 413 leaves the connection open, and the server discards the rest of the body. Hanging up would keep
    # the answer from the sender.
    headers = {}
    if status == 408:
        headers["connection"] = "close"
    elif status in (429, 503):
        headers["retry-after"] = "60"
    return JSONResponse({"error": message}, status, headers)


async def webhook_routes(host: Host, server_url: str, report: Callable[[str], None]) -> list[Route]:
    """Return the routes of the user's webhooks that have a secret.

    `report` is given a line about each webhook now, and about its requests later.
    """
    webhooks = (await host.settings()).settings.webhooks
    if not webhooks:
        report(f"There are no webhooks. Add a [webhooks.NAME] table to {host.home.config}.")

    routes = []
    for name, webhook in webhooks.items():
        try:
            secret = await _load_secret(host, name, webhook)
        except ConfigError as error:
            report(f"{name}: no route. {error}")
            continue

        receiver = WebhookReceiver(name, webhook, secret, InboxStore(host.ledger), report)
        path = f"/webhooks/{name}"
        # A trailing slash has a route too: senders follow no redirect, and behind a proxy one leads to http.
        routes.append(Route(path, receiver.receive, methods=["POST"]))
        routes.append(Route(f"{path}/", receiver.receive, methods=["POST"]))
        report(f"{name}: takes {webhook.kind} at {server_url}{path}")
        await _report_broken_rules(host, name, webhook, report)
    return routes


async def _report_broken_rules(
    host: Host, name: str, webhook: Webhook, report: Callable[[str], None]
) -> None:
    """Report each of a webhook's rules whose job could not be created."""
    for rule_name, rule in webhook.rules.items():
        if rule.ignore:
            continue
        try:
            await job_spec_for_rule(host, rule)
        except AgentError as error:
            report(f"{name}: the rule {rule_name} would fail. {error}")


async def _load_secret(host: Host, name: str, webhook: Webhook) -> str:
    """Return a webhook's secret. Raises ConfigError if it is missing, or of the wrong form."""
    variable = webhook.secret_variable_for(name)
    secret = await asyncio.to_thread(read_route_secret, name, variable, host.credentials)
    if not secret:
        raise ConfigError(f"It has no secret: set {variable}, or run `talaria inbox secret {name}`.")
    if webhook.kind == "discord" and not re.fullmatch(r"[0-9a-fA-F]{64}", secret):
        raise ConfigError("Its secret must be the Discord app's public key, which is 64 hex digits.")
    return secret
