"""What the Matrix adapter makes of a message's content. tests/real has it against Synapse."""

import pytest

from agent.runtime.plugin_interfaces.chat_adapter import ChatError, Span
from talaria.frontends.gateway.adapters import matrix
from talaria.frontends.gateway.adapters import matrix_events as events
from tests.rig.listener import Listener

BOT = "@bot:example.org"
NAMED = {"m.mentions": {"user_ids": [BOT]}}
REPLY = {"m.relates_to": {"m.in_reply_to": {"event_id": "$1"}}}
PILL = '<a href="https://matrix.to/#/%40bot%3Aexample.org">R&amp;D</a>'


@pytest.mark.parametrize(
    ("body", "more", "words"),
    [
        ("Talaria: !stop", NAMED, "!stop"),
        ("@Talaria !stop", NAMED, "!stop"),
        ("!stop Talaria", NAMED, "!stop"),
        ("Talarias are sandals", NAMED, "Talarias are sandals"),
        (f"{BOT} hello", {"m.mentions": {}}, "hello"),
        ("R&D: hello", {"formatted_body": f"{PILL}: hello"}, "hello"),
        (f"> <{BOT}> !approve abcde\n\nNo", NAMED | REPLY, "No"),
        ("> my own quotation\n\nWhy?", NAMED | REPLY, "> my own quotation\n\nWhy?"),
        (f"{BOT}.evil hello", {}, None),
        ("Talaria: hello", {"m.mentions": {"room": True}}, None),
        ("Yes", {"formatted_body": f"<mx-reply>{PILL}</mx-reply>Yes"}, None),
        (7, {"m.mentions": {"user_ids": BOT}, "m.relates_to": None}, None),
    ],
)
def test_a_mention_is_found_and_taken_out(body, more, words):
    content = {"msgtype": "m.text", "body": body} | more

    assert (
        events.without_mention(content, BOT, "Talaria") if events.mentions(content, BOT) else None
    ) == words


def test_text_is_never_markup():
    content = events.text_content([Span("<i>\n  @room"), Span("&", "bold"), Span("</code>\n", "block")])

    assert content["m.mentions"] == {}
    assert content["formatted_body"] == (
        "&lt;i&gt;<br>&nbsp;&nbsp;@room<strong>&amp;</strong><pre><code>&lt;/code&gt;\n</code></pre>"
    )


@pytest.mark.parametrize(
    ("settings", "token", "cause"),
    [
        ({}, "syt_secret", "Name its homeserver"),
        ({"server": "http://matrix.example.org"}, "syt_secret", "https://"),
        ({"server": "https://matrix.example.org", "token": "syt_secret"}, "x", "token: Extra"),
        ({"server": "https://matrix.example.org"}, "syt_secret\nX: y", "no access token"),
    ],
)
def test_bad_settings_are_named_without_the_secret(settings, token, cause):
    with pytest.raises(ChatError, match=cause) as caught:
        Listener(matrix.make, settings, token)

    assert "syt_secret" not in str(caught.value)
