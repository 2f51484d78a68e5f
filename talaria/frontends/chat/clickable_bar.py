"""A few lines of text, parts of which can be clicked."""

from rich.text import Text
from textual.widgets import Static


class ClickableBar(Static):
    ALLOW_SELECT = False

    def on_mount(self) -> None:
        self.auto_links = False  # Textual would restyle what can be clicked, and it would lose its colour.

    def show(self, text: Text) -> None:
        """Show `text`. If that is empty, the bar takes no room."""
        self.display = bool(text)
        if text != self.content:
            self.update(text)
