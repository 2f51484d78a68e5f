"""A list to choose from, which typing narrows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Input, OptionList

from talaria.frontends.chat.lines import MUTED, one_line


@dataclass(frozen=True)
class Item:
    value: str
    name: str
    about: str = ""


class Picker(ModalScreen[str | None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,ctrl+c", "close", priority=True),
        Binding("up", "move('cursor_up')"),
        Binding("down", "move('cursor_down')"),
        Binding("pageup", "move('page_up')"),
        Binding("pagedown", "move('page_down')"),
    ]

    def __init__(
        self, title: str, items: Sequence[Item], current: str = "", *, takes_any: bool = False
    ) -> None:
        """If it `takes_any`, what is typed is the answer where nothing matches."""
        super().__init__()
        self._title, self._items, self._current, self._takes_any = title, items, current, takes_any
        self._found: list[Item] = []
        self._list = OptionList(markup=False, compact=True)
        self._list.can_focus = False

    def compose(self) -> ComposeResult:
        with Vertical() as box:
            box.border_title, box.border_subtitle = self._title, "Enter chooses · Esc closes"
            yield Input(placeholder="Type to search", compact=True)
            yield self._list

    def on_mount(self) -> None:
        self._narrow("")

    def on_input_changed(self, event: Input.Changed) -> None:
        self._narrow(event.value)

    def on_input_submitted(self) -> None:
        self._list.action_select()

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.action_close(self._found[event.option_index].value)

    def on_click(self, event: events.Click) -> None:
        if not self.query_one(Vertical).region.contains_point(event.screen_offset):
            self.action_close()

    def action_close(self, value: str | None = None) -> None:
        if self.is_active:  # a second key may be on its way
            self.dismiss(value)

    async def action_move(self, how: str) -> None:
        await self._list.run_action(how)

    def _narrow(self, typed: str) -> None:
        words = typed.lower().split()
        self._found = [
            item
            for item in self._items
            if all(word in f"{item.name} {item.about} {item.value}".lower() for word in words)
        ]
        if self._takes_any and words and not self._found:
            self._found = [Item(typed.strip(), typed.strip(), "not in the list")]
        rows = []
        for item in self._found:
            row = one_line(f"{'●' if item.value == self._current else ' '} {item.name}")
            rows.append(row.append("\n  ").append(one_line(item.about, MUTED)) if item.about else row)
        self._list.set_options(rows)
        values = [item.value for item in self._found]
        self._list.highlighted = values.index(self._current) if self._current in values and not words else 0
