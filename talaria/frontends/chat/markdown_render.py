"""Markdown that is drawn as it arrives."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from copy import copy
from functools import cache
from typing import ClassVar, Self

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown, MarkdownElement, TableElement
from rich.syntax import Syntax
from rich.table import Table
from textual.strip import Strip

from talaria.frontends.chat.lines import BLANK, SURFACE, rendered, shown, verbatim

_MOST_STYLED_CHARS = 12_000  # of one paragraph, list, table or code block
_NOT_WORDS = re.compile(r"&#?\w+;|(?:```|~~~) ?[\w+#.-]+")  # an entity, or the language of a code block
_OPEN_BLOCKS = 2  # what comes next can still join the last block to the one before


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.text.justify = "left"
        yield self.text


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = str(self.text).rstrip()
        yield Syntax(
            code, self.lexer_name, theme="one-dark", background_color=SURFACE, word_wrap=True, padding=(0, 1)
        )


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"
            yield table


class _Markdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = {
        **Markdown.elements,
        "heading_open": _Heading,
        "table_open": _Table,
        "fence": _Code,
        "code_block": _Code,
    }

    def of(self, tokens: list[Token]) -> Self:
        """A copy, since to make a new one takes longer than to draw it."""
        markdown = copy(self)
        markdown.parsed = tokens
        return markdown


_EMPTY = _Markdown("", hyperlinks=False)  # so that a link's address is written out


class Prose:
    """Draws a text that only grows. The blocks that are finished are drawn once."""

    def __init__(self) -> None:
        self._width = 0
        self._settled: list[Strip] = []
        self._settled_lines = 0  # of the source

    def draw(self, text: str, width: int) -> list[Strip]:
        if width != self._width:
            self._width, self._settled, self._settled_lines = width, [], 0
        source = shown(text).split("\n")[self._settled_lines :]
        blocks = list(_blocks(_parser().parse("\n".join(source))))
        settled, still_open = blocks[:-_OPEN_BLOCKS], blocks[-_OPEN_BLOCKS:]
        if settled:
            self._settled += _draw(settled, source, width)
            self._settled_lines += _span(still_open[0]).start
        return (self._settled + _draw(still_open, source, width))[1:]


@cache
def _parser() -> MarkdownIt:
    """Rich would drop HTML and the definitions of links, and would hide an image's address."""
    return (
        MarkdownIt(options_update={"html": False})
        .enable(["strikethrough", "table"])
        .disable(["reference", "image"])
    )


def _blocks(tokens: list[Token]) -> Iterator[list[Token]]:
    start = 0
    for place, token in enumerate(tokens):
        for child in token.children or ():
            child.content = shown(child.content)  # an entity such as &#x202e; has become a character
        if token.level == 0 and token.nesting <= 0:
            yield tokens[start : place + 1]
            start = place + 1


def _letters(text: str) -> Counter[str]:
    return Counter(filter(str.isalpha, text))


def _span(block: list[Token]) -> slice:
    return slice(*block[0].map or (0, 0))


def _draw(blocks: Sequence[list[Token]], source: list[str], width: int) -> list[Strip]:
    """Each after an empty line."""
    lines = []
    for block in blocks:
        text = "\n".join(source[_span(block)])
        drawn = [] if len(text) > _MOST_STYLED_CHARS else rendered(_EMPTY.of(block), width)
        if not drawn or _letters(_NOT_WORDS.sub("", text)) - _letters("".join(line.text for line in drawn)):
            drawn = verbatim(text, width)  # such as a table too wide, or a list too deep, to be drawn whole
        filled = [place for place, line in enumerate(drawn) if line.text.strip()]
        lines += [BLANK, *drawn[filled[0] : filled[-1] + 1]] if filled else []
    return lines
