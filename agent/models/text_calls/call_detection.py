"""Tells a real tool call from prose that only mentions a tag, by looking a short way ahead.

<tool_call>{"name": "read_file", ...                is a call.
Qwen writes <tool_call> before each call.           is prose.
<tool_call>read                                     is undecided until more text arrives.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import product

from agent.models.text_calls import markers
from agent.models.text_calls.call_reader import ARGUMENT_KEYS, read_calls
from agent.models.text_calls.literals import UnreadableCallError
from agent.models.text_calls.tag_search import is_prefix_of_any
from sessions.ledger.values import ToolSpec

MAX_LOOKAHEAD_CHARS = 1_000

_WORD = r"\w[\w.:-]*"
# What follows the opening tag of a real call: JSON or a list, MiniMax's prefix, another opening tag, a code
# fence, or a tool's name and then the start of its arguments.
_CALL_BODY = rf"\s*(?:[\[{{]|\]<\]|<(?!/)|```|{_WORD}(?:[(\[{{<]|\s+[<{{]))"
# Text that may yet grow into a match for _CALL_BODY.
_PARTIAL_CALL_BODY = rf"\s*(?:\]?<|\]|`{{1,2}}|{_WORD}\s*)?"
# What follows a tag that a sentence only mentions: a word or a dash on the same line, or punctuation.
_REST_OF_SENTENCE = r"[ \t]+[\w\N{EN DASH}\N{EM DASH}-]|[ \t]*[.,;:!?)\"'…]"
# What follows a whole call that is only an example: a lower-case word on a line with no more tags, or the end
# of an HTML code element.
_AFTER_EXAMPLE_CALL = re.compile(r" [a-z]+[ .,][^<\n]*(?:\n|\Z)|\s*</(?:code|pre)>")
# The `read_file>` of `<function=read_file>`, or as much of it as has arrived.
_REST_OF_FUNCTION_TAG = r"""^["']?[\w.:-]*["']?>?"""
_WHOLE_WORD = r"(?:^|\s)\w+[\s.,]"

# A "bare" call has no tag around it. These patterns are matched against text with its whitespace removed.
_JSON_STARTS = ('{"name":"', '{"type":"function","name":"', '{"type":"function","function":{"name":"')
_JSON_PREFIXES = ("", *(prefix.replace(" ", "") for prefix in markers.JSON_PREFIXES))
# Each form is what stands before the tool's name, and what stands after it.
_BARE_CALL_FORMS = (
    *(("".join(parts), '",') for parts in product(_JSON_PREFIXES, ("", "["), _JSON_STARTS)),
    ("[", "("),
    ('<functionname="', '"'),
    ('<invokename="', '"'),
)
# A bare call that goes on as calls do: it is XML, or Python with named arguments or none, or JSON in which a
# key such as "arguments" follows the name.
_BARE_CALL_WITH_ARGUMENTS = (
    rf'<|\[[\w-]+\((?:\w+=|\)(?:,|\]\Z))|.*?"name":"[^"]*","(?:{"|".join(ARGUMENT_KEYS)})"'
)


class Detection(Enum):
    CALL = auto()
    PROSE = auto()
    UNDECIDED = auto()  # The text that decides it has not arrived yet.


@dataclass(slots=True)
class Lookahead:
    """The text by which possible markup is judged: up to MAX_LOOKAHEAD_CHARS, from its first character on."""

    text: str
    is_complete: bool  # True if waiting for more of the reply would add nothing to `text`.


def detect_tagged_call(
    ahead: Lookahead, tag: str, tools: Sequence[ToolSpec], *, is_in_sentence: bool
) -> Detection:
    """Decide whether `tag`, with which `ahead` begins, opens a call.

    `is_in_sentence` says that an unfinished sentence comes just before the tag.
    """
    if tag in markers.HEADER_STARTS:
        return _detect_call_header(ahead, tools)

    after_tag = ahead.text[len(tag) :]
    if tag == "<tools>" and after_tag.strip() and not after_tag.lstrip().startswith("{"):
        return Detection.PROSE  # It is ordinary XML.
    if tag == markers.FUNCTION_TAG:
        after_tag = re.sub(_REST_OF_FUNCTION_TAG, "", after_tag)

    if not re.match(_CALL_BODY, after_tag):
        if not ahead.is_complete and _may_grow_into_call_body(after_tag):
            return Detection.UNDECIDED
        if not _closes_function_or_names_tool(after_tag, tools):
            # A tag that stands outside any sentence counts as a broken call, which the model is told about.
            is_prose = is_in_sentence or re.match(_REST_OF_SENTENCE, after_tag)
            return Detection.PROSE if is_prose else Detection.CALL

    return _detect_by_rest_of_line(ahead, tools) if is_in_sentence else Detection.CALL


def detect_bare_call(ahead: Lookahead, tools: Sequence[ToolSpec]) -> Detection:
    """Decide whether `ahead` begins like a call with no tag around it, as Llama and others write them.

    Such a call must name one of `tools` at once. Once the reply is whole, `is_only_bare_calls` confirms it.
    """
    text = _without_whitespace(ahead.text)
    names = [prefix + tool.name for prefix in ("", "functions.") for tool in tools]
    call_starts: list[str] = []
    for before_name, after_name in _BARE_CALL_FORMS:
        if text.startswith(before_name) or before_name.startswith(text):
            call_starts += [before_name + name + after_name for name in names]

    if text.startswith(tuple(call_starts)):
        return Detection.CALL
    if not ahead.is_complete and is_prefix_of_any(text, call_starts):
        return Detection.UNDECIDED
    return Detection.PROSE


def is_only_bare_calls(rest_of_reply: str, tools: Sequence[ToolSpec]) -> bool:
    """Whether text that begins like a bare call is calls to its end, and not data that has a `name` key."""
    start = _without_whitespace(rest_of_reply[:MAX_LOOKAHEAD_CHARS])
    if not re.match(_BARE_CALL_WITH_ARGUMENTS, start):
        return False

    try:
        _, end = read_calls(rest_of_reply, 0, tools)
    except UnreadableCallError:
        return True  # It is a broken call, which the model is told about.
    return not rest_of_reply[end:].strip()


def is_example_call(text: str, call_end: int) -> bool:
    """Whether what follows a call shows it to be an example, as in "<tool_call>…</tool_call> is a call"."""
    return bool(_AFTER_EXAMPLE_CALL.match(text, call_end))


def _detect_call_header(ahead: Lookahead, tools: Sequence[ToolSpec]) -> Detection:
    """A harmony header within a sentence opens a call if it addresses a tool, and the sentence ends there."""
    detection = _detect_by_rest_of_line(ahead, tools)
    if detection is Detection.CALL and not markers.CALL_HEADER_START.match(ahead.text):
        return Detection.PROSE
    return detection


def _may_grow_into_call_body(after_tag: str) -> bool:
    return bool(re.fullmatch(_PARTIAL_CALL_BODY, after_tag)) or "</function>".startswith(after_tag.lstrip())


def _closes_function_or_names_tool(after_tag: str, tools: Sequence[ToolSpec]) -> bool:
    tool_names = [f"{tool.name} " for tool in tools]
    return after_tag.lstrip().startswith(("</function>", *tool_names))


def _detect_by_rest_of_line(ahead: Lookahead, tools: Sequence[ToolSpec]) -> Detection:
    """Markup that begins within a sentence is a call unless the sentence goes on after it."""
    line, line_break, _ = ahead.text.partition("\n")
    if not line_break and not ahead.is_complete:
        return Detection.UNDECIDED
    if len(line) < MAX_LOOKAHEAD_CHARS and _sentence_goes_on(line, tools):
        return Detection.PROSE
    return Detection.CALL


def _sentence_goes_on(line: str, tools: Sequence[ToolSpec]) -> bool:
    """Whether words follow the markup that `line` begins with, as in "<tool_call>…</tool_call> for that"."""
    try:
        _, end = read_calls(line, 0, tools)
    except UnreadableCallError:
        return _words_follow_last_tag(line, tools)
    return bool(line[end:].strip())


def _words_follow_last_tag(line: str, tools: Sequence[ToolSpec]) -> bool:
    """Whether a line whose markup is not a whole call ends in prose."""
    markup, _, rest = line.rpartition(">")
    if f"{markup}>".endswith(("</function>", *markers.CALL_CLOSERS)):
        return bool(rest.strip())

    # The call is still open. If it names a tool, the words may be a value that goes on in the next line.
    has_words = bool(re.search(_WHOLE_WORD, f"{rest} "))
    names_tool = any(tool.name in line for tool in tools)
    return has_words and not names_tool


def _without_whitespace(text: str) -> str:
    return "".join(text.split())
