"""Takes the markup out of one reply: out of its deltas as they stream, and out of what is stored."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from agent.models.interface import Delta
from agent.models.text_calls.markdown_tracker import Quoting
from agent.models.text_calls.markers import CALL_TAGS
from agent.models.text_calls.splitter import Splitter
from agent.transcript.messages import SIGNED_REASONING_KEY
from agent.transcript.reply_errors import MISCALL_KEY, OMISSION_KEY
from sessions.ledger.entries import Reply
from sessions.ledger.values import ToolCall, ToolSpec

_WRITTEN = "written"  # its text with all markup, kept if a part is left out


class MarkupFilter:
    def __init__(self, tools: Sequence[ToolSpec]) -> None:
        self._tools = tools
        self._splitter = Splitter(tools)
        self._streamed: list[str] = []

    def feed(self, delta: Delta) -> list[Delta]:
        """Returns at least one, which is empty while all is held back."""
        if not delta.text:
            return [delta]

        self._streamed.append(delta.text)
        deltas = self._splitter.feed(delta.text)
        if delta.thought or delta.is_call or not deltas:
            return [Delta(thought=delta.thought, is_call=delta.is_call), *deltas]
        return deltas

    def finish(self, reply: Reply) -> tuple[list[Delta], Reply]:
        """Returns what was still held back, and the reply with its written calls made real."""
        is_cut = reply.finish != "stop"
        splitter = self._splitter
        deltas = splitter.finish(is_cut=is_cut)
        if reply.text != "".join(self._streamed):
            splitter = _split(reply.text, self._tools, is_cut=is_cut)

        omission = splitter.omission
        if is_cut and (splitter.calls or splitter.fault):
            omission = "It was cut off, so its tool calls were not run."
        if omission:
            reply = _with_extra(reply, {OMISSION_KEY: omission, _WRITTEN: reply.text})
        if splitter.output.has_markup:
            text = "".join(splitter.output.text)
            thought = reply.thought + "".join(splitter.output.thought)
            extra = _with_text(reply.extra, text)
            reply = reply.model_copy(update={"text": text, "thought": thought, "extra": extra})
        if self._tools and not is_cut:
            reply = self._with_calls(reply, splitter)
        return deltas, reply

    def _with_calls(self, reply: Reply, splitter: Splitter) -> Reply:
        if splitter.fault:
            return reply if reply.calls else _with_extra(reply, {MISCALL_KEY: splitter.fault})
        if splitter.calls:
            return reply.model_copy(
                update={"calls": (*reply.calls, *_not_among(splitter.calls, reply.calls))}
            )
        if reply.calls or reply.text.strip():
            return reply

        # Some models forget to end their thinking before they call, and so seem to say nothing.
        calls = _split(reply.thought, self._tools).final_calls
        if calls and splitter.has_closed_thought:
            return _with_extra(reply, {MISCALL_KEY: "it is inside your thinking"})
        return reply.model_copy(update={"calls": tuple(calls)})


def ends_in_code(text: str) -> bool:
    quoting = Quoting()
    quoting.add(text)
    return quoting.is_in_code()


def is_quoted_call(text: str, tools: Sequence[ToolSpec]) -> bool:
    """Whether `text` is only a call in a code fence, or ends with one in code that is never closed."""
    text = text.strip()
    first_line, _, rest = text.partition("\n")
    if first_line.startswith(("```", "~~~")) and rest.endswith(first_line[:3]):
        inner = _split(rest.rstrip(first_line[0]), tools)
        return bool(inner.calls) and not inner.output.text

    ends_like_call = text.endswith(("</function>", *CALL_TAGS.values()))
    return ends_like_call and ends_in_code(text)


def _split(text: str, tools: Sequence[ToolSpec], *, is_cut: bool = False) -> Splitter:
    splitter = Splitter(tools)
    splitter.feed(text)
    splitter.finish(is_cut=is_cut)
    return splitter


def _with_extra(reply: Reply, extra: dict[str, str]) -> Reply:
    return reply.model_copy(update={"extra": reply.extra | extra})


def _not_among(written: Sequence[ToolCall], native: Sequence[ToolCall]) -> list[ToolCall]:
    """Some servers parse a call and leave it in the text as well."""
    unmatched = Counter(map(_fingerprint, native))
    new = []
    for call in written:
        fingerprint = _fingerprint(call)
        if unmatched[fingerprint]:
            unmatched[fingerprint] -= 1
        else:
            new.append(call)
    return new


def _fingerprint(call: ToolCall) -> tuple[str, ...]:
    """The words of a call, since a server may change the order, types and spacing of its arguments."""
    arguments = call.arguments
    with suppress(ValueError, RecursionError):
        arguments = json.dumps(json.loads(arguments), ensure_ascii=False)
    name = call.name.removeprefix("functions.")
    return (name, *sorted(re.findall(r"\w+", re.sub(r"\\+[nrt]", " ", arguments).lower())))


def _with_text(extra: dict[str, Any], text: str) -> dict[str, Any]:
    """Signed thinking is stored among the blocks of its reply, which must not bring the markup back."""
    blocks = extra.get(SIGNED_REASONING_KEY, {}).get("content")
    if not blocks:
        return extra

    kinds = [block["type"] for block in blocks]
    first_text = kinds.index("text") if "text" in kinds else len(kinds)
    # Thinking that came after the text was signed together with it, and would no longer be taken.
    later_calls = [block for block in blocks[first_text:] if block["type"] == "tool_use"]
    content = [*blocks[:first_text], {"type": "text", "text": text}, *later_calls]
    return {**extra, SIGNED_REASONING_KEY: {**extra[SIGNED_REASONING_KEY], "content": content}}
