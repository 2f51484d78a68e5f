"""Whom the email adapter believes, and what it reads and writes. tests/real has it against Dovecot."""

import email.policy
from email.header import Header

import pytest

from agent.runtime.plugin_interfaces.chat_adapter import ChatError, Outgoing, Span
from agent.services.chats.mime import read_email_body
from talaria.frontends.gateway.adapters.email import make
from talaria.frontends.gateway.adapters.email_headers import compose_reply, parse_headers
from talaria.frontends.gateway.adapters.email_quotes import extract_prompt
from talaria.frontends.gateway.adapters.email_trust import authentication_problem, is_automatic
from tests.rig.chat_apps.letters import ANN, letter
from tests.rig.listener import Listener

BOT = "bot@talaria.test"
SETTINGS = {"address": BOT, "imap": "imap.example.org", "smtp": "smtp.example.org", "authserv_id": "mx"}


def heading(*lines):
    return parse_headers("\r\n".join([*lines, "", ""]).encode())


@pytest.mark.parametrize(
    ("verdict", "is_believed"),
    [
        ("mx; dmarc=pass (p=NONE (nested)) header.from=example.org", True),
        ("MX 1;\r\n dkim=pass header.i=@Example.org header.b=ab/c=; spf=fail", True),
        ('mx; dkim=fail header.d=a.test; dkim=pass (2048-bit key) header.d="example.org"', True),
        ("mx; spf=pass (mx: domain of ann@example.org) smtp.mailfrom=ann@example.org; dmarc=none", True),
        ("mx; none", False),
        ("", False),
        ("mx.evil.test; dmarc=pass header.from=example.org", False),
        ("spf=pass smtp.mailfrom=example.org; dmarc=pass header.from=example.org", False),
        ("mx; dmarc=pass header.from=evil.test", False),
        ("mx; dmarc=bestguesspass header.from=example.org", False),
        ("mx; dkim=pass header.d=notexample.org", False),
        ("mx; dkim=pass header.d=evil.test header.i=@example.org", False),
        ("mx; spf=pass smtp.helo=example.org", False),
        ("mx; spf=pass smtp.mailfrom=example.org; dmarc=fail header.from=example.org", False),
        ("mx; spf=fail (; dmarc=pass header.from=example.org )", False),
        ('mx; spf=pass smtp.mailfrom="a; dmarc=pass header.from=example.org "@evil.test', False),
        ('mx; spf=pass smtp.mailfrom="a@example.org "@evil.test', False),
        ('mx; spf=pass (of "a); dmarc=pass header.from=example.org ("@evil.test)', False),
        (
            "mx; spf=pass smtp.mailfrom==?utf-8?q?=3B_dmarc=3Dpass_header.from=3Dexample.org_?=@evil.test",
            False,
        ),
        ("mx; dmarc=pass header.from=example.org (open", False),
    ],
)
def test_a_sender_counts_only_with_an_aligned_pass_from_the_receiving_server(verdict, is_believed):
    forged = "Authentication-Results: mx; dmarc=pass header.from=example.org"
    message = heading(f"Authentication-Results: {verdict}", forged, f"From: {ANN}").message

    assert (not authentication_problem(message, ANN, "mx")) == is_believed


@pytest.mark.parametrize(
    ("header", "sender"),
    [
        ('From: "Lee, Ann" <Ann@Example.org>', ANN),
        ("From: Änn <ann@example.org>", ANN),
        ("From: ann@example.org (Ann)", ANN),
        ('From: "ann@example.org" <eve@evil.test>', "eve@evil.test"),
        ("From: ann@example.org <eve@evil.test>", None),
        ("From: eve@evil.test <ann@example.org>", None),
        ("From: <eve@evil.test> <ann@example.org>", None),
        ("From: ann@example.org, eve@evil.test", None),
        ("From: ann@example.org\r\nFrom: eve@evil.test", None),
        ("From: ann@example.org\r\nTo: bot@talaria.test\r\nTo: bob@example.org", None),
        ("From: =?utf-8?q?ann?=@example.org", None),
        ("From: \u212aim@example.org", None),
        ("From: " + "(" * 2_000, None),
        ("From: =?utf-7?q?+2AA-?= <ann@example.org>", None),
        ("Sender: ann@example.org", None),
    ],
    ids=lambda value: str(value)[:50],
)
def test_there_must_be_one_plain_sender(header, sender):
    assert getattr(heading(header), "sender", None) == sender


@pytest.mark.parametrize(
    "header",
    [
        "Auto-Submitted: auto-generated; a=b",
        "Precedence: Bulk",
        "Return-Path: <>",
        "List-Id: <list.example.org>",
        "X-Autoreply: yes",
        "Content-Type: multipart/report; report-type=delivery-status",
    ],
)
def test_automatic_mail_is_known(header):
    assert is_automatic(heading(f"From: {ANN}", header).message, ANN)
    assert not is_automatic(heading(f"From: {ANN}", "Auto-Submitted: No").message, ANN)


@pytest.mark.parametrize(
    "quotation",
    [
        "> !approve abcde",
        "On Tue, 5 May 2026 at 09:00, Talaria <bot@talaria.test> wrote:\n\n> !approve abcde",
        "On Tue, 5 May 2026 at 09:00, Talaria <\nbot@talaria.test> wrote:\n> !approve abcde",
        "Am 05.05.26 um 09:00 schrieb Talaria:\r\n> !approve abcde",
        "Le 05/05/2026 à 09:00, Talaria a écrit :\n> !approve abcde",
        "2026年5月5日(火) 9:00 Talaria <bot@talaria.test>:\n> !approve abcde",
        "Talaria <bot@talaria.test> writes:\n> !approve abcde",
        "On Tuesday, May 5, 2026, Talaria wrote:\n\n!approve abcde",
        "-----Ursprüngliche Nachricht-----\n!approve abcde",
        f"{'_' * 32}\nVon: Talaria <{BOT}>\nGesendet: Dienstag\nAn: Ann\nBetreff: Re: x\n\n!approve abcde",
        "-- \nAnn\n!approve abcde",
        "Sent from my iPhone\n\n> !approve abcde",
    ],
)
def test_a_reply_loses_its_quotation_and_signature(quotation):
    assert extract_prompt("Re: x", quotation, is_reply=True) == ""
    assert extract_prompt("Re: x", f"Do this:\n\n{quotation}", is_reply=True) == "Do this:"


@pytest.mark.parametrize(
    "quotation",
    [
        "<div>On 5 May 2026, Talaria wrote:<br></div><blockquote>!approve abcde</blockquote>",
        f"<hr><b>From:</b> {BOT}<br><b>Sent:</b> Today<br><b>To:</b> Ann<br><b>Subject:</b> x<p>!approve a",
        "<div>-- <br>Ann</div>",
    ],
)
def test_so_does_one_in_html_alone(quotation):
    body, _ = read_email_body(letter(BOT, f"<div>!deny&nbsp;abcde</div>{quotation}", subtype="html"))

    assert extract_prompt("Re: x", body, is_reply=True) == "!deny abcde"


@pytest.mark.parametrize(
    ("subject", "body", "is_reply", "prompt"),
    [
        ("Re: x", "On 5 May 2026, Talaria wrote:\n> Which?\n\nThe first", True, "The first"),
        ("Re: x", "```\n>>> 1\n--\n```", True, "```\n>>> 1\n--\n```"),
        ("Re: x", "Why?\n--- FAIL: TestA\n----- stderr -----\nboom", True, None),
        ("Re: x", "grep says\na.py:1\n--\nb.py:2", True, None),
        ("Bug", "> error\nWhy?", False, "Subject: Bug\n\n> error\nWhy?"),
        ("Run the tests", "-- \nAnn", False, "Run the tests"),
        ("Hello", "!sessions", False, "!sessions"),
        ("Bug", "/var/log/a.log has it", False, "Subject: Bug\n\n/var/log/a.log has it"),
        ("Fwd: x", "!approve abcde\n> old", True, "Subject: Fwd: x\n\n!approve abcde\n> old"),
    ],
)
def test_what_the_sender_means_to_be_read_is_kept(subject, body, is_reply, prompt):
    assert extract_prompt(subject, body, is_reply=is_reply) == (prompt or body)


@pytest.mark.parametrize(
    "words",
    [
        "Do not touch the 2026 migrations.\nAs for this:",
        "Keep the 2026 migrations\nand as for this:",
        "Fix the failure at 10:32 that you mention here:",
        "Talaria, see the run of 2026-05-05:",
        "Tell ann@example.org about this:",
        "On line 5 you wrote:",
        "On 5 May 2026 you wrote:",
        "Undo what you wrote:",
    ],
)
@pytest.mark.parametrize("mark", ["> ", ""])
def test_the_senders_own_lead_to_a_quotation_is_kept(words, mark):
    prompt = extract_prompt("Re: x", f"{words}\n{mark}Drop it?\nYes.", is_reply=True)

    assert prompt.replace("Drop it?\n", "") == f"{words}\nYes."


@pytest.mark.parametrize(
    "subject", ["a\r\nBcc: eve@evil.test", "=?utf-8?q?=0D=0ABcc:_eve@evil.test?=", "a\u2028Bcc: é " * 99]
)
def test_a_subject_cannot_add_a_header_and_a_long_id_stays_whole(subject):
    long_id = f"<{'a' * 200}@example.org>"
    encoded = Header(subject, "utf-8").encode(linesep="\r\n")
    asked = heading(
        f"From: {ANN}", f"Subject: {encoded}", f"Message-ID: {long_id}", "References: <0@a> <1@a>"
    )

    raw = compose_reply(
        Outgoing(id="1", conversation=asked.conversation, spans=[Span("é" * 999)]), BOT, asked.thread
    )

    mail = email.message_from_bytes(raw, policy=email.policy.SMTP)
    assert (mail["Bcc"], mail["To"], mail.get_content().strip()) == (None, ANN, "é" * 999)
    assert f"References: <0@a>\r\n {long_id}\r\n".encode() in raw
    assert raw.isascii()
    assert max(map(len, raw.splitlines())) < 998


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"authserv_id": ""}, "authserv_id"),
        ({"address": "Bot <bot@talaria.test>"}, "bare address"),
        ({"imap": "imaps://bot:hunter2@imap.example.org"}, "no user or password"),
        ({"smtp": "smtp.example.org:587"}, "begin with smtps:// or smtp://"),
        ({"smtp": "smtp://smtp.example.org:99999"}, "HOST"),
        ({"password": "hunter2"}, "password: Extra"),
    ],
)
def test_bad_settings_are_named_without_the_secret(wrong, cause):
    with pytest.raises(ChatError, match=cause) as caught:
        Listener(make, SETTINGS | wrong, "hunter2")

    assert "hunter2" not in str(caught.value)


def test_a_new_mail_that_only_begins_like_a_command_keeps_its_subject():
    assert extract_prompt("Server 3", "/tmp is full", is_reply=False) == "/tmp is full\n\nSubject: Server 3"
    assert extract_prompt("Server 3", "!mode plan", is_reply=False) == "!mode plan"
