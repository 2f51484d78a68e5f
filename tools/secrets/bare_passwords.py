"""Finds passwords without quotes. Only their surroundings tell them from the names of variables."""

import re
from collections.abc import Iterator

from tools.secrets.heuristics import is_camel_case, is_placeholder, is_stock, is_technical_term
from tools.secrets.spans import Span

# Without its first letter, which `re` would be slow to try in both cases.
_PASSWORD = r"""(?:assw(?:or)?d|ASSW(?:OR)?D)(?P<sign>: {1,20}+| ?= ?)(?=(?P<value>[^\s"'`\\]{6,200}+))"""
_CHARS_AROUND = 200

# What stands before the password in each kind of connection string, and what ends it.
_CONNECTION_STRINGS = (
    (r"[?&]p\Z", "&"),  # a URL's query
    (r"(?i)\b(?:id|uid|user(?:name)?|server|database|catalog)=[^;=]+; ?p\Z", ";"),  # ODBC and .NET
    (r"\b(?:host|port|user|dbname)=[^\s,]+ p\Z", " "),  # libpq
)

# A listing, a search or a diff may have put something before the line.
_LINE_START = r"(?:\d+\t|\S+:\d+:|[+ -])?(?P<indent>[ \t]*+)(?:- )?[\w.-]+"
_LINE_END = r"[ \t]*+(?:#.*)?\r?(?:\Z|\n(?![\d\s+-]*[})]))"  # code would go on to close its bracket
_CODE = r"[$%*&!@#/~=:+-].*|.*[(){}\[\]<>|].*|.*&&.*|.*[,;:.?]|[A-Za-z_]\w*(?:\??\.\w+)+!?"
_VARIABLE = r"(?i)[a-z]*_[a-z_]*\d?|[\w-]*(?:pass|pwd|secret|hash|crypt)[a-z_-]*\d?"


def find_bare_passwords(text: str) -> Iterator[Span]:
    for match in re.finditer(_PASSWORD, text):
        before = text[max(match.start() - _CHARS_AROUND, 0) : match.start()].rpartition("\n")[2]
        value = _in_connection_string(match, before) or _on_line_of_settings(match, before)
        if value and not (re.fullmatch(_CODE, value) or is_stock(value) or is_placeholder(value)):
            yield match.start("value"), match.start("value") + len(value)


def _in_connection_string(match: re.Match[str], before: str) -> str:
    if match["sign"] == "=":
        for start, separator in _CONNECTION_STRINGS:
            if re.search(start, before):
                return match["value"].partition(separator)[0]
    return ""


def _on_line_of_settings(match: re.Match[str], before: str) -> str:
    """As in YAML, INI and Java's properties."""
    value = match["value"]
    after = match.string[match.end("value") : match.end("value") + _CHARS_AROUND]
    start = re.fullmatch(_LINE_START, before)
    if not start or not re.match(_LINE_END, after):
        return ""

    is_statement = "=" in match["sign"] and bool(start["indent"])
    is_name = re.fullmatch(_VARIABLE, value) or is_camel_case(value) or is_technical_term(value)
    return "" if is_statement or is_name else value
