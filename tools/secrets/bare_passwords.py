"""Finds a password without quotes on a line of YAML, INI or Java's properties, and tells it from code."""

import re

from tools.secrets.heuristics import is_camel_case, is_technical_term, looks_random
from tools.secrets.passwords import calls_itself_secret, is_password, is_password_name
from tools.secrets.spans import Span

# A listing, a search or a diff may have put something before the line.
_LINE_START = r"(?:\d+\t|\S+:\d+:|[+ -])?(?P<indent>[ \t]*+)(?:- )?(?P<prefix>[\w.-]*)"
_REST_OF_LINE = (
    r"""(?P<sign>: {1,20}+| ?= ?)(?P<value>[^\s"'`\\]{1,200}+(?: (?!#)[^\s"'`\\]{1,40}+){0,12}+)"""
    r"[ \t]*+(?:#.*)?\r?(?:\Z|\n(?![\d\s+-]{0,200}+[})]))"  # code would go on to close its bracket
)
# A bare `secret: shop-tls` or `existingSecret: db` names one, as in Kubernetes.
_OTHER_NAME = r"(?i)key$|secret$"
_SECRET_ITSELF = r"(?i)(?:jwt|client|app|session|api|shared|signing|cookie|webhook)[_.-]?secret$"
_MIN_CHARS = 6

_CODE = r"[$%*&!@#/~=:+-].*|.*[(){}\[\]<>|].*|.*&&.*|.*[,;:.?]|[A-Za-z_]\w*(?:\??\.[A-Za-z_]\w*)+!?"
_VARIABLE = r"(?i)[a-z]*_[a-z_]*\d?|\w*(?:pass|pwd|secret|hash|crypt)[a-z_]*\d?"
_TYPE = r"\w*(?:Str|String|Text|Bytes|Field|Type|Input|Value|Data|Buffer|Array|Object|Option(?:al)?|Ref)"
_PASSPHRASE = r"[A-Za-z\d]+(?: [a-z\d]+){2,}"
_PROSE_OR_KEYWORD = (
    r"(?i)\b(?:the|an?|of|to|for|if|or|and|is|in|as|with|from"
    r"|not|await|new|str|string|password|secret|user)\b"
)


def bare_password_after(text: str, name_span: Span, before: str) -> Span | None:
    """`before` is what the name's line has before it."""
    rest = re.compile(_REST_OF_LINE).match(text, name_span[1])
    start = rest and re.fullmatch(_LINE_START, before)
    if not rest or not start:
        return None

    name = start["prefix"] + text[slice(*name_span)]
    value = rest["value"]
    is_statement = "=" in rest["sign"] and bool(start["indent"])
    is_command = rest["sign"] == "=" and name.isupper() and " " in value  # PASSWORD=… make test
    if is_statement or is_command or not _holds_password(name):
        return None
    return rest.span("value") if _is_literal(value) and is_password(value) else None


def _holds_password(name: str) -> bool:
    if re.search(_OTHER_NAME, name):
        return bool(re.search(_SECRET_ITSELF, name))
    return is_password_name(name)


def _is_literal(value: str) -> bool:
    if len(value) < _MIN_CHARS:
        return False
    if " " in value:
        return bool(re.fullmatch(_PASSPHRASE, value)) and not re.search(_PROSE_OR_KEYWORD, value)
    if re.fullmatch(_CODE, value):
        return _is_scrambled(value)
    if value.isalpha() and value.islower() and calls_itself_secret(value):
        return True
    if re.fullmatch(_VARIABLE, value) or re.fullmatch(_TYPE, value) or is_technical_term(value):
        return False
    return not is_camel_case(value) or value.islower() or value[0].isupper()


def _is_scrambled(value: str) -> bool:
    """Whether its punctuation is such as no code has."""
    if not looks_random(value.lstrip("$")) or not value[-1].isalnum():
        return False
    has_lone_bracket = any(value.count(left) != value.count(right) for left, right in ("()", "[]", "{}"))
    return has_lone_bracket or bool(re.search(r"\w[!#@^]\w", value))
