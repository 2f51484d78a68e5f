"""Finds private keys in PEM format, even where only some of their lines are shown."""

import re
from collections.abc import Iterator

from tools.secrets.heuristics import is_camel_case
from tools.secrets.spans import Span

_PEM_EDGE = r"-----(?P<edge>BEGIN|END) (?P<label>[A-Z0-9 ]{1,40})-----"
# Code that only quotes the BEGIN and END lines has one of these characters between them.
_PEM_BODY = r"[^(){}$;]*+"
# A run of base64. It may follow an escaped newline, as in JSON.
_BASE64_RUN = r"(?:(?<=\\[nr])|(?<![A-Za-z0-9+/\\]))[A-Za-z0-9+/]++={0,2}"
# 64 or 70 characters of base64 at the end of a line: the widths that OpenSSL and OpenSSH write.
_KEY_LINE = (
    r"""(?m)(?:^|(?<=[\t :"']))\+?(?P<value>[A-Za-z0-9+/]{64}(?:[A-Za-z0-9+/]{6})?)(?:\\n["']?)?\r?$"""
)
_MIN_LINE_CHARS_IN_WHOLE_KEY = 16
_MIN_LINE_CHARS_IN_PARTIAL_KEY = 40
_MIN_LAST_LINE_CHARS = 4


def find_private_keys(text: str) -> Iterator[Span]:
    """Yield a span for each line of a key, so that it has one mask in a file, in a listing and in a diff."""
    start = 0
    begin_label = ""
    for boundary in re.finditer(_PEM_EDGE, text):
        is_end = boundary["edge"] == "END"
        end_label = boundary["label"] if is_end else ""
        yield from _find_between_boundaries(text, (start, boundary.start()), begin_label, end_label)
        start = boundary.end()
        begin_label = "" if is_end else boundary["label"]
    yield from _find_between_boundaries(text, (start, len(text)), begin_label, "")


def _find_between_boundaries(text: str, span: Span, begin_label: str, end_label: str) -> Iterator[Span]:
    """Find a key's lines in `span`. The labels, or "", are of the BEGIN and END lines around it."""
    label = begin_label or end_label
    if not label:
        yield from _find_unlabelled_lines(text, span)
    elif "PRIVATE KEY" in label:
        is_whole = bool(begin_label and end_label and re.compile(_PEM_BODY).fullmatch(text, *span))
        yield from _find_labelled_lines(text, span, is_whole=is_whole)


def _find_unlabelled_lines(text: str, span: Span) -> Iterator[Span]:
    """Find full lines of base64, as a search or a window of a file shows them, without BEGIN or END."""
    for line in re.compile(_KEY_LINE).finditer(text, *span):
        if _has_both_cases(line["value"]) and not is_camel_case(line["value"]):
            yield line.span("value")


def _find_labelled_lines(text: str, span: Span, *, is_whole: bool) -> Iterator[Span]:
    """Find the runs of base64 next to a key's BEGIN or END. In a whole key, shorter ones count too."""
    min_chars = _MIN_LINE_CHARS_IN_WHOLE_KEY if is_whole else _MIN_LINE_CHARS_IN_PARTIAL_KEY
    follows_key_line = False
    for match in re.compile(_BASE64_RUN).finditer(text, *span):
        run = match[0]
        is_long = len(run) >= min_chars and _has_both_cases(run)
        is_key_line = is_long or run.startswith("MII")  # Most keys begin with these letters.
        is_last_line = follows_key_line and len(run.lstrip("+")) >= _MIN_LAST_LINE_CHARS and not run.isdigit()
        if is_key_line or (is_whole and is_last_line):
            yield _without_diff_sign(match)

        is_line_number_or_diff_sign = len(run) == 1 or run.isdigit()
        if not is_line_number_or_diff_sign:
            follows_key_line = is_key_line


def _without_diff_sign(run: re.Match[str]) -> Span:
    """Leave out the + that a diff puts before a line. Base64 has + too, but its lines have even lengths."""
    has_sign = run[0].startswith("+") and len(run[0]) % 2 == 1
    start = run.start() + 1 if has_sign else run.start()
    return start, run.end()


def _has_both_cases(run: str) -> bool:
    """Whether it has both capital and small letters, as base64 does and a hash in hex does not."""
    return run != run.lower() and run != run.upper()
