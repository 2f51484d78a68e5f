"""The input, and the completions above it."""

import asyncio
from collections.abc import Callable, Sequence

from rich.text import Text
from textual import events, work
from textual.widgets import TextArea

from talaria.frontends.chat.clickable_bar import Bar
from talaria.frontends.chat.completion import Offer, begun_word, command_offers, file_offers, list_files
from talaria.frontends.chat.lines import ACCENT, MUTED, clickable, one_line
from talaria.frontends.chat.transcript import Json
from talaria.terminal.output import escape_controls

_NEW_LINE_KEYS = ("shift+enter", "alt+enter", "ctrl+j")
_SHOWN_OFFERS = 7
_LONGEST_WORD = 500


class Offers(Bar):
    def __init__(self, accept: Callable[[Offer], None]) -> None:
        super().__init__()
        self.offers: Sequence[Offer] = ()
        self._accept = accept
        self._place = 0

    @property
    def chosen(self) -> Offer:
        return self.offers[self._place]

    def offer(self, offers: Sequence[Offer]) -> None:
        if offers != self.offers:
            self.offers, self._place = offers, 0
            self._draw()

    def move(self, step: int) -> None:
        self._place = (self._place + step) % len(self.offers)
        self._draw()

    def action_accept(self, place: int) -> None:
        if place < len(self.offers):
            self._accept(self.offers[place])

    def _draw(self) -> None:
        first = max(self._place + 1 - _SHOWN_OFFERS, 0)
        width = max((len(offer.text) for offer in self.offers if offer.about), default=0)
        rows = []
        for place, offer in enumerate(self.offers[first : first + _SHOWN_OFFERS], first):
            mark, style = ("▸", f"bold {ACCENT}") if place == self._place else (" ", "")
            row = one_line(f"{mark} {offer.text:<{width}}  ", style).append(one_line(offer.about, MUTED))
            rows.append(clickable(row, f"accept({place})"))
        self.show(Text("\n").join(rows))


class Composer(TextArea):
    """It always has the focus, so that whatever is typed lands in it and nowhere else."""

    def __init__(self, takes_key: Callable[[events.Key], bool], send: Callable[[], None]) -> None:
        """`takes_key` is offered each key that completes nothing. It and `send` are called in key order."""
        super().__init__(soft_wrap=True, highlight_cursor_line=False, compact=True)
        self.cursor_blink = False
        self.offers = Offers(self._accept)
        self._takes_key, self._send = takes_key, send
        self._commands: Sequence[Json] = ()
        self._cwd = ""
        self._files: Sequence[str] = ()
        self._word = ""
        self._is_dismissed = False  # until the word changes
        self._earlier: list[str] = []

    def complete_from(self, commands: Sequence[Json], cwd: str) -> None:
        if (commands, cwd) != (self._commands, self._cwd):
            self._files = self._files if cwd == self._cwd else ()
            self._commands, self._cwd = commands, cwd
            self._offer()

    def take(self) -> str:
        """Empty it. The Up key brings the text back."""
        text = self.text.strip()
        self._earlier = [each for each in self._earlier if each != text] + [text] * bool(text)
        self.clear()
        self._offer()
        return text

    def put_back(self, text: str) -> None:
        self.insert(text + "\n" * bool(self.text), (0, 0))

    def dictate(self, words: str) -> None:
        self.insert(" " * bool(self._before_cursor()[-1:].strip()) + escape_controls(words))

    def on_text_area_selection_changed(self) -> None:
        self._offer()

    def on_text_area_changed(self) -> None:
        self._offer()

    def on_paste(self, event: events.Paste) -> None:
        event.text = escape_controls(event.text.replace("\r\n", "\n").replace("\r", "\n"))
        event.stop()

    async def on_key(self, event: events.Key) -> None:
        is_taken = self._completes(event.key) or self._takes_key(event) or self._edits(event.key)
        if is_taken or (not event.is_printable and await self._runs_binding(event.key)):
            event.stop()
            event.prevent_default()

    async def _runs_binding(self, key: str) -> bool:
        """Left to Textual, a Backspace in a burst of keys would act after the letters that follow it."""
        bound = self.screen.active_bindings.get(key)
        return (
            bound is not None and bound.node is self and await self.app.run_action(bound.binding.action, self)
        )

    def _completes(self, key: str) -> bool:
        if key not in ("up", "down", "tab", "enter", "escape"):
            return False
        self._offer()  # the keys before this one may not have been followed up yet
        if not self.offers.offers or (key == "enter" and self.offers.chosen.text == self._word):
            return False
        if key in ("up", "down"):
            self.offers.move(1 if key == "down" else -1)
        elif key == "escape":
            self._is_dismissed = True
            self._offer()
        else:
            self._accept(self.offers.chosen)
        return True

    def _edits(self, key: str) -> bool:
        if key == "enter":
            self._send()
        elif key in _NEW_LINE_KEYS:
            self.replace("\n", *self.selection, maintain_selection_offset=False)
        elif key == "up" and self.navigator.is_first_wrapped_line(self.cursor_location):
            return self._recall(-1)
        elif key == "down" and self.navigator.is_last_wrapped_line(self.cursor_location):
            return self._recall(1)
        else:
            return False
        return True

    def _recall(self, step: int) -> bool:
        """Never in place of a text that is not kept."""
        texts = [*self._earlier, ""]
        if self.text not in texts or not 0 <= (place := texts.index(self.text) + step) < len(texts):
            return False
        self.replace(texts[place], (0, 0), self.document.end, maintain_selection_offset=False)
        self._offer()
        self._is_dismissed = True
        return True

    def _before_cursor(self) -> str:
        row, column = self.cursor_location
        line = self.document.get_line(row)[:column]
        return ("\n" * bool(row) + line)[-_LONGEST_WORD:]

    def _offer(self) -> None:
        word = begun_word(self._before_cursor())
        if word[:1] == "@" and self._word[:1] != "@":
            self._list_files()
        self._is_dismissed &= word == self._word
        self._word = word
        if not word or self._is_dismissed:
            self.offers.offer([])
        elif word[0] == "/":
            self.offers.offer(command_offers(word, self._commands))
        else:
            self.offers.offer(file_offers(word, self._files))

    @work(exclusive=True)
    async def _list_files(self) -> None:
        self._files = await asyncio.to_thread(list_files, self._cwd)
        self._offer()

    def _accept(self, offer: Offer) -> None:
        row, column = self.cursor_location
        start = row, column - len(self._word)
        self.replace(f"{offer.text} ", start, (row, column), maintain_selection_offset=False)
