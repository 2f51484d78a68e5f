"""A transcript on the screen. However long it is, only its end is drawn until the user scrolls up."""

from bisect import bisect_right

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.selection import Selection
from textual.strip import Strip

from talaria.frontends.chat.block_render import draw_block
from talaria.frontends.chat.colours import SELECTION_BACKGROUND
from talaria.frontends.chat.text_lines import BLANK_LINE
from talaria.frontends.chat.textual_internals import has_scrolled_away_from_end
from talaria.frontends.chat.transcript import CallBlock, ChatBlock, ChatTranscript, SubagentBlock

_EXTRA_LINES = 150  # About this many lines are drawn above those that fill the screen.
# While the view follows the end, it drops earlier blocks once either of these is exceeded.
_MAX_LINES_WHILE_FOLLOWING = 1_500
_MAX_NEW_BLOCKS_WHILE_FOLLOWING = 15
_SELECTED = Style(bgcolor=SELECTION_BACKGROUND)


class TranscriptView(ScrollView, can_focus=False):
    ALLOW_SELECT = True

    def __init__(
        self, transcript: ChatTranscript, *, follows_end: bool = True, placeholder: ChatBlock | None = None
    ) -> None:
        """`placeholder` is shown while the transcript is empty."""
        super().__init__()
        self.transcript = transcript
        self._follows_end = follows_end
        self._placeholder = placeholder
        self._is_all_unfolded = False
        self._first_block = 0  # The blocks before this index are not laid out.
        self._block_starts: list[int] = []  # It holds the first line of each block that is laid out.
        self._lines: list[Strip] = []
        self._laid_out_for: tuple[int, int] | None = None  # It holds the transcript's version and a width.

    @property
    def lines_below(self) -> int:
        """How many lines are below the visible part."""
        return max(len(self._lines) - self.scroll_offset.y - self.size.height, 0)

    def on_mount(self) -> None:
        self.anchor(self._follows_end)

    def on_resize(self) -> None:
        self.update_lines()

    def on_show(self) -> None:
        self.update_lines()

    def on_click(self, event: events.Click) -> None:
        """Fold or unfold the block that was clicked."""
        offset = event.get_content_offset(self)
        if offset is None or self.text_selection or not self._block_starts:
            return
        row = self.scroll_offset.y + offset.y
        if row >= len(self._lines):
            return

        index = self._first_block + bisect_right(self._block_starts, row) - 1
        block = self.transcript.blocks[index]
        block.is_unfolded = not block.is_unfolded
        self.transcript.mark_changed(block)
        self.update_lines()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self.call_after_refresh(self.update_lines)

    def show(self, transcript: ChatTranscript) -> None:
        """Show another transcript in place of the present one."""
        self.transcript = transcript
        self._first_block = 0
        self._block_starts = []
        self._lines = []
        self._laid_out_for = None

        if self._follows_end:
            self.jump_to_end()
        else:
            self.scroll_home(animate=False, immediate=True)
        self.update_lines()

    def jump_to_end(self) -> None:
        self.scroll_end(animate=False, immediate=True)

    def toggle_all(self) -> None:
        """Unfold every block, or fold them all again."""
        self._is_all_unfolded = not self._is_all_unfolded
        _set_all_unfolded(self.transcript, unfolded=self._is_all_unfolded)

    def update_lines(self) -> None:
        """Draw what has changed, and more of the past if the user has scrolled near the top."""
        width = self.scrollable_content_region.width
        top = self.scroll_offset.y
        is_following = self._follows_end and not has_scrolled_away_from_end(self)
        needs_earlier = self._first_block > 0 and not is_following and top < self.size.height
        is_up_to_date = self._laid_out_for == (self.transcript.version, width)
        if not width or (is_up_to_date and not needs_earlier):
            return
        self._laid_out_for = self.transcript.version, width

        previous_first = self._first_block
        if is_following and self._has_too_much_to_lay_out():
            self._first_block = self._block_a_screen_before(len(self.transcript.blocks), width)
        elif needs_earlier or (is_following and len(self._lines) < self.size.height):
            self._first_block = self._block_a_screen_before(previous_first, width)
        self._lay_out(width)

        if needs_earlier:  # Keep what the user is reading in its place on the screen.
            added_lines = self._block_starts[previous_first - self._first_block]
            self.scroll_to(y=top + added_lines, animate=False, immediate=True)
        elif is_following:
            self.jump_to_end()

    def render_line(self, y: int) -> Strip:
        row = self.scroll_offset.y + y
        line = self._lines[row] if 0 <= row < len(self._lines) else BLANK_LINE
        selected_span = self.text_selection.get_span(row) if self.text_selection else None
        if selected_span:
            line = _highlight(line, *selected_span)
        return line.crop_extend(0, self.size.width, None).apply_style(self.rich_style).apply_offsets(0, row)

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        """For Textual: the selected text, and what to put between it and another widget's."""
        return selection.extract("\n".join(line.text.rstrip() for line in self._lines)), "\n"

    def selection_updated(self, selection: Selection | None) -> None:
        self.refresh()

    def _has_too_much_to_lay_out(self) -> bool:
        new_blocks = len(self.transcript.blocks) - self._first_block - len(self._block_starts)
        if new_blocks > _MAX_NEW_BLOCKS_WHILE_FOLLOWING:
            return True
        # Dropping lines would shift a selection.
        return len(self._lines) > _MAX_LINES_WHILE_FOLLOWING and self.text_selection is None

    def _block_a_screen_before(self, end: int, width: int) -> int:
        """The index from which the blocks before index `end` fill the screen and `_EXTRA_LINES` more."""
        index = end
        line_count = 0
        while index > 0 and line_count < self.size.height + _EXTRA_LINES:
            index -= 1
            line_count += len(self._draw(self.transcript.blocks[index], width))
        return index

    def _draw(self, block: ChatBlock, width: int) -> list[Strip]:
        return draw_block(block, width, self.transcript.cwd)

    def _lay_out(self, width: int) -> None:
        """Join the blocks' lines. A blank line parts two blocks, unless a step follows a one-line step."""
        self._block_starts = []
        self._lines = []
        follows_one_line_step = False
        for block in self.transcript.blocks[self._first_block :]:
            drawn = self._draw(block, width)
            is_step = isinstance(block, CallBlock | SubagentBlock)
            if self._lines and drawn and not (is_step and follows_one_line_step):
                self._lines.append(BLANK_LINE)
            self._block_starts.append(len(self._lines))
            self._lines += drawn
            follows_one_line_step = is_step and len(drawn) == 1

        if self._placeholder and not self.transcript.blocks:
            self._lines = [BLANK_LINE, *self._draw(self._placeholder, width)]
        self.virtual_size = Size(width, len(self._lines))
        self.refresh()


def _highlight(line: Strip, start: int, end: int) -> Strip:
    """Show the characters from `start` to `end` as selected. A negative index means the end of the line."""

    def cell_at(index: int) -> int:
        return line.cell_length if index < 0 else cell_len(line.text[:index])

    start_cell = cell_at(start)
    end_cell = cell_at(end)
    selected = [
        Segment(segment.text, (segment.style or Style()) + _SELECTED)
        for segment in line.crop(start_cell, end_cell)
    ]
    return Strip.join([line.crop(0, start_cell), Strip(selected), line.crop(end_cell)])


def _set_all_unfolded(transcript: ChatTranscript, *, unfolded: bool) -> None:
    for block in transcript.blocks:
        block.is_unfolded = unfolded
        transcript.mark_changed(block)
        if isinstance(block, SubagentBlock):
            _set_all_unfolded(block.transcript, unfolded=unfolded)
