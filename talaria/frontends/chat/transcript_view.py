"""A transcript on the screen. Only its end is drawn until the user scrolls up, however long it is."""

from bisect import bisect_right

from rich.cells import cell_len
from rich.style import Style
from textual import events
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.selection import Selection
from textual.strip import Strip

from talaria.frontends.chat.block_render import draw
from talaria.frontends.chat.lines import BLANK
from talaria.frontends.chat.transcript import Block, Call, Subagent, Transcript

_AT_A_TIME = 150  # lines
_MOST_WHILE_FOLLOWING = 1_500
_SELECTED = Style(bgcolor="#33467c")


class Pane(ScrollView, can_focus=False):
    ALLOW_SELECT = True

    def __init__(self, transcript: Transcript, *, follows: bool = True, empty: Block | None = None) -> None:
        """`empty` stands in for a transcript that has nothing yet."""
        super().__init__()
        self.transcript = transcript
        self._follows, self._empty = follows, empty
        self._is_unfolded = False
        self._first = 0  # the first block that is drawn
        self._starts: list[int] = []  # the line of each block from there on
        self._lines: list[Strip] = []
        self._drawn_for: tuple[int, int] | None = None

    @property
    def lines_below(self) -> int:
        return max(len(self._lines) - self.scroll_offset.y - self.size.height, 0)

    def on_mount(self) -> None:
        self.anchor(self._follows)

    def on_resize(self) -> None:
        self.catch_up()

    def on_show(self) -> None:
        self.catch_up()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self.call_after_refresh(self.catch_up)

    def show(self, transcript: Transcript) -> None:
        self.transcript, self._first, self._starts, self._drawn_for = transcript, 0, [], None
        self._lines = []
        if self._follows:
            self.follow()
        else:
            self.scroll_home(animate=False, immediate=True)
        self.catch_up()

    def follow(self) -> None:
        self.scroll_end(animate=False, immediate=True)

    def toggle_all(self) -> None:
        self._is_unfolded = not self._is_unfolded
        _fold(self.transcript, unfolded=self._is_unfolded)

    def catch_up(self) -> None:
        """Draw what has changed, and more of the past if the user has scrolled near the top."""
        width, top = self.scrollable_content_region.width, self.scroll_offset.y
        is_following = self._follows and not self._anchor_released
        wants_earlier = self._first > 0 and not is_following and top < self.size.height
        if not width or (self._drawn_for == (self.transcript.version, width) and not wants_earlier):
            return
        self._drawn_for = self.transcript.version, width
        count, first = len(self.transcript.blocks), self._first
        is_long = len(self._lines) > _MOST_WHILE_FOLLOWING and self.text_selection is None
        if is_following and (is_long or count - first - len(self._starts) > _AT_A_TIME // 10):
            self._first = self._reach_back(count, width)
        elif wants_earlier or (is_following and len(self._lines) < self.size.height):
            self._first = self._reach_back(first, width)
        self._lay_out(width)
        if wants_earlier:
            self.scroll_to(y=top + self._starts[first - self._first], animate=False, immediate=True)
        elif is_following:
            self.follow()

    def _reach_back(self, first: int, width: int) -> int:
        lines = 0
        while first and lines < _AT_A_TIME + self.size.height:
            first -= 1
            lines += len(self._draw(self.transcript.blocks[first], width))
        return first

    def _draw(self, block: Block, width: int) -> list[Strip]:
        return draw(block, width, self.transcript.cwd)

    def _lay_out(self, width: int) -> None:
        self._starts, self._lines, was_short_step = [], [], False
        for block in self.transcript.blocks[self._first :]:
            drawn, is_step = self._draw(block, width), isinstance(block, Call | Subagent)
            if self._lines and drawn and not (was_short_step and is_step):
                self._lines.append(BLANK)
            self._starts.append(len(self._lines))
            self._lines += drawn
            was_short_step = is_step and len(drawn) == 1
        if self._empty and not self.transcript.blocks:
            self._lines = [BLANK, *self._draw(self._empty, width)]
        self.virtual_size = Size(width, len(self._lines))
        self.refresh()

    def render_line(self, y: int) -> Strip:
        row, width = self.scroll_offset.y + y, self.size.width
        line = self._lines[row] if 0 <= row < len(self._lines) else BLANK
        if self.text_selection and (span := self.text_selection.get_span(row)):
            start, end = (line.cell_length if at < 0 else cell_len(line.text[:at]) for at in span)
            chosen = Strip(
                [each._replace(style=(each.style or Style()) + _SELECTED) for each in line.crop(start, end)]
            )
            line = Strip.join([line.crop(0, start), chosen, line.crop(end)])
        return line.crop_extend(0, width, None).apply_style(self.rich_style).apply_offsets(0, row)

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        return selection.extract("\n".join(line.text.rstrip() for line in self._lines)), "\n"

    def selection_updated(self, selection: Selection | None) -> None:
        self.refresh()

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is None or self.text_selection or not self._starts:
            return
        if (row := self.scroll_offset.y + offset.y) >= len(self._lines):
            return
        block = self.transcript.blocks[self._first + bisect_right(self._starts, row) - 1]
        block.is_unfolded = not block.is_unfolded
        self.transcript.touch(block)
        self.catch_up()


def _fold(transcript: Transcript, *, unfolded: bool) -> None:
    for block in transcript.blocks:
        block.is_unfolded = unfolded
        transcript.touch(block)
        if isinstance(block, Subagent):
            _fold(block.transcript, unfolded=unfolded)
