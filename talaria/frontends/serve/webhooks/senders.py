"""Verifies each kind of webhook sender: its signature, its replays, and the answer it needs. This blocks."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from starlette.responses import JSONResponse, Response

from agent.config.tables.webhooks import WebhookKind
from sessions.ledger.hash_chain import storable
from sessions.stores.inbox import InboxContent
from talaria.frontends.serve.webhooks import mail
from talaria.frontends.serve.webhooks.bodies import read_body, text_at
from talaria.frontends.serve.webhooks.signatures import (
    check_age,
    check_ed25519,
    check_hmac,
    fingerprint,
    parse_timestamp,
)

_MAX_AGE_S = 5 * 60
_DISCORD_MAX_AGE_S = 15 * 60  # Discord retries for 10 minutes.
_MAILGUN_MAX_AGE_S = 12 * 3600  # Mailgun retries for 8 hours.
# With these fields anyone could answer as the app.
_REPLY_SECRETS = ("token", "bot_access_token", "response_url", "response_urls")
# The unsigned form with which Slack tests a server's certificate.
_SLACK_SSL_CHECK = re.compile(rb"(token=\w*&)?ssl_check=1(&|$)")

# Discord's numbers for the types of request and of response, and for a message that only its user sees.
_DISCORD_EVENT_PING = "0"
_DISCORD_INTERACTION_PING = "1"
_DISCORD_AUTOCOMPLETE = "4"
_DISCORD_PONG = 1
_DISCORD_MESSAGE = 4
_DISCORD_AUTOCOMPLETE_RESULT = 8
_DISCORD_EPHEMERAL_FLAG = 64


@dataclass(frozen=True)
class WebhookRequest:
    """A request that is not verified yet, with the settings that are needed to verify it."""

    headers: Mapping[str, str]  # Looking up a name ignores its case.
    body: bytes
    secret: str
    signature_header: str | None

    def header(self, name: str) -> str:
        return self.headers.get(name, "").strip()

    def timestamp(self, header_name: str) -> bytes:
        return parse_timestamp(self.header(header_name), header_name)

    def check_hmac(self, signed: bytes, header_name: str, prefix: str = "sha256=") -> None:
        """Verify the signature of `signed` that a header holds, after an optional `prefix`."""
        check_hmac(self.secret, signed, self.header(header_name).removeprefix(prefix), header_name)


def _default_response(item_id: str | None) -> Response:
    return JSONResponse({"id": item_id, "replay": item_id is None})


@dataclass(frozen=True)
class WebhookDelivery:
    """A verified request, ready to be stored in the inbox."""

    content: InboxContent
    # A request with a key that was seen before is a replay. The first key is made only of signed data.
    replay_keys: tuple[str, ...]
    # This is called with the stored item's id, or with None for a replay.
    make_response: Callable[[str | None], Response] = _default_response


def _check_generic_signature(request: WebhookRequest) -> bytes:
    """Verify the body's signature in the configured header, or else Talaria's own. Return what was signed."""
    if request.signature_header:
        request.check_hmac(request.body, request.signature_header)
        return request.body

    timestamp = request.timestamp("X-Talaria-Timestamp")
    signed = timestamp + b"." + request.body
    request.check_hmac(signed, "X-Talaria-Signature")
    check_age(timestamp, _MAX_AGE_S)
    return signed


def _verify_hmac(request: WebhookRequest) -> WebhookDelivery:
    keys = [fingerprint(_check_generic_signature(request))]
    # A retry is signed afresh, so only this header can tell that it is one.
    if idempotency_key := request.header("Idempotency-Key"):
        keys.append(f"key:{fingerprint(idempotency_key)}")

    payload = read_body(request.body)
    event = text_at(payload, "event") or text_at(payload, "type")
    return WebhookDelivery(InboxContent(event=event, payload=payload), tuple(keys))


def _verify_github(request: WebhookRequest) -> WebhookDelivery | Response:
    request.check_hmac(request.body, "X-Hub-Signature-256")
    event = request.header("X-GitHub-Event")
    payload = read_body(request.body)
    if event == "ping" or text_at(payload, "zen"):  # Only a ping has the field "zen".
        return JSONResponse({"pong": True})

    # The key comes from the body, since X-GitHub-Delivery is not signed and so cannot tell a replay.
    return WebhookDelivery(InboxContent(event=event, payload=payload), (fingerprint(request.body),))


def _verify_slack(request: WebhookRequest) -> WebhookDelivery | Response:
    """Verify a Slack event, interaction or slash command, or answer one of Slack's handshakes."""
    if _SLACK_SSL_CHECK.match(request.body):
        return Response()
    timestamp = request.timestamp("X-Slack-Request-Timestamp")
    request.check_hmac(b"v0:%s:%s" % (timestamp, request.body), "X-Slack-Signature", prefix="v0=")
    check_age(timestamp, _MAX_AGE_S)

    payload = _without_reply_secrets(read_body(request.body))
    if text_at(payload, "type") == "url_verification":
        return JSONResponse({"challenge": storable(text_at(payload, "challenge"))})

    keys = (fingerprint(text_at(payload, "event_id") or request.body),)
    if command := text_at(payload, "command"):
        return WebhookDelivery(InboxContent(event=command, payload=payload), keys, _slack_command_response)
    event = text_at(payload, "event", "type") or text_at(payload, "type")
    return WebhookDelivery(InboxContent(event=event, payload=payload), keys, lambda _: Response())


def _slack_command_response(item_id: str | None) -> Response:
    return JSONResponse({"response_type": "ephemeral", "text": _acknowledgement(item_id)})


def _verify_discord(request: WebhookRequest) -> WebhookDelivery | Response:
    """Verify an interaction or a webhook event, which are signed alike but answered differently."""
    timestamp = request.timestamp("X-Signature-Timestamp")
    header_name = "X-Signature-Ed25519"
    check_ed25519(request.secret, timestamp + request.body, request.header(header_name), header_name)
    check_age(timestamp, _DISCORD_MAX_AGE_S)

    payload = _without_reply_secrets(read_body(request.body))
    keys = (fingerprint(request.body),)
    no_content = Response(status_code=204, media_type="application/json")
    if event := text_at(payload, "event", "type"):
        return WebhookDelivery(InboxContent(event=event, payload=payload), keys, lambda _: no_content)

    request_type = text_at(payload, "type")
    if request_type == _DISCORD_EVENT_PING:
        return no_content
    if request_type == _DISCORD_INTERACTION_PING:
        return JSONResponse({"type": _DISCORD_PONG})
    if request_type == _DISCORD_AUTOCOMPLETE:  # The user is still typing the command.
        return JSONResponse({"type": _DISCORD_AUTOCOMPLETE_RESULT, "data": {"choices": []}})

    command = text_at(payload, "data", "name")
    event = f"/{command}" if command else text_at(payload, "data", "custom_id")
    return WebhookDelivery(InboxContent(event=event, payload=payload), keys, _discord_interaction_response)


def _discord_interaction_response(item_id: str | None) -> Response:
    message = {"content": _acknowledgement(item_id), "flags": _DISCORD_EPHEMERAL_FLAG}
    return JSONResponse({"type": _DISCORD_MESSAGE, "data": message})


def _verify_email(request: WebhookRequest) -> WebhookDelivery:
    _check_generic_signature(request)
    content = InboxContent(event="email", payload=mail.from_message(request.body))
    return WebhookDelivery(content, (fingerprint(request.body),))


def _verify_mailgun(request: WebhookRequest) -> WebhookDelivery:
    """Verify a mail from Mailgun. It signs only a time and a token, so each token is good for one mail."""
    fields, files = mail.read_form(request.header("Content-Type"), request.body)
    timestamp = parse_timestamp(fields.get("timestamp", b"").decode("latin-1"), "The field timestamp")
    token = fields.get("token", b"")
    signature = fields.get("signature", b"").decode("latin-1")
    check_hmac(request.secret, timestamp + token, signature, "The field signature")
    check_age(timestamp, _MAILGUN_MAX_AGE_S)

    content = InboxContent(event="email", payload=mail.from_mailgun(fields, files))
    return WebhookDelivery(content, (fingerprint(token),))


def _without_reply_secrets(payload: Any) -> Any:
    """Remove the fields with which anyone could answer as the app, from a payload and from its "event"."""
    if not isinstance(payload, dict):
        return payload
    kept = {name: value for name, value in payload.items() if name not in _REPLY_SECRETS}
    if "event" in kept:
        kept["event"] = _without_reply_secrets(kept["event"])
    return kept


def _acknowledgement(item_id: str | None) -> str:
    return f"Received as {item_id}." if item_id else "Already received."


# Each verifier raises WebhookRefusedError. It returns a Response for a handshake, of which nothing is stored.
VERIFIERS: Mapping[WebhookKind, Callable[[WebhookRequest], WebhookDelivery | Response]] = {
    "hmac": _verify_hmac,
    "github": _verify_github,
    "slack": _verify_slack,
    "discord": _verify_discord,
    "email": _verify_email,
    "mailgun": _verify_mailgun,
}
