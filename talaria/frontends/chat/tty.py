"""Keeps the terminal for the screen while the chat runs."""

import codecs
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from textual._xterm_parser import BRACKETED_PASTE_END, BRACKETED_PASTE_START, XTermParser
from textual.events import Paste
from textual.message import Message


class WholePastes(XTermParser):
    """Textual takes what follows an escape in a paste for keys, so a coloured log would press Enter."""

    _pasted: str | None = None
    _tail = ""  # in which the mark of a paste's start may have begun

    def feed(self, data: str) -> Iterable[Message]:
        while data:
            if self._pasted is None:
                before, start, rest = (self._tail + data).partition(BRACKETED_PASTE_START)
                yield from super().feed(data[: len(data) - len(rest)])
                if start:
                    self._pasted, self._tail = "", ""
                else:
                    self._tail = before[-len(BRACKETED_PASTE_START) :]
            else:
                text, end, rest = (self._pasted + data).partition(BRACKETED_PASTE_END)
                self._pasted = None if end else text
                if end:
                    yield from (event for event in super().feed(end) if not isinstance(event, Paste))
                    yield Paste(text)
            data = rest


@contextmanager
def terminal_to_itself() -> Iterator[None]:
    """What a C library or a child process prints meanwhile, as ALSA does, is dropped."""
    for name in ("COLUMNS", "LINES"):  # which would stand in for the size after every resize
        os.environ.pop(name, None)
    with ExitStack() as stack:
        if sys.platform != "win32":
            _mend_input()
            screen = stack.enter_context(open(os.dup(2), "w", encoding=sys.stderr.encoding, errors="replace"))
            null = stack.enter_context(open(os.devnull, "wb"))
            for descriptor, name in ((1, "__stdout__"), (2, "__stderr__")):
                kept = stack.enter_context(open(os.dup(descriptor), "wb"))
                stack.callback(os.dup2, kept.fileno(), descriptor)
                stack.callback(setattr, sys, name, getattr(sys, name))
                os.dup2(null.fileno(), descriptor)
                setattr(sys, name, screen)  # which Textual measures and draws on
        yield


def _mend_input() -> None:
    """Textual ends at the first byte that is not UTF-8. It has no setting for that, or for its parser."""
    from textual.drivers import linux_driver

    decoder = partial(codecs.getincrementaldecoder("utf-8"), errors="replace")
    vars(linux_driver).update(getincrementaldecoder=lambda _: decoder, XTermParser=WholePastes)
