"""Markdown as the words that a person would read out."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from markdown_it import MarkdownIt
from markdown_it.token import Token

MAX_SPOKEN_CHARS = 4_000  # OpenAI's speech models take 4,096
_MOST_READ_CHARS = 100_000
_CODE = "Code is left out."
_CUT = "The rest is in writing."
_ADDRESS = re.compile(r"\bhttps?://(?:[^\s/@]*@)?(?:www\.)?([^\s/:?#]*[^\s/:?#.,)])(?:\S*[^\s.,)])?")
_SYMBOLS = re.compile(r"[*_`~^|\\<>{}\[\]#]+|={2,}|-{2,}")


def markdown_to_spoken_text(markdown: str) -> str:
    """One sentence or more to a line. Empty if there is nothing to say."""
    lines: list[str] = []
    for line in _lines(MarkdownIt().enable(["table", "strikethrough"]).parse(markdown[:_MOST_READ_CHARS])):
        if any(map(str.isalnum, line)) and not (line == _CODE and lines[-1:] == [_CODE]):
            lines.append(line if unicodedata.category(line[-1]) == "Po" else f"{line}.")
    text = "\n".join(lines)
    if len(text) <= MAX_SPOKEN_CHARS:
        return text
    start = text[: MAX_SPOKEN_CHARS - len(_CUT) - 1]
    whole_sentences = re.match(r".{1000,}(?:[.!?](?=\s)|。)", start, re.DOTALL)
    return f"{whole_sentences[0] if whole_sentences else start}\n{_CUT}"


def _lines(tokens: Sequence[Token]) -> Iterator[str]:
    cells: list[str] | None = None
    for token in tokens:
        if token.type in ("fence", "code_block"):
            yield _CODE
        elif token.type == "html_block":
            yield _cleaned(re.sub(r"<[^<>]*>", " ", token.content))
        elif token.type == "tr_open":
            cells = []
        elif token.type == "tr_close":
            yield ", ".join(filter(None, cells or ()))
            cells = None
        elif token.type == "inline":
            words = _cleaned(re.sub(r"^\[[ xX]\] ", "", "".join(map(_words, token.children or ()))))
            if cells is None:
                yield words
            else:
                cells.append(words)


def _words(token: Token) -> str:
    if token.type in ("text", "code_inline", "image"):
        return token.content
    return " " * (token.type in ("softbreak", "hardbreak", "html_inline"))


def _cleaned(text: str) -> str:
    """An address is read as its host. Emoji, arrows and control characters are not read."""
    text = _SYMBOLS.sub(" ", _ADDRESS.sub(r"\1", text).replace("()", ""))
    kept = (" " if _is_unspoken(character) else character for character in text)
    return " ".join("".join(kept).split())


def _is_unspoken(character: str) -> bool:
    is_sign = unicodedata.category(character) in ("So", "Sk", "Cc", "Cs", "Co") and character != "°"
    return is_sign or "\u2190" <= character <= "\u21ff" or character == "\ufe0f"
