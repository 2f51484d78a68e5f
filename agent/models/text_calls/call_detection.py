"""Tells a call from prose that only mentions a tag, by looking a short way ahead.

Each function that may return None does so while the text that decides it has yet to arrive.
"""

import re
from collections.abc import Sequence
from itertools import product

from agent.models.text_calls import markers
from agent.models.text_calls.call_reader import ARGUMENT_KEYS, read_calls
from agent.models.text_calls.literals import UnreadableCallError
from sessions.ledger.values import ToolSpec

MAX_LOOKAHEAD_CHARS = 1_000

_WORD = r"\w[\w.:-]*"
# What may follow the tag of a real call, and what may yet grow into that.
_PAYLOAD = rf"\s*(?:[\[{{]|\]<\]|<(?!/)|```|{_WORD}(?:[(\[{{<]|\s+[<{{]))"
_PAYLOAD_SO_FAR = rf"\s*(?:\]?<|\]|`{{1,2}}|{_WORD}\s*)?"
# What follows a tag, or a whole call, that a sentence or an HTML element only quotes.
_PROSE = r"[ \t]+[\w\N{EN DASH}\N{EM DASH}-]|[ \t]*[.,;:!?)\"'…]"
_AFTER_QUOTED_CALL = re.compile(r" [a-z]+[ .,][^<\n]*(?:\n|\Z)|\s*</(?:code|pre)>")

# What stands before and after the tool's name, without spaces.
_JSON_STARTS = ('{"name":"', '{"type":"function","name":"', '{"type":"function","function":{"name":"')
_JSON_PREFIXES = ("", *(prefix.replace(" ", "") for prefix in markers.JSON_PREFIXES))
_BARE_FORMS = (
    *(("".join(parts), '",') for parts in product(_JSON_PREFIXES, ("", "["), _JSON_STARTS)),
    ("[", "("),
    ('<functionname="', '"'),
    ('<invokename="', '"'),
)
_BARE_ARGUMENTS = rf'<|\[[\w-]+\((?:\w+=|\)(?:,|\]\Z))|.*?"name":"[^"]*","(?:{"|".join(ARGUMENT_KEYS)})"'


def begins_call(
    ahead: str, tag: str, tools: Sequence[ToolSpec], *, is_in_sentence: bool, is_all: bool
) -> bool | None:
    """Whether `tag`, with which `ahead` begins, opens a call. With `is_all`, no more text is to come."""
    if tag in markers.HEADER_STARTS:
        ends_line = _ends_line(ahead, tools, is_all=is_all)
        if ends_line is None:
            return None
        return ends_line and bool(markers.CALL_HEADER_START.match(ahead))

    after = ahead[len(tag) :]
    if tag == "<tools>" and after.strip() and not after.lstrip().startswith("{"):  # it is ordinary XML
        return False
    if tag == markers.FUNCTION_TAG:
        after = re.sub(r"""^["']?[\w.:-]*["']?>?""", "", after)

    if not re.match(_PAYLOAD, after):
        if not is_all and re.fullmatch(_PAYLOAD_SO_FAR, after):
            return None
        if not is_all and may_become(after.lstrip(), ["</function>"]):
            return None
        if not after.lstrip().startswith(("</function>", *(f"{tool.name} " for tool in tools))):
            return not is_in_sentence and not re.match(_PROSE, after)
    return _ends_line(ahead, tools, is_all=is_all) if is_in_sentence else True


def begins_bare_call(ahead: str, tools: Sequence[ToolSpec], *, is_all: bool) -> bool | None:
    """Llama and others write a call with no tag around it, so it must name one of `tools` at once."""
    head = "".join(ahead.split())
    forms = [form for form in _BARE_FORMS if head.startswith(form[0]) or form[0].startswith(head)]
    names = [prefix + tool.name for prefix in ("", "functions.") for tool in tools]
    starts = [before + name + after for before, after in forms for name in names]
    if head.startswith(tuple(starts)):
        return True
    return None if not is_all and may_become(head, starts) else False


def ends_in_bare_call(rest: str, tools: Sequence[ToolSpec]) -> bool:
    """Whether `rest`, which begins like a bare call, is only calls, and not data that has a `name`."""
    head = "".join(rest[:MAX_LOOKAHEAD_CHARS].split())
    if not re.match(_BARE_ARGUMENTS, head):
        return False
    try:
        _, end = read_calls(rest, 0, tools)
    except UnreadableCallError:
        return True
    return not rest[end:].strip()


def is_spoken_of(text: str, call_end: int) -> bool:
    """Whether what follows a call shows it to be an example, as in "<tool_call>…</tool_call> is a call"."""
    return bool(_AFTER_QUOTED_CALL.match(text, call_end))


def may_become(text: str, candidates: Sequence[str]) -> bool:
    return any(candidate.startswith(text) for candidate in candidates)


def _ends_line(ahead: str, tools: Sequence[ToolSpec], *, is_all: bool) -> bool | None:
    line, line_break, _ = ahead.partition("\n")
    if not line_break and not is_all:
        return None
    return len(line) >= MAX_LOOKAHEAD_CHARS or not _sentence_goes_on(line, tools)


def _sentence_goes_on(line: str, tools: Sequence[ToolSpec]) -> bool:
    """Whether words follow the markup on its line, as in "Qwen writes <tool_call>…</tool_call> for that"."""
    try:
        _, end = read_calls(line, 0, tools)
    except UnreadableCallError:
        markup, _, rest = line.rpartition(">")
        is_closed = f"{markup}>".endswith(("</function>", *markers.CALL_CLOSERS))
        names_tool = any(tool.name in line for tool in tools)
        has_words = bool(re.search(r"(?:^|\s)\w+[\s.,]", f"{rest} "))
        return bool(rest.strip()) if is_closed else has_words and not names_tool
    return bool(line[end:].strip())
