"""Follows the Markdown of an answer as it grows, to tell whether a tag at its end is quoted."""

import re

_KEPT_CHARS = 80  # Only this much is kept of each end of the current line.
_CODE_INDENT = 4
_MIN_FENCE_CHARS = 3
# A line break, a run of backticks, a run of tildes, or a run of anything else.
_TOKEN = re.compile(r"\n|`+|~+|[^`~\n]+")
# A line's margin is its indent, the `>` of block quotes, and the bullet or number of a list item.
_MARGIN = r"[\s>]*(?:[-*+] |\d+[.)] )?\s*"
# The text ends in a space that follows no full stop ("e.g." is none), or in an opening quote or the like.
_UNFINISHED_SENTENCE = re.compile(r"""(?:(?:[^\s.!?…。]|\be\.g\.|\bi\.e\.)\s+|["'(“*_])$""")
_LANGUAGE_NAME = r"[\w+#-]+"
_FENCE_AT_LINE_END = r"```\w*\s*$"


class MarkdownTracker:
    """Takes the text in pieces. It scans them only when asked, so a plain answer costs next to nothing."""

    def __init__(self) -> None:
        self._unscanned: list[str] = []
        self._line_start = ""
        self._line_end = ""
        self._is_first_line = True  # Blank lines do not count.

        self._fence = ""  # The backticks or tildes that opened the current code block.
        self._fence_margin = ""  # The margin of that block's first line.
        self._nested_blocks = 0  # How many code blocks are open within that one.

        # The backticks that opened inline code. They become a fence if their line ends first.
        self._inline_opener = ""
        self._inline_opener_starts_line = False
        self._inline_code_has_tag = False

    def add(self, text: str) -> None:
        self._unscanned.append(text)

    def quotes_next_tag(self) -> bool:
        """Whether a tag that comes next is in code or in a block quote.

        It also notes that open inline code has a tag in it, which lets that code span several lines.
        """
        self._scan()
        self._inline_code_has_tag = bool(self._inline_opener)
        is_indented_code = self._line_start.startswith(("    ", "\t")) and not self._is_first_line
        is_block_quote = self._line_start.lstrip().startswith(">")
        return self.is_in_code() or is_indented_code or is_block_quote

    def is_in_code(self) -> bool:
        self._scan()
        return bool(self._fence or self._inline_opener)

    def is_at_line_start(self) -> bool:
        self._scan()
        return not self._line_start.strip()

    def is_in_sentence(self) -> bool:
        self._scan()
        return bool(_UNFINISHED_SENTENCE.search(self._line_end))

    def _scan(self) -> None:
        """Bring the state up to date with the text that was added since the last scan."""
        text = "".join(self._unscanned)
        self._unscanned.clear()

        for token in _TOKEN.findall(text):
            if token == "\n":
                self._end_line()
                continue
            if token[0] in "`~" and not self._fence:
                self._open_or_close_inline_code(token)
            self._line_start = (self._line_start + token)[:_KEPT_CHARS]
            self._line_end = (self._line_end + token)[-_KEPT_CHARS:]

    def _open_or_close_inline_code(self, delimiter: str) -> None:
        """`delimiter` is a run of backticks or tildes. Tildes count only where they could be a fence."""
        is_backticks = delimiter[0] == "`"
        if self._inline_opener:
            if is_backticks and delimiter == self._inline_opener:
                self._inline_opener = ""
            return

        starts_line = bool(re.fullmatch(_MARGIN, self._line_start))
        if is_backticks or (starts_line and len(delimiter) >= _MIN_FENCE_CHARS):
            self._inline_opener = delimiter
            self._inline_opener_starts_line = starts_line
            self._inline_code_has_tag = False

    def _end_line(self) -> None:
        """Open or close a code block if the line that has just ended is a fence, and begin a new line."""
        line = self._line_start.strip(" \t\r>")
        if self._fence:
            if line.startswith(self._fence) and self._is_level_with_fence():
                self._handle_fence_in_block(language=line.lstrip(self._fence[0]))
        elif self._is_inline_opener_a_fence():
            self._fence = self._inline_opener
            self._fence_margin = _margin_of(self._line_start)
            self._inline_opener = ""
        elif not (line and self._inline_code_has_tag):
            # A stray backtick must not hide the lines after it, but a quoted call may take several.
            self._inline_opener = ""

        self._is_first_line = self._is_first_line and not line
        self._line_start = ""
        self._line_end = ""

    def _is_inline_opener_a_fence(self) -> bool:
        """Whether the unclosed backticks are three or more, and either begin or end the current line."""
        if len(self._inline_opener) < _MIN_FENCE_CHARS:
            return False
        return self._inline_opener_starts_line or bool(re.search(_FENCE_AT_LINE_END, self._line_end))

    def _is_level_with_fence(self) -> bool:
        """Whether this line has the margin of the block's first. A fence that is further in is just code."""
        margin = _margin_of(self._line_start)
        is_indented = len(margin) >= len(self._fence_margin) + _CODE_INDENT
        return not is_indented and margin.count(">") == self._fence_margin.count(">")

    def _handle_fence_in_block(self, language: str) -> None:
        """A fence that names a language opens a nested block, and a bare one closes the innermost block.

        Models put one code block in another without making the outer fence longer.
        """
        if re.fullmatch(_LANGUAGE_NAME, language):
            self._nested_blocks += 1
        elif not language and self._nested_blocks:
            self._nested_blocks -= 1
        elif not language:
            self._fence = ""


def _margin_of(line: str) -> str:
    margin = re.match(_MARGIN, line)
    return margin[0].expandtabs(_CODE_INDENT) if margin else ""
