"""Finds the literals that code, settings and command lines give to the names of secrets."""

import re
from collections.abc import Iterator

from tools.secrets.heuristics import (
    holds_secret,
    is_camel_case,
    is_key,
    is_placeholder,
    is_random,
    is_stock,
    is_sure_name,
    is_technical_term,
)
from tools.secrets.spans import Span

_HINT = rb"key|token|secret|pass|pwd|_pw|_pat|credential|auth|sig"
_NAME_CHARS = 80
_NAME_BYTES = b"abcdefghijklmnopqrstuvwxyz0123456789_-"
_JUDGED_CHARS = 200  # of a value
_ASSIGNMENT = (
    r"(?P<name>[\w-]++)"
    r"""(?:(?:\\?["']\]?)?(?P<sign>"""
    r"(?:: ?[\w&|\[\] ]{1,30}?)?[ \t]{1,40}(?::=|=>|=)[ \t]{0,40}+|:= ?|=> ?|= (?=\S)|=|>|[ \t]?:[ \t]{0,40}+"
    r"""|[\s\d,]{1,60}+"?[Vv]alue"?[:=] ?|(?<=["']), ?| {1,20}+)"""
    r"""(?:[br]?(?P<quote>\\?["'`]))?"""
    r"""(?P<value>(?(quote)(?:(?!(?P=quote)|\[cut)\\?.){1,200}+"""
    r"""|[^\s"'`\\&=](?:(?!\[cut)[^\s"'`\\&]){0,200}+)))?"""
)
# A key that is a default, the first of a list, or on the line after its name.
_KEY_NEARBY = (
    r"""["']?\)?(?:, default=|(?: string)? (?:\?=|=|\|\||\?\?|or)|:) ?[(\[]?(?:\s|\d++\t){0,60}+["']{0,3}+"""
    r"""(?P<value>[\w+/=.-]{16,200}+)(?:["']|(?<=\w)(?m:$))"""
)
_REST_OF_WORD = r"""(?:(?!\[cut)[^\s"'`\\&]|&(?![&\s]|[\w.\[\]-]{1,80}=))*+"""
_CUT = r"\n?\[cut"

_KEY_NAME = r"(?i)(?:^|[_-])(?:auth|authorization|sig|key-data)$|secret"
_UPPER_KEY_NAME = r"(?:KEYS?|TOKENS?|AUTH|PASS\w*|CREDENTIALS?)(?:_|$)"
_PUBLIC_NAME = (
    r"(?i)pub(?:lic|lishable)?[_-]?key|(?:cache|commit|gpg|sort|idempotency|object)_?key"
    r"|(?:on|render|shadow|first|second)_pass(?!w|ph)"
    r"|(?:page|next|continuation|input|output|per|request|change|idempotency)_?token"
)
_PASSWORD_NAME = r"(?i)(?:passw(?:or)?d|passphrase|[_-]pass|secret|(?:api|secret)[_-]?key)$"
# The name of a message or a button, as in a file of translations.
_MESSAGE_NAME = r"(?i)(?:forgot|confirm|show|hide|reset|change|enter|wrong|invalid|err(?:or)?)[_-]?pass"
_NAMED_KEY = r"[a-z](?:[_-]key|Key)$"
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_TEMPLATE = (
    r"[<{].*|[$%].{0,3}|\$[({].*|\$[A-Za-z_][\w./:$ -]*|%[(\w].*[s%]|.*(?:\{[\w.]*\}|<\w+>).*|\[[A-Za-z]+\].*"
)
_EXPRESSION = (
    r"[$<{(\[%*~/].*|\.\.?[/.].*|[\w.]+\)*[(\[].*|[A-Za-z_][\w.]*[,:)\]}][,;:)\]}]*|[A-Za-z_]+(?:\.\w+)+;?"
)
# What may have a long, mixed word in it, and is still no key.
_LONG_EXPRESSION = r"[\w.]*[(\[{<].*|\$\{.*|[\w.]*(?:Key|Token)\W*"
# How a pattern, a byte string, a float or a reference to the environment begins.
_NO_SECRET = (
    r"\\[xu0]|\(\?|\^?\[(?:\^?\w-\w|.*\][+*]$)|[\d.]+e-\d|os\.environ|[\w-]*\$\("
    r"|v?\d+\.\d+\.\d+(?:[+-]|$)|npm:"  # a package's version
    r"|(?:required|nullable|sometimes)\|"  # a rule of validation
    r"|\d{1,5}:"  # a line's number after a file's name
)
_CODE = r"[(){}\[\]]|[,;]\w*[:=.]"  # in a word that has no quotes round it
# The name of a field or a variable, such as "client_secret", and not what it holds.
_LABEL = (
    r"(?i)[a-z_./:-]*(?:pass(?:word|wd|phrase)?|secret|key|token)s?:?|[),].*\(|(?-i:[A-Z]+(?:_[A-Z0-9]+)+)"
)


def find_assignments(text: str) -> Iterator[Span]:
    # Trying the whole pattern at every word would take ten times as long as looking for hints first.
    lowered = text.encode("ascii", "replace").lower()
    hints = re.compile(_HINT)
    assignments = re.compile(_ASSIGNMENT)
    keys_nearby = re.compile(_KEY_NEARBY)

    position = 0
    while hint := hints.search(lowered, position):
        earliest = max(hint.start() - _NAME_CHARS, 0)
        name_start = earliest + len(lowered[earliest : hint.start()].rstrip(_NAME_BYTES))
        match = assignments.match(text, name_start)
        assert match is not None
        position = match.end("name")  # a harmless value is searched too
        if len(match["name"]) > _NAME_CHARS:
            continue

        if match["value"] and _assigns_secret(match):
            position = _end_of_value(match)
            yield match.start("value"), position
        elif (nearby := keys_nearby.match(text, position)) and _is_key_of(match["name"], nearby["value"]):
            position = nearby.end("value")
            yield nearby.span("value")


def _is_key_of(name: str, value: str) -> bool:
    if not is_key(value) or re.search(_PUBLIC_NAME, name) or re.match(_NO_SECRET, value):
        return False
    has_key_digits = len(re.findall(r"\d+", value)) >= 3  # unlike a class such as Ed25519Sha512Key
    return has_key_digits and is_sure_name(name.removesuffix("S").removesuffix("s"))


def _end_of_value(match: re.Match[str]) -> int:
    if match["quote"]:
        rest = rf"(?:(?!{re.escape(match['quote'])}|\[cut)\\?.)*+"
    elif match["sign"] == ">":
        rest = r"[^\s<]*"
    else:
        rest = _REST_OF_WORD
    found = re.compile(rest).match(match.string, match.start("value"))
    assert found is not None
    value = found[0] if match["quote"] else found[0].rstrip(",;)]}") or found[0]
    return found.start() + len(value)


def _assigns_secret(match: re.Match[str]) -> bool:
    name, sign, value, quote = match.group("name", "sign", "value", "quote")
    after = match.string[match.end("value") : match.end("value") + 5]
    is_closed = len(value) >= _JUDGED_CHARS or after.startswith(quote or "") or re.match(_CUT, after)
    if not is_closed:  # that quote was the end of a string
        return False
    is_quoted = bool(quote)
    if sign == ">" and "</" in value:
        value = value.partition("</")[0]
        is_quoted = True
    if is_placeholder(value) or re.search(_PUBLIC_NAME, name) or re.match(_NO_SECRET, value):
        return False
    if name.lower().endswith("_pat") and not is_key(value):  # more often a pattern than an access token
        return False

    is_upper = name.lstrip("-n").isupper()  # the n is that of an escape
    if not is_quoted and not is_upper and re.search(_CODE, value.rstrip(")]}")):
        return False
    if sign == ":" and match.string.endswith(":", 0, match.start()):  # a part of an ARN
        return False
    if is_key(value) and (is_quoted or not re.fullmatch(_LONG_EXPRESSION, value)):
        is_constant = is_upper and (is_quoted or sign == "=") and re.search(_UPPER_KEY_NAME, name)
        is_named_key = is_quoted and re.search(_NAMED_KEY, name) and _is_mixed_case_word(value)
        return bool(is_sure_name(name) or is_constant or is_named_key or re.search(_KEY_NAME, name))
    if name.endswith("_KEY") and re.fullmatch(_UUID, value):
        return True
    if name.lower().endswith("secret_access_key") and re.fullmatch("[A-Za-z0-9+/]{40}", value):
        return True
    if not is_sure_name(name) or re.fullmatch(_TEMPLATE if is_quoted else _EXPRESSION, value):
        return False
    if is_upper and sign == "=":  # as in a shell
        return holds_secret(name, value.rstrip(";"))
    if not sign.strip(" ,") or (sign == ">" and not is_quoted):  # as likely to be prose or a list
        if is_upper and is_quoted:
            return is_random(value) or (value.islower() and _is_password(name, value))
        return (name.startswith("--") or _is_docker_variable(match)) and is_random(value)
    if is_quoted:
        is_long_word = re.fullmatch(r"[\w+/=-]*[A-Za-z]{20}[\w+/=-]*", value) and not is_camel_case(value)
        is_mixed = is_random(value) or is_long_word
        return _is_password(name, value) or bool(is_mixed and not re.fullmatch(_LABEL, value))
    if not re.fullmatch(r"[A-Za-z_][\w.]*;?", value):
        return is_random(value)

    # A bare word may be a variable. It is taken for a value where it ends a line of YAML or INI.
    if after[:1] not in "\r\n" or not re.fullmatch("[A-Za-z][A-Za-z0-9]*", value):
        return False
    if is_technical_term(value) or re.fullmatch(r"[a-z]*(?:password|secret|key|token)\d", value):
        return False
    if is_random(value):
        return not re.search(r"(?i)pass|secret|key|token|credential", value) or value.islower()
    return is_upper and sign.strip() == ":" and value.islower() and _is_password(name, value)


def _is_mixed_case_word(value: str) -> bool:
    """Unlike a hash in hex, or a path."""
    return bool(re.fullmatch(r"[\w+=-]+", value)) and not value.islower() and not value.isupper()


def _is_docker_variable(match: re.Match[str]) -> bool:
    return match.string.endswith("ENV ", 0, match.start())


def _is_password(name: str, value: str) -> bool:
    """Whether plain words are one."""
    if not re.search(_PASSWORD_NAME, name) or is_stock(value) or re.fullmatch(_LABEL, value):
        return False
    if re.search(_MESSAGE_NAME, name):
        return False
    if re.search(r"api_?[Kk]ey$", name) and len(value) < 16:  # a stand-in for a server that needs none
        return False
    is_passphrase = name.isupper() and re.fullmatch(r"[a-z]+(?: [a-z]+){2,}", value)
    return bool(is_passphrase or re.fullmatch(r"[!-~]{4,}", value)) and holds_secret(name, value)
