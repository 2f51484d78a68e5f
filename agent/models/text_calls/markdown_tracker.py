"""Follows an answer's Markdown, to tell whether a tag at its end is quoted."""

import re

_KEPT_CHARS = 80  # of each end of a line
_CODE_INDENT = 4
_TOKEN = re.compile(r"\n|`+|~+|[^`~\n]+")
_LINE_MARKS = r"[\s>]*(?:[-*+] |\d+[.)] )?\s*"
_UNFINISHED_SENTENCE = re.compile(r"""(?:(?:[^\s.!?…。]|\be\.g\.|\bi\.e\.)\s+|["'(“*_])$""")


class Quoting:
    """Takes the text in pieces. It reads them only when asked, so a plain answer costs next to nothing."""

    def __init__(self) -> None:
        self._unread: list[str] = []
        self._line_start = ""
        self._line_end = ""
        self._is_first_line = True
        self._fence = ""  # the run that opened the code block
        self._fence_margin = ""  # the indent and the marks of lists and quotes on its first line
        self._inner_fences = 0  # the blocks that are open within that one
        self._span = ""  # the run that opened inline code, or that opens a block if its line ends first
        self._span_starts_line = False
        self._span_holds_tag = False

    def add(self, text: str) -> None:
        self._unread.append(text)

    def quotes_tag(self) -> bool:
        """Whether a tag that comes next is in code or in a block quote."""
        self._read()
        self._span_holds_tag = bool(self._span)
        is_indented = self._line_start.startswith(("    ", "\t")) and not self._is_first_line
        return self.is_in_code() or is_indented or self._line_start.lstrip().startswith(">")

    def is_in_code(self) -> bool:
        self._read()
        return bool(self._fence or self._span)

    def is_at_line_start(self) -> bool:
        self._read()
        return not self._line_start.strip()

    def is_in_sentence(self) -> bool:
        self._read()
        return bool(_UNFINISHED_SENTENCE.search(self._line_end))

    def _read(self) -> None:
        text = "".join(self._unread)
        self._unread.clear()
        for token in _TOKEN.findall(text):
            if token == "\n":
                self._end_line()
                continue
            if token[0] in "`~" and not self._fence:
                self._read_run(token)
            self._line_start = (self._line_start + token)[:_KEPT_CHARS]
            self._line_end = (self._line_end + token)[-_KEPT_CHARS:]

    def _read_run(self, run: str) -> None:
        if self._span:
            if run == self._span and run[0] == "`":
                self._span = ""
            return

        starts_line = bool(re.fullmatch(_LINE_MARKS, self._line_start))
        if run[0] == "`" or (starts_line and len(run) >= 3):
            self._span = run
            self._span_starts_line = starts_line
            self._span_holds_tag = False

    def _is_level_with_fence(self) -> bool:
        """A fence that is indented or quoted further belongs to the code."""
        margin = _margin_of(self._line_start)
        is_indented = len(margin) >= len(self._fence_margin) + _CODE_INDENT
        return not is_indented and margin.count(">") == self._fence_margin.count(">")

    def _read_fence_line(self, language: str) -> None:
        """Models put one code block in another without making the outer fence longer."""
        if re.fullmatch(r"[\w+#-]+", language):
            self._inner_fences += 1
        elif not language and self._inner_fences:
            self._inner_fences -= 1
        elif not language:
            self._fence = ""

    def _end_line(self) -> None:
        line = self._line_start.strip(" \t\r>")
        if self._fence:
            if line.startswith(self._fence) and self._is_level_with_fence():
                self._read_fence_line(language=line.lstrip(self._fence[0]))
        elif len(self._span) >= 3 and (self._span_starts_line or re.search(r"```\w*\s*$", self._line_end)):
            self._fence = self._span
            self._fence_margin = _margin_of(self._line_start)
            self._span = ""
        elif not (line and self._span_holds_tag):
            # A stray backtick must not hide the lines after it, but a quoted call may take several.
            self._span = ""

        self._is_first_line = self._is_first_line and not line
        self._line_start = ""
        self._line_end = ""


def _margin_of(line: str) -> str:
    marks = re.match(_LINE_MARKS, line)
    return marks[0].expandtabs(_CODE_INDENT) if marks else ""
