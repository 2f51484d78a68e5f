import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.base.markdown import escape_markdown
from agent.config.tables.gateway import parse_chat_target
from agent.runtime.plugin_interfaces.chat_adapter import ChatError, Span
from agent.services.chats.markup import (
    MAX_REPLY_CHARS,
    markdown_to_spans,
    masked_spans,
    reply_message,
    split_into_messages,
)
from talaria.frontends.gateway.commands import parse_command, to_session_prompt
from tools.secrets.detector import SecretDetector


def text_of(spans):
    return "".join(span.text for span in spans)


@pytest.mark.parametrize(
    ("markdown", "text"),
    [
        ("# Title\n\n- one\n  1. two\n- three\n\nend", "Title\n\n• one\n  1. two\n• three\n\nend"),
        (
            "[your bank](https://evil.example) <https://a.example>",
            "your bank (https://evil.example) https://a.example",
        ),
        ("![cat](https://a.example/c.png)", "cat (https://a.example/c.png)"),
        ("<b>@everyone</b> <!channel> 2*3*4", "<b>@everyone</b> <!channel> 2*3*4"),
        ("> said\n\n| a | b |\n|---|---|\n| 1 | 2 |", "│ said\n\n| a | b |\n|---|---|\n| 1 | 2 |"),
        ("see [1]\n\n[1]: https://a.example", "see [1]\n\n[1]: https://a.example"),
        (">" * 200 + " deep", ">" * 200 + " deep"),
        ("```py\nnever = closed", "never = closed"),
    ],
)
def test_markdown_becomes_text_that_hides_nothing(markdown, text):
    assert text_of(markdown_to_spans(markdown)) == text


@given(
    st.lists(st.builds(Span, st.text("ab \n😀", max_size=40), st.sampled_from(["plain", "code", "block"]))),
    st.integers(8, 60),
)
def test_every_message_fits_and_only_blank_space_is_lost(spans, most):
    def fits(part):
        return len(text_of(part).encode()) + 2 * len(part) <= most

    def letters(some):
        return [(letter, span.style) for span in some for letter in span.text if letter.strip()]

    messages = split_into_messages(spans, fits)

    assert all(fits(message) and text_of(message).strip() for message in messages)
    assert letters(span for message in messages for span in message) == letters(spans)


def test_an_adapter_that_nothing_fits_is_blamed():
    with pytest.raises(ChatError, match="not even one character"):
        split_into_messages([Span("abc")], lambda _: False)


def test_a_name_with_underscores_keeps_them():
    assert markdown_to_spans("See __init__.py") == [Span("See __init__.py")]


def test_a_secret_is_masked_whether_or_not_it_is_escaped():
    secret = "pass_*word*_1"

    assert masked_spans(f"{secret} {escape_markdown(secret)}", SecretDetector([secret]).redact) == [
        Span("[masked] [masked]")
    ]


def test_an_endless_reply_is_cut_and_says_where_the_rest_is():
    letter = reply_message("x" * (MAX_REPLY_CHARS + 1234), "0123456789", str)

    assert "1,234 more characters" in letter.spans[0][0]
    assert letter.spans[1] == ("talaria sessions show 01234567", "code")


@pytest.mark.parametrize(
    ("text", "command", "passed_on"),
    [
        ("!Steer left\nand right", ("steer", "left"), "/Steer left\nand right"),
        ("/undo@some_bot", ("undo", ""), "/undo"),
        ("!deny\xa0abcde\xa0no", ("deny", "abcde no"), "/deny abcde\xa0no"),
        ("`!stop`", ("stop", ""), "/stop"),
        ("`!deny abcde` too soon", ("deny", "abcde too soon"), "/deny abcde too soon"),
        ("`/new user` gives a 404", ("", ""), "`/new user` gives a 404"),
        ("`!new && old` is wrong", ("", ""), "`!new && old` is wrong"),
        ("/etc/hosts is wrong", ("", ""), "/etc/hosts is wrong"),
        ("do not\n!approve abcde", ("", ""), "do not\n!approve abcde"),
        ("> !approve abcde", ("", ""), "> !approve abcde"),
    ],
)
def test_only_the_start_of_a_message_is_a_command(text, command, passed_on):
    assert (parse_command(text), to_session_prompt(text)) == (command, passed_on)


def test_a_file_or_an_address_is_not_taken_for_a_conversation():
    assert parse_chat_target("Matrix:!Room:example.org") == ("matrix", "!Room:example.org")
    assert not any(map(parse_chat_target, ["https://a.example/x", "C:\\out.md", "./slack:1", "out.md"]))
