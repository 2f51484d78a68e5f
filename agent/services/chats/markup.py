"""Markdown as spans of literal text, and spans as messages that a platform takes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING

from agent.runtime.plugin_interfaces.chat_adapter import ChatError, Span
from sessions.stores.chats import OutgoingMessage

if TYPE_CHECKING:
    from markdown_it.token import Token

MAX_REPLY_CHARS = 40_000

_DEEPEST = 60  # past its limit the parser drops text, so what comes near that is not parsed
_MARKS = {"hr": "———", "softbreak": "\n", "hardbreak": "\n"}


def markdown_to_spans(markdown: str) -> list[Span]:
    """Every word is kept. A link shows where it leads, and HTML is text."""
    from markdown_it import MarkdownIt  # slow to import

    env: dict[str, object] = {}
    parser = MarkdownIt("commonmark", {"html": False, "maxNesting": _DEEPEST + 5}).enable("table")
    tokens = parser.parse(markdown, env)
    if env.get("references") or any(token.level > _DEEPEST for token in tokens):
        return [Span(markdown)]
    return merge_spans(_blocks(tokens, markdown.replace("\r\n", "\n").replace("\r", "\n").split("\n")))


def masked_spans(markdown: str, hide: Callable[[str], str]) -> list[Span]:
    """Masked before it is parsed and after, since markup can break up a secret and so can an escape."""
    return [replace(span, text=hide(span.text)) for span in markdown_to_spans(hide(markdown))]


def merge_spans(spans: Iterable[Span]) -> list[Span]:
    """Neighbours of one style as one span."""
    groups = groupby((span for span in spans if span.text), lambda span: span.style)
    return [Span("".join(span.text for span in group), style) for style, group in groups]


def truncate_spans(spans: Sequence[Span], most_chars: int) -> tuple[list[Span], int]:
    """Their start, and how many characters are left out."""
    head, rest = _parted(spans, most_chars)
    return head, sum(len(span.text) for span in rest)


def message_from_spans(spans: Iterable[Span]) -> OutgoingMessage:
    return OutgoingMessage(spans=tuple((span.text, span.style) for span in merge_spans(spans)))


def reply_message(markdown: str, session: str, hide: Callable[[str], str]) -> OutgoingMessage:
    """It says so if it is cut."""
    markdown = hide(markdown)  # or the cut could leave half a secret
    spans = masked_spans(markdown[:MAX_REPLY_CHARS], hide)
    if (more := len(markdown) - MAX_REPLY_CHARS) > 0:
        spans += [
            Span(f"\n\n{more:,} more characters are left out. To read it all: "),
            Span(f"talaria sessions show {session[:8]}", "code"),
        ]
    return message_from_spans(spans)


def split_into_messages(spans: Sequence[Span], fits: Callable[[Sequence[Span]], bool]) -> list[list[Span]]:
    """Messages that each fit, parted between paragraphs, lines or words where that can be."""
    messages, rest = [], _trimmed(spans)
    while rest:
        text = "".join(span.text for span in rest)
        size = _most_that_fit(rest, len(text), fits)
        if size < len(text):
            breaks = (text.rfind(mark, size // 2, size) + len(mark) for mark in ("\n\n", "\n", " "))
            nicer = (place for place in breaks if place > max(size // 2, 1))
            size = next((place for place in nicer if fits(_trimmed(_parted(rest, place)[0]))), size)
        head, tail = _parted(rest, size)
        messages.append(_trimmed(head))
        rest = _trimmed(tail)
    return [message for message in messages if any(span.text.strip() for span in message)]


def _most_that_fit(spans: Sequence[Span], length: int, fits: Callable[[Sequence[Span]], bool]) -> int:
    good, bad = 0, length + 1
    while bad - good > 1:
        # It grows from the start, so that a long reply is not measured whole for each of its messages.
        middle = min(2 * good + 512, length) if bad > length else (good + bad) // 2
        good, bad = (
            (middle, bad) if fits(_trimmed(_parted(spans, middle)[0]) or [Span(".")]) else (good, middle)
        )
    if not good:
        raise ChatError("Its adapter finds that not even one character fits in a message.")
    return good


def _parted(spans: Sequence[Span], place: int) -> tuple[list[Span], list[Span]]:
    for index, span in enumerate(spans):
        if place < len(span.text):
            head, tail = replace(span, text=span.text[:place]), replace(span, text=span.text[place:])
            return merge_spans([*spans[:index], head]), [tail, *spans[index + 1 :]]
        place -= len(span.text)
    return list(spans), []


def _trimmed(spans: Sequence[Span]) -> list[Span]:
    """Without blank lines at either end."""
    kept = list(spans)
    if kept and kept[0].style == "plain":
        kept[0] = Span(kept[0].text.lstrip("\n"))
    if kept and kept[-1].style in ("plain", "block"):
        kept[-1] = replace(kept[-1], text=kept[-1].text.rstrip("\n"))
    return merge_spans(kept)


def _blocks(tokens: Sequence["Token"], lines: Sequence[str]) -> Iterator[Span]:
    gap, bullet, lists, quotes = "", "", 0, 0
    in_table = is_heading = False
    for token in tokens:
        kind, _, end = token.type.rpartition("_")
        body: list[Span] = []
        if kind == "table":
            in_table = end == "open"
            body = [Span("\n".join(lines[slice(*token.map)]), "block")] if token.map else []
        elif kind in ("bullet_list", "ordered_list"):
            lists += token.nesting
            gap = gap if lists else gap and "\n\n"
        elif kind == "blockquote":
            quotes += token.nesting
        elif kind == "heading":
            is_heading = end == "open"
        elif token.type == "list_item_open":
            bullet += f"{token.info}. " if token.info else "• "
        elif token.type in ("fence", "code_block"):
            body = [Span(token.content.removesuffix("\n"), "block")]
        elif token.type == "inline" and not in_table:
            body = list(_inline(token.children or (), is_heading))
        elif token.type == "hr":
            body = [Span(_MARKS["hr"])]
        if body or (bullet and token.type == "list_item_close"):
            lead = "│ " * quotes + "  " * (lists - bool(bullet)) + bullet
            if body and body[0].style == "block":
                lead = f"{lead}\n" if bullet else ""
            yield from (Span(gap + lead), *body)
            gap, bullet = "\n" if lists else "\n\n", ""


def _inline(tokens: Sequence["Token"], is_heading: bool) -> Iterator[Span]:
    bold, address = int(is_heading), ""
    for token in tokens:
        if token.type in ("strong_open", "strong_close") and token.markup == "**":
            bold += token.nesting
        elif token.type == "code_inline":
            yield Span(token.content, "code")
        elif token.type == "link_open":
            address = "" if token.markup == "autolink" else f" ({token.attrs['href']})"
        elif token.type == "link_close":
            yield Span(address)
        elif token.type == "image":
            yield Span(f"{token.content} ({token.attrs['src']})")
        elif token.tag in ("em", "strong"):  # 2*3*4 must not become 234, nor __init__.py init.py
            yield Span(token.markup)
        else:
            yield Span(_MARKS.get(token.type, token.content), "bold" if bold else "plain")
