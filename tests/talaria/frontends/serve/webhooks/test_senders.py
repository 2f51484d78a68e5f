import base64
import json
from email.message import EmailMessage
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from agent.services.chats.mime import read_email_body
from talaria.frontends.serve.webhooks import mail, signatures
from talaria.frontends.serve.webhooks.bodies import read_body
from talaria.frontends.serve.webhooks.mail import from_mailgun, from_message
from tests.talaria.frontends.serve.webhooks.sending import digest, signed, stamp

SLACKS_EXAMPLE = (
    b"token=xyzz0WbapA4vBCDEFasx0q6G&team_id=T1DC2JH3J&team_domain=testteamnow&channel_id=G8PSS9T3V"
    b"&channel_name=foobar&user_id=U2CERLKJA&user_name=roadrunner&command=%2Fwebhook-collect&text="
    b"&response_url=https%3A%2F%2Fhooks.slack.com%2Fcommands%2FT1DC2JH3J%2F397700885554%2F"
    b"96rGlfmibIGlgcZRskXaIFfN&trigger_id=398738663015.47445629121.803a0bc887a14d10d2c447fce8b6703c"
)
DISCORD_KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
DISCORD_PUBLIC = DISCORD_KEY.public_key().public_bytes_raw().hex()


def github(body, event="issues"):
    return body, {"X-Hub-Signature-256": f"sha256={digest(body)}", "X-GitHub-Event": event}


def slack(body, age_s=0):
    at = stamp(age_s)
    return body, {
        "X-Slack-Request-Timestamp": at,
        "X-Slack-Signature": f"v0={digest(f'v0:{at}:'.encode() + body)}",
    }


def discord(body, age_s=0):
    at = stamp(age_s)
    return body, {
        "X-Signature-Timestamp": at,
        "X-Signature-Ed25519": DISCORD_KEY.sign(at.encode() + body).hex(),
    }


def generic(body, age_s=0):
    return body, signed(body, age_s=age_s)


def mailgun_fields(token, age_s=0):
    at = stamp(age_s)
    return {"timestamp": at, "token": token, "signature": digest(f"{at}{token}".encode())}


def mailgun(body, age_s=0):
    return urlencode(mailgun_fields(body.decode(), age_s)).encode(), {}


SIGNERS = {
    "hmac": generic,
    "email": generic,
    "github": github,
    "slack": slack,
    "discord": discord,
    "mailgun": mailgun,
}


async def site_of(site, kind):
    return await (site(kind, secret=DISCORD_PUBLIC) if kind == "discord" else site(kind))


@pytest.mark.parametrize("kind", SIGNERS)
async def test_only_a_fresh_signed_request_is_stored_and_only_once(site, kind):
    hook, sign = await site_of(site, kind), SIGNERS[kind]
    body, headers = sign(b'{"n":"first"}')
    forged = [(body.replace(b"first", b"other"), headers), (b'{"n":"first"}', {})]
    for name in set(headers) - {"X-GitHub-Event"}:
        forged += [(body, {**headers, name: value}) for value in (b"", b"\xff\xfe", b"9" * 5000, b"0" * 128)]
    if kind != "github":
        forged += [sign(b'{"n":"first"}', age_s) for age_s in (86_400, -86_400)]
    assert [(await hook.post(*each)).status_code for each in forged] == [401] * len(forged)
    assert await hook.contents() == []

    assert [(await hook.post(body, headers)).status_code for _ in range(2)] == [200, 200]
    assert len(await hook.contents()) == 1


async def test_githubs_published_example_is_taken(site):
    hook = await site("github", secret="It's a Secret to Everybody")
    signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    await hook.post(b"Hello, World!", {"X-Hub-Signature-256": signature})
    assert [each.payload for each in await hook.contents()] == [{"text": "Hello, World!"}]


async def test_github_may_ping_or_send_a_form_and_new_headers_do_not_hide_a_replay(site):
    hook = await site("github")
    assert (await hook.post(*github(b'{"zen":"Be kind."}', "ping"))).json() == {"pong": True}
    body, headers = github(urlencode({"payload": '{"title": "a+b & é"}'}).encode())
    await hook.post(body, {**headers, "X-GitHub-Delivery": "1"})
    again = await hook.post(body, {**headers, "X-GitHub-Delivery": "2", "X-GitHub-Event": "push"})
    assert again.json() == {"id": None, "replay": True}
    assert [(c.event, c.payload) for c in await hook.contents()] == [("issues", {"title": "a+b & é"})]


async def test_slacks_published_example_is_a_command_whose_reply_secrets_are_not_kept(site, monkeypatch):
    monkeypatch.setattr(signatures, "time", SimpleNamespace(time=lambda: 1531420618 + 299))
    hook = await site("slack", secret="8f742231b10e8888abcd99yyyzzz85a5")
    signature = "v0=a2114d57b48eac39b9ad189dd8316235a7b4a8d21a10bd27519666489c69b503"
    answer = await hook.post(
        SLACKS_EXAMPLE, {"X-Slack-Request-Timestamp": "1531420618", "X-Slack-Signature": signature}
    )
    [item], [content] = await hook.inbox.recent(), await hook.contents()
    assert answer.json() == {"response_type": "ephemeral", "text": f"Received as {item.id}."}
    assert (content.event, content.payload["user_name"]) == ("/webhook-collect", "roadrunner")
    assert not {"token", "response_url"} & set(content.payload)


async def test_slack_gets_its_challenge_back_and_a_retry_is_stored_once(site):
    hook = await site("slack")
    challenge = b'{"type":"url_verification","challenge":"abc"}'
    assert (await hook.post(challenge, {})).status_code == 401
    assert (await hook.post(*slack(challenge))).json() == {"challenge": "abc"}
    assert (await hook.post(b"ssl_check=1&token=abc", {})).status_code == 200
    event = {
        "type": "event_callback",
        "event_id": "Ev1",
        "event": {"type": "app_mention", "text": "&ssl_check=1&", "bot_access_token": "xwfp-1"},
    }
    for age_s, indent in ((60, None), (0, 1)):
        assert (await hook.post(*slack(json.dumps(event, indent=indent).encode(), age_s))).status_code == 200
    click = await hook.post(*slack(urlencode({"payload": '{"type":"view_submission"}'}).encode()))
    assert click.content == b""
    assert [each.event for each in await hook.contents()] == ["app_mention", "view_submission"]
    assert (await hook.contents())[0].payload["event"] == {"type": "app_mention", "text": "&ssl_check=1&"}


async def test_discord_gets_the_answer_that_each_kind_of_request_needs(site):
    hook = await site_of(site, "discord")

    async def answer(**payload):
        response = await hook.post(*discord(json.dumps(payload).encode()))
        return response.json() if response.content else response.status_code

    assert await answer(type=1) == {"type": 1}
    assert await answer(type=0) == 204
    assert await answer(type=4, data={"name": "fix"}) == {"type": 8, "data": {"choices": []}}
    assert await answer(type=1, event={"type": "ENTITLEMENT_CREATE"}) == 204
    reply = await answer(type=2, id="7", token="t", data={"name": "fix"})
    item = (await hook.inbox.recent())[0]
    assert reply == {"type": 4, "data": {"content": f"Received as {item.id}.", "flags": 64}}
    event, command = await hook.contents()
    assert (event.event, command.event, "token" in command.payload) == ("ENTITLEMENT_CREATE", "/fix", False)


async def test_a_retry_that_is_signed_afresh_is_told_by_its_idempotency_key(site):
    hook = await site(settings="per_minute = 2")
    sends = [(9, {"Idempotency-Key": "a"}), (6, {"Idempotency-Key": "a"}), (3, {})]
    requests = [signed(b"{}", age_s=age_s) | extra for age_s, extra in sends]
    requests += [each | {"Idempotency-Key": key} for each in requests[:2] for key in ("b", "")]
    replays = [(await hook.post(b"{}", each)).json()["replay"] for each in requests]
    assert replays == [False, True, False, True, True, True, True]


async def test_a_sender_may_sign_the_body_alone_in_a_header_of_its_own(site):
    hook = await site(settings="signature_header = 'X-Sig'")
    spellings = [
        digest(b"1"),
        f"sha256={digest(b'1').upper()}",
        base64.b64encode(bytes.fromhex(digest(b"1"))),
    ]
    assert [(await hook.post(b"1", {"x-sig": s})).json()["replay"] for s in spellings] == [False, True, True]
    assert (await hook.send(b"2")).status_code == 401


@pytest.mark.parametrize(
    ("body", "payload"),
    [
        ('{"a": "é"}\r\n'.encode("utf-8-sig"), {"a": "é"}),
        ('{"a": "é"}'.encode("utf-16"), {"a": "é"}),
        (b"[NaN, 1e999, 1.5]", ["NaN", "1e999", 1.5]),
        (b"a=%C3%A9&payload=1&b=", {"a": "é", "payload": "1", "b": ""}),
        (b"x=1 is\r\nwrong", {"text": "x=1 is\nwrong"}),
        (b"[" * 99 + b"]" * 99, {"text": "[" * 99 + "]" * 99}),
        (b"[" * 9999, {"text": "[" * 9999}),
    ],
    ids=["bom", "utf-16", "numbers", "form", "text", "deep", "deeper"],
)
def test_a_body_is_read_however_it_was_written(body, payload):
    assert read_body(body) == payload


def letter(charset="utf-8", cte="base64"):
    message = EmailMessage()
    message["From"], message["To"] = "Zoë <zoe@example.org>", "a@example.org, B <b@example.org>"
    message["Subject"] = "Größe"
    message.set_content("Ça ne marche pas.\nMerci", charset=charset, cte=cte)
    message.add_alternative("<p>other</p>", subtype="html")
    message.add_attachment(b"\0\1", "application", "octet-stream", filename="é.bin")
    return message.as_bytes()


LETTER = {
    "from": "zoe@example.org",
    "from_name": "Zoë",
    "to": ["a@example.org", "b@example.org"],
    "subject": "Größe",
    "attachments": ["é.bin"],
    "text": "Ça ne marche pas.\nMerci",
}


@pytest.mark.thorough
@pytest.mark.parametrize("charset", ["utf-8", "iso-8859-1"])
@pytest.mark.parametrize("cte", ["base64", "quoted-printable", "8bit"])
def test_an_email_is_decoded(charset, cte):
    raw = letter(charset, cte)
    assert from_message(raw) == from_message(raw.replace(b"\n", b"\r\n")) == LETTER


PLAIN, HTML = "Content-Type: text/plain\n\n", "Content-Type: text/html\n\n"


@pytest.mark.parametrize(
    ("kind", "parts", "words"),
    [
        ("mixed", [f"{PLAIN}one", "Content-Type: image/png\n\nxx", f"{PLAIN}two"], "one\n\ntwo"),
        ("mixed", [f"{PLAIN}one", "Content-Disposition: attachment\n\nlog"], "one"),
        (
            "mixed",
            ["Content-Type: message/rfc822\n\nFrom: a@b\nSubject: s\n\none"],
            "From: a@b\nSubject: s\n\none",
        ),
        ("alternative", [f"{HTML}<p>one", f"{PLAIN}two"], "two"),
        ("alternative", [PLAIN, f"{HTML}<p>one"], "one"),
    ],
)
def test_the_words_of_an_email_are_gathered_from_its_parts(kind, parts, words):
    body = "".join(f"--b\n{part}\n" for part in parts)
    assert read_email_body(f"Content-Type: multipart/{kind}; boundary=b\n\n{body}--b--".encode()) == (
        words,
        [],
    )


def test_an_email_whose_boundary_never_comes_keeps_its_words():
    assert read_email_body(b"Content-Type: multipart/mixed; boundary=b\n\nwords") == ("words", [])


def test_an_email_that_is_slow_to_parse_is_kept_raw_with_its_headers(monkeypatch):
    monkeypatch.setattr(mail, "PARSE_TIMEOUT_S", 0.001)
    raw = f"Subject: slow\n{HTML}<ol>{'<li>a</li>' * 20_000}"
    read = from_message(raw.encode())
    assert (read["subject"], read["text"]) == ("slow", raw)


def test_odd_headers_from_mailgun_are_cut_and_read_as_far_as_they_can_be():
    fields = {"from": b"Doe, Jo <jo@example.org>", "recipient": b"(" * 3_000, "subject": b"a" * 9_000}
    read = from_mailgun(fields, [])
    assert (read["from"], read["to"], len(read["subject"])) == ("jo@example.org", [], 4_000)


@pytest.mark.thorough
def test_an_odd_email_keeps_its_words():
    long = from_message(b"Subject: " + b"a" * 9_000 + b"\n\nwords")
    assert (len(long["subject"]), long["text"]) == (4_000, "words")
    assert from_message(b'{"from": "no email"}')["text"] == '{"from": "no email"}'
    html = from_message(
        b"Content-Type: text/html; charset=nonsense\n\n<p>caf\xc3\xa9<script>x()</script></p>"
    )
    assert html["text"] == "café"
    bare = from_message("From: Zoë <zoë@example.org>\nSubject: é\n\nété".encode())
    assert (bare["from"], bare["from_name"], bare["subject"], bare["text"]) == (
        "zoë@example.org",
        "Zoë",
        "é",
        "été",
    )
    assert "the words" in from_message(b'From: "\nTo: a@[\nContent-Type: text/plain; x*\n\nthe words')["text"]


async def test_an_email_that_is_forwarded_twice_is_stored_once(site):
    hook, raw = await site("email"), letter()
    for age_s in (30, 0):
        await hook.post(*generic(raw, age_s))
    assert [(each.event, each.payload) for each in await hook.contents()] == [("email", LETTER)]


async def test_mailguns_forms_are_decoded_and_a_token_is_good_for_one_message(site):
    hook = await site("mailgun")
    parsed = {
        "from": "Zoë <zoe@example.org>",
        "recipient": "a@example.org, b@example.org",
        "subject": "Größe",
    }
    parsed["body-plain"] = "Ça ne marche pas.\r\nMerci"
    files = {"attachment-1": ("é.bin", b"\0\1")}
    await hook.client.post("/webhooks/hook", data=parsed | mailgun_fields("one", 8 * 3600), files=files)
    await hook.post(
        urlencode(mailgun_fields("two") | {"body-mime": letter("iso-8859-1", "8bit")}).encode(), {}
    )
    await hook.client.post("/webhooks/hook", data=mailgun_fields("one") | {"body-plain": "swapped"})
    assert [each.payload for each in await hook.contents()] == [LETTER, LETTER]
    for kind in ("multipart/form-data", "multipart/form-data; boundary=b", "multipart/other"):
        assert (await hook.post(b"nonsense", {"Content-Type": kind})).status_code == 400
