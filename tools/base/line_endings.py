"""Finds and changes the line endings of text."""

import re


def dominant_line_ending(text: str) -> str:
    """Return the line ending that most of the lines have."""
    if "\n" not in text:
        return "\r" if "\r" in text else "\n"
    return "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"


def with_newlines(text: str) -> str:
    """Turn each line ending into LF. A lone CR counts as one only in a text that has no LF."""
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")


def with_endings(text: str, ending: str) -> str:
    """Turn each LF and CRLF into `ending`."""
    return text.replace("\r\n", "\n").replace("\n", ending)


def split_lines(text: str) -> list[str]:
    """Split after each LF, keeping it. `str.splitlines` would also split at form feeds and the like."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)
