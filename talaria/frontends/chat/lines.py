"""Text as lines of the screen. Whatever it holds is shown, and never obeyed."""

import re
import unicodedata
from collections.abc import Iterable

from rich.cells import chop_cells
from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from rich.theme import Theme
from textual.strip import Strip

from agent.transcript.visible_text import spell_out
from talaria.terminal.output import escape_controls

ACCENT, MUTED, GOOD, WARNING, BAD, CODE = "#7aa2f7", "#8b93a7", "#8fce7a", "#e5b567", "#f2777a", "#7dcfdf"
BACKGROUND, SURFACE, FOREGROUND = "#15171c", "#20242d", "#d8dce6"
BLANK = Strip([], 0)

# These take no cell or end a line, so that on a grid they too can hide something.
_UNSEEN = re.compile(
    "[\u00ad\u061c\u200b\u200e\u200f\u2028\u2029\u2060-\u2064\ufeff\ud800-\udfff]|[\u200c\u200d](?=[!-~])"
)
_NOT_PLAIN = re.compile("[^ -~\t\n]")
_MARKDOWN_STYLES = {
    **{f"markdown.h{level}": f"bold {ACCENT}" for level in range(1, 7)},
    "markdown.code": CODE,
    "markdown.block_quote": MUTED,
    "markdown.hr": MUTED,
    "markdown.item.bullet": ACCENT,
    "markdown.item.number": ACCENT,
    "markdown.link": ACCENT,
    "markdown.link_url": f"underline {ACCENT}",
    "markdown.table.border": MUTED,
    "markdown.table.header": "bold",
}
_THEME = Theme(_MARKDOWN_STYLES)


def shown(text: str) -> str:
    return _UNSEEN.sub(lambda match: ascii(match[0])[1:-1], escape_controls(text)).expandtabs(4)


def one_line(text: str, style: str = "") -> Text:
    line = Text(no_wrap=True, overflow="ellipsis", end="")
    return line.append(shown(text).replace("\n", " "), style)


def clickable(text: Text, action: str) -> Text:
    """`action` is run as Textual's are, so it must hold nothing but our own words."""
    text.apply_meta({"@click": action})
    return text


def verbatim(text: str, width: int, style: str = "") -> list[Strip]:
    """Every character, with long lines broken at the edge. Quick enough for any amount of text."""
    parsed = Style.parse(style)
    return [
        Strip([Segment(piece, parsed)])
        for line in shown(text).split("\n")
        for piece in chop_cells(line, max(width, 2)) or [""]
    ]


def exact(text: str, width: int, style: str = "", first: str = "  ", first_style: str = "") -> list[Strip]:
    """For what is approved, where a joiner, an odd space or the end of a row could change what is read."""
    own, mark, rows = Style.parse(style), Style.parse(first_style or style), list[Strip]()
    for line in spell_out(text).expandtabs(4).split("\n"):
        widest = _NOT_PLAIN.sub(_at_its_widest, line)  # or the row's end could be pushed out of sight
        start = 0
        for piece in chop_cells(widest, max(width - 2, 2)) or [""]:
            margin = "↳ " if start else "  " if rows else first
            rows.append(Strip([Segment(margin, mark), Segment(line[start : start + len(piece)], own)]))
            start += len(piece)
    return rows


def _at_its_widest(match: re.Match[str]) -> str:
    """A stand-in for a character that may take more cells in a terminal than Rich gives it."""
    character = match[0]
    if character == "\ufe0f" or unicodedata.category(character) == "Mc":
        return "x"
    return "\u200c" if character == "\u200d" else character  # so that joined emoji count one by one


def rendered(renderable: RenderableType, width: int) -> list[Strip]:
    console = Console(
        width=max(width, 2),
        height=25,
        theme=_THEME,
        color_system="truecolor",
        markup=False,
        emoji=False,
        highlight=False,
        legacy_windows=False,
    )
    return [Strip(line) for line in console.render_lines(renderable, pad=False)]


def wrapped(text: str, width: int, style: str = "") -> list[Strip]:
    """With long lines broken between words."""
    return rendered(Text(shown(text), style), width)


def led(lines: Iterable[Strip], first: str, style: str = "", rest: str | None = None) -> list[Strip]:
    """With `first` in the margin of the first line, and `rest` or spaces in that of the others."""
    parsed, rest = Style.parse(style), " " * len(first) if rest is None else rest
    return [Strip([Segment(rest if place else first, parsed), *line]) for place, line in enumerate(lines)]


def filled(lines: Iterable[Strip], width: int, colour: str) -> list[Strip]:
    style = Style(bgcolor=colour)
    return [line.extend_cell_length(width).apply_style(style) for line in lines]
