"""All of the chat's uses of Textual's private names, for which pyproject.toml bounds its version."""

import codecs
import logging
from collections.abc import Generator, Iterable
from functools import partial

from textual._xterm_parser import BRACKETED_PASTE_END, BRACKETED_PASTE_START, XTermParser
from textual.app import App
from textual.events import Paste
from textual.message import Message
from textual.widget import Widget

log = logging.getLogger(__name__)


class AppWithoutTraceback(App[None]):
    """On a crash, Textual would print a traceback with every local variable, and API keys are among them."""

    fatal_error: BaseException | None = None

    def _handle_exception(self, error: Exception) -> None:
        self.fatal_error = getattr(error, "error", error)  # A worker wraps the error that it met.
        log.error("The chat failed", exc_info=self.fatal_error)
        self.exit()


class WholePasteParser(XTermParser):
    """Parses the terminal's input, and keeps each paste in one piece.

    Textual takes what follows an escape in a paste for keys, so pasting a coloured log would press Enter.
    """

    _pasted: str | None = None  # It is None outside a paste.
    _recent_input = ""  # The mark that starts a paste may have begun in it.

    def feed(self, data: str) -> Iterable[Message]:
        while data:
            if self._pasted is None:
                data = yield from self._feed_up_to_paste(data)
            else:
                data = yield from self._feed_paste(self._pasted + data)

    def _feed_up_to_paste(self, data: str) -> Generator[Message, None, str]:
        """Let Textual parse `data` up to and including the mark that starts a paste. Returns the rest."""
        before, start_mark, rest = (self._recent_input + data).partition(BRACKETED_PASTE_START)
        yield from super().feed(data[: len(data) - len(rest)])
        if start_mark:
            self._pasted = ""
            self._recent_input = ""
        else:
            self._recent_input = before[-len(BRACKETED_PASTE_START) :]
        return rest

    def _feed_paste(self, pasted: str) -> Generator[Message, None, str]:
        """Yield the paste if `pasted` holds its end, or keep it for later. Returns what follows the end."""
        text, end_mark, rest = pasted.partition(BRACKETED_PASTE_END)
        if not end_mark:
            self._pasted = text
            return rest

        self._pasted = None
        # Textual must see the end too. It has seen none of the text, so its own Paste is empty.
        yield from (event for event in super().feed(end_mark) if not isinstance(event, Paste))
        yield Paste(text)
        return rest


def patch_input_driver() -> None:
    """Make Textual's Unix driver use `WholePasteParser`, and survive input that is not UTF-8.

    Textual has no setting for either.
    """
    from textual.drivers import linux_driver

    lenient_decoder = partial(codecs.getincrementaldecoder("utf-8"), errors="replace")
    vars(linux_driver).update(getincrementaldecoder=lambda _: lenient_decoder, XTermParser=WholePasteParser)


def has_scrolled_away_from_end(widget: Widget) -> bool:
    """Whether the user has scrolled an anchored widget up, so that it no longer follows its end."""
    return widget._anchor_released
