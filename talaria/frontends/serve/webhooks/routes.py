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
from talaria.frontends.serve.webhooks.senders import SENDERS, Post
from talaria.frontends.serve.webhooks.signatures import RefusedError

BODY_TIMEOUT_S = 30.0

_QUIET_S = 10  # between reports of like refusals, which anyone can cause

Tell = Callable[[str], None]


@dataclass
class Receiver:
    name: str
    webhook: Webhook
    secret: str = field(repr=False)
    inbox: InboxStore
    tell: Tell
    _told: dict[str, float] = field(default_factory=dict)
    _threads: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(2))

    async def receive(self, request: Request) -> Response:
        try:
            return await self._take(request)
        except RefusedError as error:
            self._report(f"refused with {error.status}. {error}")
            return _refusal(error.status, str(error))
        except LedgerError as error:
            self._report(f"refused with 503. {error}")
            return _refusal(503, "It could not be stored. Send it again later.")
        except ClientDisconnect:
            return _refusal(400, "The body was cut short.")

    async def _take(self, request: Request) -> Response:
        webhook = self.webhook
        post = Post(request.headers, await self._read(request), self.secret, webhook.signature_header)
        async with self._threads:  # so that what is slow to read holds up no other route
            arrival = await asyncio.to_thread(SENDERS[webhook.kind], post)
        if isinstance(arrival, Response):
            self._report("answered a handshake.")
            return arrival
        item = await self.inbox.add(
            self.name, arrival.keys, arrival.content, per_minute=webhook.per_minute, keep=webhook.keep
        )
        match item:
            case "too_fast":
                raise RefusedError(429, f"This route takes {webhook.per_minute:,} a minute (per_minute).")
            case "full":
                raise RefusedError(503, f"{webhook.keep:,} items wait to be sorted. Run `talaria worker`.")
            case "replay":
                self._report("dropped a replay.")
                return arrival.answer(None)
        self.tell(f"{self.name}: stored {item.id}.")
        return arrival.answer(item.id)

    async def _read(self, request: Request) -> bytes:
        most, body = self.webhook.body_bytes, bytearray()
        too_large = RefusedError(413, f"The body is over {most:,} bytes (body_bytes).")
        if int(request.headers.get("content-length", 0)) > most:
            raise too_large
        try:
            async with asyncio.timeout(BODY_TIMEOUT_S):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > most:
                        raise too_large
        except TimeoutError as error:
            raise RefusedError(408, f"The body did not arrive within {BODY_TIMEOUT_S:g} s.") from error
        return bytes(body)

    def _report(self, message: str) -> None:
        if (now := time.monotonic()) >= self._told.get(message, 0):
            self._told[message] = now + _QUIET_S
            self.tell(f"{self.name}: {message}")


def _refusal(status: int, message: str) -> Response:
    """After a 413 the server discards the rest. To hang up would keep the answer from a sender."""
    wait = {"retry-after": "60"}
    headers = {408: {"connection": "close"}, 429: wait, 503: wait}.get(status)
    return JSONResponse({"error": message}, status, headers)


async def webhook_routes(host: Host, address: str, tell: Tell) -> list[Route]:
    """Those of each of the user's webhooks that has a secret. `tell` hears of each, and later of requests."""
    routes, webhooks = [], (await host.settings()).settings.webhooks
    if not webhooks:
        tell(f"There are no webhooks. Add a [webhooks.NAME] table to {host.home.config}.")
    for name, webhook in webhooks.items():
        try:
            secret = await _usable_secret(host, name, webhook)
        except ConfigError as error:
            tell(f"{name}: no route. {error}")
            continue
        receiver = Receiver(name, webhook, secret, InboxStore(host.ledger), tell)
        path = f"/webhooks/{name}"
        # Senders follow no redirect, and behind a proxy one would lead to http.
        routes += [Route(each, receiver.receive, methods=["POST"]) for each in (path, f"{path}/")]
        tell(f"{name}: takes {webhook.kind} at {address}{path}")
        for rule_name, rule in webhook.rules.items():
            try:
                if not rule.ignore:
                    await job_spec_for_rule(host, rule)
            except AgentError as error:
                tell(f"{name}: the rule {rule_name} would fail. {error}")
    return routes


async def _usable_secret(host: Host, name: str, webhook: Webhook) -> str:
    variable = webhook.secret_variable_for(name)
    if not (secret := await asyncio.to_thread(read_route_secret, name, variable, host.credentials)):
        raise ConfigError(f"It has no secret: set {variable}, or run `talaria inbox secret {name}`.")
    if webhook.kind == "discord" and not re.fullmatch(r"[0-9a-fA-F]{64}", secret):
        raise ConfigError("Its secret must be the Discord app's public key, which is 64 hex digits.")
    return secret
