"""Turns text into lines of the screen. Markup and control characters in it are shown, and never obeyed."""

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
from talaria.frontends.chat.colours import ACCENT, CODE, MUTED
from talaria.terminal.output import escape_controls

BLANK_LINE = Strip([], 0)
MARGIN_WIDTH = 2

_MIN_WIDTH = 2  # A wide character takes two cells.
_TAB_WIDTH = 4
# Characters that take no cell or that end a line, and so can hide something on a grid. A joiner is matched
# only before ASCII, because emoji and some scripts need it.
_INVISIBLE = re.compile(
    "[\u00ad\u061c\u200b\u200e\u200f\u2028\u2029\u2060-\u2064\ufeff\ud800-\udfff]|[\u200c\u200d](?=[!-~])"
)
_NOT_PLAIN_ASCII = re.compile("[^ -~\t\n]")
_EMOJI_SELECTOR = "\ufe0f"
_JOINER = "\u200d"
_NON_JOINER = "\u200c"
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


def printable(text: str) -> str:
    """The text with its control and invisible characters written as escapes, and its tabs as spaces."""
    escaped = _INVISIBLE.sub(lambda match: ascii(match[0]).strip("'"), escape_controls(text))
    return escaped.expandtabs(_TAB_WIDTH)


def one_line(text: str, style: str = "") -> Text:
    """The text on a single line, which ends in an ellipsis if it does not fit."""
    line = Text(no_wrap=True, overflow="ellipsis", end="")
    return line.append(printable(text).replace("\n", " "), style)


def clickable(text: Text, action: str) -> Text:
    """Make a click on `text` run a Textual action. `action` is executed, so it must hold no foreign text."""
    text.apply_meta({"@click": action})
    return text


def verbatim_lines(text: str, width: int, style: str = "") -> list[Strip]:
    """Show every character, and break long lines at the edge. This is quick enough for any amount of text."""
    parsed_style = Style.parse(style)
    rows = []
    for line in printable(text).split("\n"):
        rows += [Strip([Segment(piece, parsed_style)]) for piece in _chop(line, width)]
    return rows


def exact_lines(
    text: str, width: int, style: str = "", *, mark: str = "  ", mark_style: str = ""
) -> list[Strip]:
    """Show text that is to be approved, so that it cannot pass for other text.

    Joiners and odd spaces are spelt out, and an arrow tells a wrapped row from a new line. The first row has
    `mark` in its margin.
    """
    text_style = Style.parse(style)
    margin_style = Style.parse(mark_style or style)
    rows: list[Strip] = []
    for line in spell_out(text).expandtabs(_TAB_WIDTH).split("\n"):
        # The line is measured at its widest, or the end of a row could be pushed out of sight.
        widest = _NOT_PLAIN_ASCII.sub(_widest_stand_in, line)
        start = 0
        for piece in _chop(widest, width - MARGIN_WIDTH):
            if not rows:
                margin = mark
            elif start:
                margin = "↳ "
            else:
                margin = "  "
            end = start + len(piece)
            rows.append(Strip([Segment(margin, margin_style), Segment(line[start:end], text_style)]))
            start = end
    return rows


def wrapped_lines(text: str, width: int, style: str = "") -> list[Strip]:
    """Show text with its long lines broken between words."""
    return rich_lines(Text(printable(text), style), width)


def rich_lines(renderable: RenderableType, width: int) -> list[Strip]:
    """Draw anything that Rich can draw."""
    console = Console(
        width=max(width, _MIN_WIDTH),
        height=25,
        theme=_THEME,
        color_system="truecolor",
        markup=False,
        emoji=False,
        highlight=False,
        legacy_windows=False,
    )
    return [Strip(line) for line in console.render_lines(renderable, pad=False)]


def with_margin(lines: Iterable[Strip], mark: str, style: str = "", *, repeat: bool = False) -> list[Strip]:
    """Put `mark` before the first line. The others are indented to match, or get the mark too if `repeat`."""
    parsed_style = Style.parse(style)
    later_mark = mark if repeat else " " * len(mark)
    return [
        Strip([Segment(later_mark if index else mark, parsed_style), *line])
        for index, line in enumerate(lines)
    ]


def with_background(lines: Iterable[Strip], width: int, colour: str) -> list[Strip]:
    """Pad the lines to `width`, and give them a background colour."""
    style = Style(bgcolor=colour)
    return [line.extend_cell_length(width).apply_style(style) for line in lines]


def _chop(line: str, width: int) -> list[str]:
    """Split a line into pieces of at most `width` cells. An empty line gives one empty piece."""
    return chop_cells(line, max(width, _MIN_WIDTH)) or [""]


def _widest_stand_in(match: re.Match[str]) -> str:
    """A stand-in for a character that may take more cells in a terminal than Rich gives it."""
    character = match[0]
    is_spacing_mark = unicodedata.category(character) == "Mc"
    if character == _EMOJI_SELECTOR or is_spacing_mark:
        return "x"
    if character == _JOINER:
        return _NON_JOINER  # This makes joined emoji count one by one.
    return character
