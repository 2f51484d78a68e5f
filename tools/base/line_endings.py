"""Finds and changes the line endings of text."""

import re


def dominant_line_ending(text: str) -> str:
    """The ending that most of the lines have."""
    if "\n" not in text:
        return "\r" if "\r" in text else "\n"
    return "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"


def with_newlines(text: str) -> str:
    """`text` with each line ending as a plain newline. A lone CR counts only where there is no LF."""
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")


def with_endings(text: str, ending: str) -> str:
    return text.replace("\r\n", "\n").replace("\n", ending)


def split_lines(text: str) -> list[str]:
    """The lines with their newlines. Unlike `str.splitlines`, a form feed and its like end no line."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)
