"""Reads arguments that are written between tags. Their values are not escaped, so they may hold tags too."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from typing import Any

from agent.models.text_calls.literals import UnreadableCallError, parse_value
from agent.models.text_calls.markers import BAR, MINIMAX_PREFIX

MAX_TAGS_IN_VALUE = 1_000

NAMESPACE = rf"(?:\w{{1,20}}:|ifm\||{BAR}(?:DSML|GCML){BAR} ?)?"
SUFFIX = r"(?::\w{1,20})?"
_FUNCTION_END = rf"</{NAMESPACE}(?:function|invoke)>|<\|close\|>call<\|sep\|>"
_CALL_END = rf"{_FUNCTION_END}|</{NAMESPACE}tool_call{SUFFIX}>"
_KEY = r"(?P<key>[\w.$-]{1,100})"
_ATTRIBUTES = r"(?P<attributes>[^<>]{0,100})"


@dataclass(frozen=True)
class _Style:
    opener: str
    closer: str
    has_own_lines: bool = False  # a line break on each side of the value belongs to the tags


_STYLES = (
    # Qwen3-Coder, Seed, Nemotron 3
    _Style(rf"""<parameter=["']?{_KEY}["']?>""", "</parameter>", has_own_lines=True),
    # MiniMax M2, DeepSeek V3.2 and V4, Step 3, MiniCPM, Muse
    _Style(
        rf"""<{NAMESPACE}param(?:eter)? name=["']?{_KEY}(?![\w.$-]){_ATTRIBUTES}>""",
        rf"</{NAMESPACE}param(?:eter)?>",
    ),
    # GLM, Hunyuan, K2 Horizon
    _Style(
        rf"<{NAMESPACE}arg_key{SUFFIX}>\s*{_KEY}\s*</{NAMESPACE}arg_key{SUFFIX}>\s*"
        rf"(?:<ifm\|arg_type>[^<]*</ifm\|arg_type>\s*)?<{NAMESPACE}arg_value{SUFFIX}>",
        rf"</{NAMESPACE}arg_value{SUFFIX}>",
    ),
    # Kimi K3
    _Style(rf'<\|open\|>argument key="{_KEY}"{_ATTRIBUTES}<\|sep\|>', r"<\|close\|>argument<\|sep\|>"),
)


def read_tagged_arguments(text: str, start: int, parameters: Collection[str]) -> tuple[dict[str, Any], int]:
    """Returns the arguments and the position after the call's closing tag. `parameters` are the tool's.

    Values stay strings unless their tags say otherwise. They get their types when the call is repaired.
    """
    arguments: dict[str, Any] = {}
    position = start
    while not (end := _match(_CALL_END, text, position)):
        style, opener = _opener_at(text, position)
        if opener["key"] in arguments:
            raise UnreadableCallError(f"it gives {opener['key']} twice")
        missing = set(parameters) - {*arguments, opener["key"]}
        value_end, position = _find_value_end(text, opener.end(), style, missing)
        arguments[opener["key"]] = _value_of(text[opener.end() : value_end], opener, style)
    return arguments, end.end()


def read_nested_arguments(text: str, start: int) -> tuple[Any, int]:
    """MiniMax M3 names a tag for each key, and writes a list as `item` tags."""
    open_elements: list[tuple[str, list[tuple[str, Any]]]] = [("invoke", [])]
    position = start
    for tag in re.compile(rf"{re.escape(MINIMAX_PREFIX)}<(/?)([^<>]+)>").finditer(text, start):
        content = text[position : tag.start()]
        position = tag.end()
        if not tag[1]:
            open_elements.append((tag[2], []))
            continue

        name, children = open_elements.pop()
        if name != tag[2]:
            raise UnreadableCallError(f"the value of {name[:100]} is not closed")
        if not open_elements:
            return dict(children), position
        open_elements[-1][1].append((name, _nested_value(children) if children else content))
    raise UnreadableCallError("it is not closed")


def _nested_value(children: list[tuple[str, Any]]) -> Any:
    if all(name == "item" for name, _ in children):
        return [value for _, value in children]
    return dict(children)


def _match(pattern: str, text: str, position: int) -> re.Match[str] | None:
    return re.compile(rf"\s*(?:{pattern})").match(text, position)


def _opener_at(text: str, position: int) -> tuple[_Style, re.Match[str]]:
    for style in _STYLES:
        if opener := _match(style.opener, text, position):
            return style, opener
    raise UnreadableCallError("a parameter or the end of the call is missing")


def _find_value_end(text: str, start: int, style: _Style, missing: Collection[str]) -> tuple[int, int]:
    """Where the value ends, and where reading goes on.

    A closing tag ends it if the call goes on after that tag, the tags within the value are balanced, and
    the next tag does not close it again.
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
        elif _match(f"{style.opener}|{_CALL_END}", text, tag.end()):
            end = tag

    if next(tags, None):
        raise UnreadableCallError(f"a value holds over {MAX_TAGS_IN_VALUE:,} of the call's own tags")
    return end.span() if end else _find_unbalanced_end(text, start, style, missing)


def _find_unbalanced_end(text: str, start: int, style: _Style, missing: Collection[str]) -> tuple[int, int]:
    """Either the value holds an opening tag alone, or the model has left out its closing tag."""
    tags = re.compile(f"{style.opener}|(?P<closer>{style.closer})|(?P<end>{_FUNCTION_END})")
    for tag in tags.finditer(text, start):
        if tag["closer"] and _match(f"{style.opener}|{_CALL_END}", text, tag.end()):
            return tag.span()
        if tag["closer"]:
            break
        if tag["end"] or tag["key"] in missing:
            return tag.start(), tag.start()
    raise UnreadableCallError("a value is not closed")


def _value_of(source: str, opener: re.Match[str], style: _Style) -> Any:
    if style.has_own_lines:
        return source.removeprefix("\n").removesuffix("\n")
    if re.search(r'string="false"|type="(?!string)', opener.groupdict().get("attributes", "")):
        return parse_value(source)
    if source.startswith("<![CDATA[") and source.endswith("]]>"):
        return source.removeprefix("<![CDATA[").removesuffix("]]>")
    return source
