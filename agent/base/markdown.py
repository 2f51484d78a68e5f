"""Puts any text into Markdown so that it stays text."""

import re
from collections.abc import Sequence

_MOST_BULLETS = 40
_MOST_INLINE_CHARS = 300


def fenced(text: str, language: str = "") -> str:
    """`text` as a code block that nothing in it can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
    return f"{fence}{language}\n{text.removesuffix(chr(10))}\n{fence}"


def inline_code(text: str) -> str:
    """`text` as inline code, on one line."""
    text = re.sub(r"\s*[\r\n]\s*", " ", text[:_MOST_INLINE_CHARS]) + "…" * (len(text) > _MOST_INLINE_CHARS)
    fence = "`" * max([1, *(len(run) + 1 for run in re.findall("`+", text))])
    space = " " * (len(fence) > 1 or not text)
    return f"{fence}{space}{text}{space}{fence}"


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&~]", r"\\\g<0>", text)


def escape_around_code(text: str) -> str:
    """A sentence in which backticks mark code, and nothing else is markup."""
    pieces = re.split(r"(?<!\S)`([^`]{1,200})`(?![^\s.,])", text)
    return "".join(
        inline_code(piece) if place % 2 else escape_markdown(piece) for place, piece in enumerate(pieces)
    )


def bullet_list(lead: str, items: Sequence[str], most: int = _MOST_BULLETS) -> str:
    """A list of Markdown `items` under `lead`, or nothing if there are none."""
    shown = [*items[:most], f"and {len(items) - most:,} more"] if len(items) > most else items
    return "\n".join([lead, "", *(f"- {item}" for item in shown)]) if items else ""
