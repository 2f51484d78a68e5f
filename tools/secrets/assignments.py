"""Finds the literals that code, settings and command lines give to the names of secrets."""

import re
from collections.abc import Iterator

from tools.secrets.assigned_values import ValueAssignment, assigns_secret, is_key_of
from tools.secrets.password_forms import password_after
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
_ELEMENT_TEXT = r"(?:[^<\n]{1,200}+|<(?!/|\w{1,80}+[ />])){1,8}+(?=</)"
_CUT = r"\n?\[cut"
_CHARS_AROUND = 5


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

        if password := password_after(text, match.span("name")):
            position = password[1]
            yield password
        elif (assignment := _assignment_in(match)) and assigns_secret(assignment):
            position = _end_of_value(match)
            yield match.start("value"), position
        elif (nearby := keys_nearby.match(text, position)) and is_key_of(match["name"], nearby["value"]):
            position = nearby.end("value")
            yield nearby.span("value")


def _assignment_in(match: re.Match[str]) -> ValueAssignment | None:
    name, sign, value = match.group("name", "sign", "value")
    if not value:
        return None
    quote = match["quote"] or ""
    before = match.string[max(match.start() - _CHARS_AROUND, 0) : match.start()]
    after = match.string[match.end() : match.end() + _CHARS_AROUND]

    is_closed = len(value) >= _JUDGED_CHARS or after.startswith(quote) or re.match(_CUT, after)
    if not is_closed:  # that quote was the end of a string
        return None
    if element := _element_text(match):
        value = element[0]
        quote = ">"
    return ValueAssignment(name, sign, value, quote, before, ends_line=after[:1] in "\r\n")


def _element_text(match: re.Match[str]) -> re.Match[str] | None:
    """The value, if it is all that an XML element holds."""
    if match["sign"] != ">" or match["quote"]:
        return None
    return re.compile(_ELEMENT_TEXT).match(match.string, match.start("value"))


def _end_of_value(match: re.Match[str]) -> int:
    if element := _element_text(match):
        return element.end()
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
