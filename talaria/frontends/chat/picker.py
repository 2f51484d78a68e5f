"""A dialog with a list to choose from, which typing narrows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Input, OptionList

from talaria.frontends.chat.colours import MUTED
from talaria.frontends.chat.text_lines import one_line


@dataclass(frozen=True)
class PickerItem:
    value: str
    name: str
    description: str = ""

    def matches(self, words: list[str]) -> bool:
        """Whether each of these lower-case words occurs somewhere in the item."""
        text = f"{self.name} {self.description} {self.value}".lower()
        return all(word in text for word in words)


class Picker(ModalScreen[str | None]):
    """Its result is the chosen item's value, or None if it is closed without a choice."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,ctrl+c", "close", priority=True),
        Binding("up", "move('cursor_up')"),
        Binding("down", "move('cursor_down')"),
        Binding("pageup", "move('page_up')"),
        Binding("pagedown", "move('page_down')"),
    ]

    def __init__(
        self, title: str, items: Sequence[PickerItem], current: str = "", *, accepts_unlisted: bool = False
    ) -> None:
        """With `accepts_unlisted`, text that matches no item can be chosen as it was typed."""
        super().__init__()
        self._title = title
        self._items = items
        self._current_value = current
        self._accepts_unlisted = accepts_unlisted
        self._matching: list[PickerItem] = []
        self._list = OptionList(markup=False, compact=True)
        self._list.can_focus = False

    def compose(self) -> ComposeResult:
        with Vertical() as box:
            box.border_title = self._title
            box.border_subtitle = "Enter chooses · Esc closes"
            yield Input(placeholder="Type to search", compact=True)
            yield self._list

    def on_mount(self) -> None:
        self._show_matching("")

    def on_input_changed(self, event: Input.Changed) -> None:
        self._show_matching(event.value)

    def on_input_submitted(self) -> None:
        self._list.action_select()

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.action_close(self._matching[event.option_index].value)

    def on_click(self, event: events.Click) -> None:
        """Close the dialog if the click is outside it."""
        if not self.query_one(Vertical).region.contains_point(event.screen_offset):
            self.action_close()

    def action_close(self, value: str | None = None) -> None:
        if self.is_active:  # A second key may arrive after the first has closed it.
            self.dismiss(value)

    async def action_move(self, list_action: str) -> None:
        """Pass a cursor key on to the list, since the search box keeps the focus."""
        await self._list.run_action(list_action)

    def _show_matching(self, typed: str) -> None:
        """List the items that match what is typed. With nothing typed, highlight the current one."""
        words = typed.lower().split()
        self._matching = [item for item in self._items if item.matches(words)]
        if self._accepts_unlisted and words and not self._matching:
            self._matching = [PickerItem(typed.strip(), typed.strip(), "not in the list")]
        self._list.set_options([self._draw_item(item) for item in self._matching])

        values = [item.value for item in self._matching]
        if not words and self._current_value in values:
            self._list.highlighted = values.index(self._current_value)
        else:
            self._list.highlighted = 0

    def _draw_item(self, item: PickerItem) -> Text:
        mark = "●" if item.value == self._current_value else " "
        row = one_line(f"{mark} {item.name}")
        if item.description:
            row.append("\n  ").append(one_line(item.description, MUTED))
        return row
