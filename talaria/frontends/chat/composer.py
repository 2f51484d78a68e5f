"""The box in which the user types, and the list of completions above it."""

import asyncio
from collections.abc import Callable, Sequence

from rich.text import Text
from textual import events, work
from textual.widgets import TextArea

from acp_server.protocol.json_rpc import Json
from talaria.frontends.chat.clickable_bar import ClickableBar
from talaria.frontends.chat.colours import ACCENT, MUTED
from talaria.frontends.chat.completion import (
    WordCompletion,
    command_completions,
    file_completions,
    list_files,
    word_to_complete,
)
from talaria.frontends.chat.text_lines import clickable, one_line
from talaria.terminal.output import escape_controls

_NEW_LINE_KEYS = ("shift+enter", "alt+enter", "ctrl+j")
_COMPLETION_KEYS = ("up", "down", "tab", "enter", "escape")
_VISIBLE_COMPLETIONS = 7
_MAX_WORD_CHARS = 500


class CompletionList(ClickableBar):
    def __init__(self, accept: Callable[[WordCompletion], None]) -> None:
        """`accept` is called with a completion that is clicked."""
        super().__init__()
        self.completions: Sequence[WordCompletion] = ()
        self._accept = accept
        self._highlighted_index = 0

    @property
    def highlighted(self) -> WordCompletion:
        return self.completions[self._highlighted_index]

    def set_completions(self, completions: Sequence[WordCompletion]) -> None:
        if completions != self.completions:
            self.completions = completions
            self._highlighted_index = 0
            self._draw()

    def move_highlight(self, step: int) -> None:
        self._highlighted_index = (self._highlighted_index + step) % len(self.completions)
        self._draw()

    def action_accept(self, index: int) -> None:
        if index < len(self.completions):
            self._accept(self.completions[index])

    def _draw(self) -> None:
        """Show a few completions, scrolled so that the highlighted one is among them."""
        first = max(self._highlighted_index + 1 - _VISIBLE_COMPLETIONS, 0)
        visible = self.completions[first : first + _VISIBLE_COMPLETIONS]
        described = [completion for completion in self.completions if completion.description]
        column_width = max((len(completion.text) for completion in described), default=0)

        rows = []
        for index, completion in enumerate(visible, first):
            is_highlighted = index == self._highlighted_index
            mark = "▸" if is_highlighted else " "
            style = f"bold {ACCENT}" if is_highlighted else ""
            row = one_line(f"{mark} {completion.text:<{column_width}}  ", style)
            row.append(one_line(completion.description, MUTED))
            rows.append(clickable(row, f"accept({index})"))
        self.show(Text("\n").join(rows))


class Composer(TextArea):
    """The input box. It always has the focus, so that whatever is typed lands in it and nowhere else."""

    def __init__(self, consume_key: Callable[[events.Key], bool], send: Callable[[], None]) -> None:
        """`consume_key` is offered each key that completes nothing, and returns whether it used the key.

        It and `send`, which is for Enter, are called in the order in which the keys were pressed.
        """
        super().__init__(soft_wrap=True, highlight_cursor_line=False, compact=True)
        self.cursor_blink = False
        self.completion_list = CompletionList(self._accept_completion)
        self._consume_app_key = consume_key
        self._send = send
        self._commands: Sequence[Json] = ()
        self._cwd = ""
        self._files: Sequence[str] = ()
        self._word = ""  # It is the word that is being completed.
        self._is_completion_dismissed = False  # This lasts until the word changes.
        self._earlier_texts: list[str] = []

    def set_completion_sources(self, commands: Sequence[Json], cwd: str) -> None:
        """Set the slash commands that `/` completes to, and the folder whose files `@` completes to."""
        if commands == self._commands and cwd == self._cwd:
            return
        if cwd != self._cwd:
            self._files = ()
        self._commands = commands
        self._cwd = cwd
        self._update_completions()

    def pop_text(self) -> str:
        """Empty the box, and return its text. The Up key brings the text back."""
        text = self.text.strip()
        if text:
            self._earlier_texts = [earlier for earlier in self._earlier_texts if earlier != text]
            self._earlier_texts.append(text)
        self.clear()
        self._update_completions()
        return text

    def put_back(self, text: str) -> None:
        """Insert a prompt that never ran, above whatever has been typed since."""
        separator = "\n" if self.text else ""
        self.insert(text + separator, (0, 0))

    def insert_dictation(self, words: str) -> None:
        follows_a_word = bool(self._text_before_cursor()[-1:].strip())
        separator = " " if follows_a_word else ""
        self.insert(separator + escape_controls(words))

    def on_text_area_selection_changed(self) -> None:
        self._update_completions()

    def on_text_area_changed(self) -> None:
        self._update_completions()

    def on_paste(self, event: events.Paste) -> None:
        """Clean the pasted text, which TextArea's own handler then inserts."""
        event.text = escape_controls(event.text.replace("\r\n", "\n").replace("\r", "\n"))
        event.stop()

    async def on_key(self, event: events.Key) -> None:
        is_consumed = (
            self._consume_completion_key(event.key)
            or self._consume_app_key(event)
            or self._consume_editing_key(event.key)
        )
        if not is_consumed and not event.is_printable:
            is_consumed = await self._run_binding_now(event.key)
        if is_consumed:
            event.stop()
            event.prevent_default()

    async def _run_binding_now(self, key: str) -> bool:
        """Run TextArea's binding for the key, and return whether it has one.

        Left to Textual, a Backspace in a burst of keys would act after the letters that follow it.
        """
        active = self.screen.active_bindings.get(key)
        if active is None or active.node is not self:
            return False
        return await self.app.run_action(active.binding.action, self)

    def _consume_completion_key(self, key: str) -> bool:
        """Move in, dismiss or accept the completions. Returns whether the key was used for that."""
        if key not in _COMPLETION_KEYS:
            return False
        self._update_completions()  # Textual may not yet have reported the keys before this one.
        if not self.completion_list.completions:
            return False
        if key == "enter" and self.completion_list.highlighted.text == self._word:
            return False  # The word is complete, so Enter sends it.

        if key in ("up", "down"):
            self.completion_list.move_highlight(1 if key == "down" else -1)
        elif key == "escape":
            self._is_completion_dismissed = True
            self._update_completions()
        else:
            self._accept_completion(self.completion_list.highlighted)
        return True

    def _consume_editing_key(self, key: str) -> bool:
        """Send, begin a new line or recall an earlier text. Returns whether the key was used for that."""
        if key == "enter":
            self._send()
            return True
        if key in _NEW_LINE_KEYS:
            self.replace("\n", *self.selection, maintain_selection_offset=False)
            return True
        if key == "up" and self.navigator.is_first_wrapped_line(self.cursor_location):
            return self._recall_earlier_text(-1)
        if key == "down" and self.navigator.is_last_wrapped_line(self.cursor_location):
            return self._recall_earlier_text(1)
        return False

    def _recall_earlier_text(self, step: int) -> bool:
        """Step through the texts sent earlier. Returns False at either end, or if a draft would be lost."""
        texts = [*self._earlier_texts, ""]
        if self.text not in texts:
            return False
        index = texts.index(self.text) + step
        if not 0 <= index < len(texts):
            return False

        self.replace(texts[index], (0, 0), self.document.end, maintain_selection_offset=False)
        self._update_completions()
        self._is_completion_dismissed = True  # Otherwise the next Up would move among completions.
        return True

    def _text_before_cursor(self) -> str:
        """The cursor's line up to the cursor, after a line break unless it is the first line."""
        row, column = self.cursor_location
        text = self.document.get_line(row)[:column]
        if row > 0:
            text = "\n" + text
        return text[-_MAX_WORD_CHARS:]

    def _update_completions(self) -> None:
        word = word_to_complete(self._text_before_cursor())
        if word.startswith("@") and not self._word.startswith("@"):
            self._list_files()
        if word != self._word:
            self._is_completion_dismissed = False
        self._word = word

        if not word or self._is_completion_dismissed:
            self.completion_list.set_completions([])
        elif word.startswith("/"):
            self.completion_list.set_completions(command_completions(word, self._commands))
        else:
            self.completion_list.set_completions(file_completions(word, self._files))

    @work(exclusive=True)
    async def _list_files(self) -> None:
        self._files = await asyncio.to_thread(list_files, self._cwd)
        self._update_completions()

    def _accept_completion(self, completion: WordCompletion) -> None:
        row, column = self.cursor_location
        word_start = row, column - len(self._word)
        self.replace(f"{completion.text} ", word_start, (row, column), maintain_selection_offset=False)
