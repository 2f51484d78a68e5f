"""Each kind of sender: how it signs, what tells its repeats, and what answer it needs. This blocks."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from starlette.responses import JSONResponse, Response

from agent.config.tables.webhooks import WebhookKind
from sessions.ledger.hash_chain import storable
from sessions.stores.inbox import InboxContent
from talaria.frontends.serve.webhooks import mail
from talaria.frontends.serve.webhooks.bodies import field, read_body
from talaria.frontends.serve.webhooks.signatures import (
    check_age,
    check_ed25519,
    check_hmac,
    fingerprint,
    stamp_of,
)

_FRESH_S = 5 * 60
_DISCORD_FRESH_S = 15 * 60  # it retries for 10 minutes
_MAILGUN_FRESH_S = 12 * 3600  # it retries for 8 hours
# With these anyone could answer as the app.
_REPLY_SECRETS = ("token", "bot_access_token", "response_url", "response_urls")
_DISCORD_EPHEMERAL = 64

Answer = Callable[[str | None], Response]  # given the item's id, or None for a replay


@dataclass(frozen=True)
class Post:
    headers: Mapping[str, str]  # by names in any case
    body: bytes
    secret: str
    signature_header: str | None

    def header(self, name: str) -> str:
        return self.headers.get(name, "").strip()


def _usual_answer(item_id: str | None) -> Response:
    return JSONResponse({"id": item_id, "replay": item_id is None})


@dataclass(frozen=True)
class Arrival:
    """The first of its `keys` is made only of what the signature covers."""

    content: InboxContent
    keys: tuple[str, ...]
    answer: Answer = _usual_answer


def _check_generic(post: Post) -> bytes:
    """Returns what was signed."""
    if place := post.signature_header:
        check_hmac(post.secret, post.body, post.header(place).removeprefix("sha256="), place)
        return post.body
    stamp = stamp_of(post.header("X-Talaria-Timestamp"), "X-Talaria-Timestamp")
    signed, place = stamp + b"." + post.body, "X-Talaria-Signature"
    check_hmac(post.secret, signed, post.header(place).removeprefix("sha256="), place)
    check_age(stamp, _FRESH_S)
    return signed


def _hmac(post: Post) -> Arrival:
    keys = [fingerprint(_check_generic(post))]
    if key := post.header("Idempotency-Key"):  # a retry is signed afresh
        keys.append(f"key:{fingerprint(key)}")
    payload = read_body(post.body)
    return Arrival(
        InboxContent(event=field(payload, "event") or field(payload, "type"), payload=payload), tuple(keys)
    )


def _github(post: Post) -> Arrival | Response:
    """X-GitHub-Delivery is not signed, so it cannot tell a replay."""
    place = "X-Hub-Signature-256"
    check_hmac(post.secret, post.body, post.header(place).removeprefix("sha256="), place)
    event, payload = post.header("X-GitHub-Event"), read_body(post.body)
    if event == "ping" or field(payload, "zen"):
        return JSONResponse({"pong": True})
    return Arrival(InboxContent(event=event, payload=payload), (fingerprint(post.body),))


def _slack(post: Post) -> Arrival | Response:
    if re.match(rb"(token=\w*&)?ssl_check=1(&|$)", post.body):  # it tests the certificate unsigned
        return Response()
    stamp = stamp_of(post.header("X-Slack-Request-Timestamp"), "X-Slack-Request-Timestamp")
    place = "X-Slack-Signature"
    check_hmac(post.secret, b"v0:%s:%s" % (stamp, post.body), post.header(place).removeprefix("v0="), place)
    check_age(stamp, _FRESH_S)
    payload = _without_secrets(read_body(post.body))
    if field(payload, "type") == "url_verification":
        return JSONResponse({"challenge": storable(field(payload, "challenge"))})
    keys = (fingerprint(field(payload, "event_id") or post.body),)
    if command := field(payload, "command"):
        return Arrival(
            InboxContent(event=command, payload=payload),
            keys,
            lambda item_id: JSONResponse({"response_type": "ephemeral", "text": _receipt(item_id)}),
        )
    event = field(payload, "event", "type") or field(payload, "type")
    return Arrival(InboxContent(event=event, payload=payload), keys, lambda _: Response())


def _discord(post: Post) -> Arrival | Response:
    """Interactions and webhook events are signed alike, but numbered and answered differently."""
    stamp = stamp_of(post.header("X-Signature-Timestamp"), "X-Signature-Timestamp")
    check_ed25519(post.secret, stamp + post.body, post.header("X-Signature-Ed25519"), "X-Signature-Ed25519")
    check_age(stamp, _DISCORD_FRESH_S)
    payload = _without_secrets(read_body(post.body))
    keys, no_content = (fingerprint(post.body),), Response(status_code=204, media_type="application/json")
    if event := field(payload, "event", "type"):
        return Arrival(InboxContent(event=event, payload=payload), keys, lambda _: no_content)
    match field(payload, "type"):
        case "0":  # the PING of webhook events
            return no_content
        case "1":  # the PING of interactions
            return JSONResponse({"type": 1})
        case "4":  # a command that is still being typed
            return JSONResponse({"type": 8, "data": {"choices": []}})
    name = field(payload, "data", "name")
    return Arrival(
        InboxContent(event=f"/{name}" if name else field(payload, "data", "custom_id"), payload=payload),
        keys,
        lambda item_id: JSONResponse(
            {"type": 4, "data": {"content": _receipt(item_id), "flags": _DISCORD_EPHEMERAL}}
        ),
    )


def _email(post: Post) -> Arrival:
    _check_generic(post)
    return Arrival(
        InboxContent(event="email", payload=mail.from_message(post.body)), (fingerprint(post.body),)
    )


def _mailgun(post: Post) -> Arrival:
    """It signs a time and a token, and not the message. So each token is good for one message only."""
    fields, files = mail.read_form(post.header("Content-Type"), post.body)
    stamp = stamp_of(fields.get("timestamp", b"").decode("latin-1"), "The field timestamp")
    token, signature = fields.get("token", b""), fields.get("signature", b"").decode("latin-1")
    check_hmac(post.secret, stamp + token, signature, "The field signature")
    check_age(stamp, _MAILGUN_FRESH_S)
    return Arrival(
        InboxContent(event="email", payload=mail.from_mailgun(fields, files)), (fingerprint(token),)
    )


def _without_secrets(payload: Any) -> Any:
    if not isinstance(payload, dict):
        return payload
    kept = {name: value for name, value in payload.items() if name not in _REPLY_SECRETS}
    return kept | {"event": _without_secrets(kept["event"])} if "event" in kept else kept


def _receipt(item_id: str | None) -> str:
    return f"Received as {item_id}." if item_id else "Already received."


# Each raises RefusedError. A Response is for a handshake, of which nothing is stored.
SENDERS: Mapping[WebhookKind, Callable[[Post], Arrival | Response]] = {
    "hmac": _hmac,
    "github": _github,
    "slack": _slack,
    "discord": _discord,
    "email": _email,
    "mailgun": _mailgun,
}
