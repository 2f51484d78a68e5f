"""A few lines of text, parts of which can be clicked."""

from rich.text import Text
from textual.widgets import Static


class Bar(Static):
    ALLOW_SELECT = False

    def on_mount(self) -> None:
        self.auto_links = False  # or what can be clicked would lose its colour

    def show(self, text: Text) -> None:
        """With no text it takes no room."""
        self.display = bool(text)
        if text != self.content:
            self.update(text)
