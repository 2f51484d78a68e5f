"""The terminal's input as Textual's driver reads it, in pieces of any size."""

import pytest
from textual.events import Key, Paste

from talaria.frontends.chat.textual_internals import WholePasteParser


@pytest.mark.parametrize("size", [1, 2, 5, 7, 4096])
@pytest.mark.parametrize("text", ["plain\r", "a \x1b[31mred\x1b[0m\rb", "\x1b", "\x1b[200~\x19", "\x1b[20"])
def test_nothing_in_a_paste_is_a_key(text, size):
    typed, parser = f"x\x1b[200~{text}\x1b[201~\x1b[A\x1b[200~two\x1b[201~\r", WholePasteParser()

    events = [event for at in range(0, len(typed), size) for event in parser.feed(typed[at : at + size])]

    assert [type(event) for event in events] == [Key, Paste, Key, Paste, Key]
    assert [e.key if isinstance(e, Key) else e.text for e in events] == ["x", text, "up", "two", "enter"]
