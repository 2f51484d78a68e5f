"""Reads arguments that are written between tags. Their values are not escaped, so they may hold tags too."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from typing import Any

from agent.models.text_calls.literals import UnreadableCallError, parse_value
from agent.models.text_calls.markers import BAR, MINIMAX_PREFIX

MAX_TAGS_IN_VALUE = 1_000

# What some models put before and after the name of a tag, as in <seed:tool_call> and <arg_key:opensource>.
NAMESPACE = rf"(?:\w{{1,20}}:|ifm\||{BAR}(?:DSML|GCML){BAR} ?)?"
SUFFIX = r"(?::\w{1,20})?"
_FUNCTION_END = rf"</{NAMESPACE}(?:function|invoke)>|<\|close\|>call<\|sep\|>"
_CALL_END = rf"{_FUNCTION_END}|</{NAMESPACE}tool_call{SUFFIX}>"
_KEY = r"(?P<key>[\w.$-]{1,100})"
_ATTRIBUTES = r"(?P<attributes>[^<>]{0,100})"


@dataclass(frozen=True)
class _TagStyle:
    """The patterns of the tags that one family of models writes around a value. `opener` captures its key."""

    opener: str
    closer: str
    has_own_lines: bool = False  # If true, a line break on each side of the value belongs to the tags.


_STYLES = (
    # Qwen3-Coder, Seed, Nemotron 3
    _TagStyle(rf"""<parameter=["']?{_KEY}["']?>""", "</parameter>", has_own_lines=True),
    # MiniMax M2, DeepSeek V3.2 and V4, Step 3, MiniCPM, Muse
    _TagStyle(
        rf"""<{NAMESPACE}param(?:eter)? name=["']?{_KEY}(?![\w.$-]){_ATTRIBUTES}>""",
        rf"</{NAMESPACE}param(?:eter)?>",
    ),
    # GLM, Hunyuan, K2 Horizon
    _TagStyle(
        rf"<{NAMESPACE}arg_key{SUFFIX}>\s*{_KEY}\s*</{NAMESPACE}arg_key{SUFFIX}>\s*"
        rf"(?:<ifm\|arg_type>[^<]*</ifm\|arg_type>\s*)?<{NAMESPACE}arg_value{SUFFIX}>",
        rf"</{NAMESPACE}arg_value{SUFFIX}>",
    ),
    # Kimi K3
    _TagStyle(rf'<\|open\|>argument key="{_KEY}"{_ATTRIBUTES}<\|sep\|>', r"<\|close\|>argument<\|sep\|>"),
)


def read_tagged_arguments(text: str, start: int, parameters: Collection[str]) -> tuple[dict[str, Any], int]:
    """Returns the arguments and the position after the call's closing tag. `parameters` are the tool's.

    Values stay strings unless their tags say otherwise. They get their types when the call is repaired.
    """
    arguments: dict[str, Any] = {}
    position = start
    while True:
        if call_end := _match_after_whitespace(_CALL_END, text, position):
            return arguments, call_end.end()

        style, opener = _opener_at(text, position)
        key = opener["key"]
        if key in arguments:
            raise UnreadableCallError(f"it gives {key} twice")

        missing_keys = set(parameters) - {*arguments, key}
        value_end, position = _find_value_end(text, opener.end(), style, missing_keys)
        arguments[key] = _decode_value(text[opener.end() : value_end], opener, style)


def read_nested_arguments(text: str, start: int) -> tuple[Any, int]:
    """Read MiniMax M3's arguments, and return them and the position after the call's closing tag.

    That model names a tag after each key, and writes a list as `item` tags.
    """
    # Each open element is its name, and the names and values of the children that it has so far.
    open_elements: list[tuple[str, list[tuple[str, Any]]]] = [("invoke", [])]
    position = start
    for tag in re.compile(rf"{re.escape(MINIMAX_PREFIX)}<(/?)([^<>]+)>").finditer(text, start):
        content = text[position : tag.start()]
        position = tag.end()
        closing_slash, tag_name = tag.groups()
        if not closing_slash:
            open_elements.append((tag_name, []))
            continue

        name, children = open_elements.pop()
        if name != tag_name:
            raise UnreadableCallError(f"the value of {name[:100]} is not closed")
        if not open_elements:
            return dict(children), position

        _, siblings = open_elements[-1]
        value = _as_list_or_dict(children) if children else content
        siblings.append((name, value))
    raise UnreadableCallError("it is not closed")


def _as_list_or_dict(children: list[tuple[str, Any]]) -> Any:
    if all(name == "item" for name, _ in children):
        return [value for _, value in children]
    return dict(children)


def _match_after_whitespace(pattern: str, text: str, position: int) -> re.Match[str] | None:
    return re.compile(rf"\s*(?:{pattern})").match(text, position)


def _opener_at(text: str, position: int) -> tuple[_TagStyle, re.Match[str]]:
    for style in _STYLES:
        if opener := _match_after_whitespace(style.opener, text, position):
            return style, opener
    raise UnreadableCallError("a parameter or the end of the call is missing")


def _find_value_end(
    text: str, start: int, style: _TagStyle, missing_keys: Collection[str]
) -> tuple[int, int]:
    """Return the position at which the value that begins at `start` ends, and the one to read on from.

    A closing tag ends it if the call goes on after that tag, the tags within the value are balanced, and
    the next tag does not close it again. `missing_keys` are the tool's parameters that have no value yet.
    """
    tags = re.compile(f"{style.opener}|(?P<closer>{style.closer})").finditer(text, start)
    depth = 0
    end = None
    for tag in islice(tags, MAX_TAGS_IN_VALUE):
        if not tag["closer"]:
            if end:
                return end.span()
            depth += 1
        elif depth:
            depth -= 1
        elif _match_after_whitespace(f"{style.opener}|{_CALL_END}", text, tag.end()):
            end = tag

    if next(tags, None):
        raise UnreadableCallError(f"a value holds over {MAX_TAGS_IN_VALUE:,} of the call's own tags")
    return end.span() if end else _find_unbalanced_end(text, start, style, missing_keys)


def _find_unbalanced_end(
    text: str, start: int, style: _TagStyle, missing_keys: Collection[str]
) -> tuple[int, int]:
    """Return where a value whose tags do not balance ends, and the position to read on from.

    Either the value holds a lone opening tag, and ends at the first closing tag. Or the model has left out
    the closing tag, and the value ends where the call does, or where one of `missing_keys` begins.
    """
    tags = re.compile(f"{style.opener}|(?P<closer>{style.closer})|(?P<end>{_FUNCTION_END})")
    for tag in tags.finditer(text, start):
        if tag["closer"] and _match_after_whitespace(f"{style.opener}|{_CALL_END}", text, tag.end()):
            return tag.span()
        if tag["closer"]:
            break
        if tag["end"] or tag["key"] in missing_keys:
            return tag.start(), tag.start()
    raise UnreadableCallError("a value is not closed")


def _decode_value(source: str, opener: re.Match[str], style: _TagStyle) -> Any:
    """The value that `source`, the text between two tags, stands for."""
    if style.has_own_lines:
        return source.removeprefix("\n").removesuffix("\n")

    attributes = opener.groupdict().get("attributes", "")
    is_declared_not_a_string = re.search(r'string="false"|type="(?!string)', attributes)
    if is_declared_not_a_string:
        return parse_value(source)
    if source.startswith("<![CDATA[") and source.endswith("]]>"):
        return source.removeprefix("<![CDATA[").removesuffix("]]>")
    return source
