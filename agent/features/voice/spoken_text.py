"""Turns Markdown into the words that a person would read out."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from markdown_it import MarkdownIt
from markdown_it.token import Token

MAX_SPOKEN_CHARS = 4_000  # OpenAI's speech models take 4,096.
_MAX_PARSED_CHARS = 100_000
_CODE_REMARK = "Code is left out."
_CUT_REMARK = "The rest is in writing."
# A web address, without the punctuation after it. The group is its host, without "www.".
_URL = re.compile(r"\bhttps?://(?:[^\s/@]*@)?(?:www\.)?([^\s/:?#]*[^\s/:?#.,)])(?:\S*[^\s.,)])?")
_MARKUP_SYMBOLS = re.compile(r"[*_`~^|\\<>{}\[\]#]+|={2,}|-{2,}")
_HTML_TAG = r"<[^<>]*>"
_TASK_CHECKBOX = r"^\[[ xX]\] "
# At least 1,000 characters, up to the last end of a sentence.
_WHOLE_SENTENCES = r".{1000,}(?:[.!?](?=\s)|。)"
# The Unicode categories of emoji and other symbols, modifiers, controls, surrogates and private characters.
_UNSPOKEN_CATEGORIES = ("So", "Sk", "Cc", "Cs", "Co")
_EMOJI_SELECTOR = "\ufe0f"


def markdown_to_spoken_text(markdown: str) -> str:
    """Return plain text with one or more sentences to a line. It is empty if there is nothing to say."""
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown[:_MAX_PARSED_CHARS])
    lines: list[str] = []
    for line in _spoken_lines(tokens):
        repeats_code_remark = line == _CODE_REMARK and lines[-1:] == [_CODE_REMARK]
        if repeats_code_remark or not any(map(str.isalnum, line)):
            continue
        ends_in_punctuation = unicodedata.category(line[-1]) == "Po"
        lines.append(line if ends_in_punctuation else f"{line}.")
    return _shorten("\n".join(lines))


def _shorten(text: str) -> str:
    """Cut a text that is too long to speak, after a sentence if possible, and say that it was cut."""
    if len(text) <= MAX_SPOKEN_CHARS:
        return text

    ending = f"\n{_CUT_REMARK}"
    kept = text[: MAX_SPOKEN_CHARS - len(ending)]
    if sentences := re.match(_WHOLE_SENTENCES, kept, re.DOTALL):
        kept = sentences[0]
    return kept + ending


def _spoken_lines(tokens: Sequence[Token]) -> Iterator[str]:
    """Yield a line for each paragraph, heading, table row and block of code or HTML."""
    row_cells: list[str] | None = None  # It is None outside a table's row.
    for token in tokens:
        if token.type in ("fence", "code_block"):
            yield _CODE_REMARK
        elif token.type == "html_block":
            yield _remove_unspoken(re.sub(_HTML_TAG, " ", token.content))
        elif token.type == "tr_open":
            row_cells = []
        elif token.type == "tr_close":
            yield ", ".join(filter(None, row_cells or ()))
            row_cells = None
        elif token.type == "inline":
            text = "".join(map(_inline_text, token.children or ()))
            words = _remove_unspoken(re.sub(_TASK_CHECKBOX, "", text))
            if row_cells is None:
                yield words
            else:
                row_cells.append(words)


def _inline_text(token: Token) -> str:
    if token.type in ("text", "code_inline", "image"):
        return token.content
    if token.type in ("softbreak", "hardbreak", "html_inline"):
        return " "
    return ""


def _remove_unspoken(text: str) -> str:
    """Shorten each web address to its host, and drop markup, emoji, arrows and control characters."""
    text = _URL.sub(r"\1", text).replace("()", "")
    text = _MARKUP_SYMBOLS.sub(" ", text)
    text = "".join(" " if _is_unspoken(character) else character for character in text)
    return " ".join(text.split())


def _is_unspoken(character: str) -> bool:
    is_symbol = unicodedata.category(character) in _UNSPOKEN_CATEGORIES and character != "°"
    is_arrow = "\u2190" <= character <= "\u21ff"
    return is_symbol or is_arrow or character == _EMOJI_SELECTOR
