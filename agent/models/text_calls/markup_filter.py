"""Takes the markup out of one reply: out of its deltas as they stream, and out of what is stored."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from agent.models.interface import Delta
from agent.models.text_calls.markdown_tracker import MarkdownTracker
from agent.models.text_calls.markers import CALL_TAGS
from agent.models.text_calls.splitter import Splitter
from agent.transcript.messages import SIGNED_REASONING_KEY
from agent.transcript.reply_errors import MISCALL_KEY, OMISSION_KEY
from sessions.ledger.entries import Reply
from sessions.ledger.values import ToolCall, ToolSpec

# The key in a reply's `extra` for its text with all the markup. That is kept if a part is left out.
_ORIGINAL_TEXT_KEY = "written"


class MarkupFilter:
    def __init__(self, tools: Sequence[ToolSpec]) -> None:
        self._tools = tools
        self._splitter = Splitter(tools)
        self._streamed_text: list[str] = []

    def feed(self, delta: Delta) -> list[Delta]:
        """Return the deltas to show for `delta`. While all is held back, that is one empty delta."""
        if not delta.text:
            return [delta]

        self._streamed_text.append(delta.text)
        deltas = self._splitter.feed(delta.text)
        if delta.thought or delta.is_call or not deltas:
            return [Delta(thought=delta.thought, is_call=delta.is_call), *deltas]
        return deltas

    def finish(self, reply: Reply) -> tuple[list[Delta], Reply]:
        """Return what was still held back, and the reply without markup and with its written calls added."""
        is_cut_short = reply.finish != "stop"
        splitter = self._splitter
        deltas = splitter.finish(is_cut_short=is_cut_short)
        if reply.text != "".join(self._streamed_text):
            splitter = _split_whole_text(reply.text, self._tools, is_cut_short=is_cut_short)

        omission = splitter.omission
        if is_cut_short and (splitter.calls or splitter.call_error):
            omission = "It was cut off, so its tool calls were not run."
        if omission:
            reply = _with_extra(reply, {OMISSION_KEY: omission, _ORIGINAL_TEXT_KEY: reply.text})

        if splitter.output.has_markup:
            text = "".join(splitter.output.answer)
            thought = reply.thought + "".join(splitter.output.thought)
            extra = _replace_text_in_signed_blocks(reply.extra, text)
            reply = reply.model_copy(update={"text": text, "thought": thought, "extra": extra})

        if self._tools and not is_cut_short:
            reply = self._with_written_calls(reply, splitter)
        return deltas, reply

    def _with_written_calls(self, reply: Reply, splitter: Splitter) -> Reply:
        """Add to `reply` the calls that `splitter` found in its text, or the reason why none can be run."""
        if splitter.call_error:
            return reply if reply.calls else _with_extra(reply, {MISCALL_KEY: splitter.call_error})
        if splitter.calls:
            new_calls = _without_duplicates(splitter.calls, reply.calls)
            return reply.model_copy(update={"calls": (*reply.calls, *new_calls)})
        if reply.calls or reply.text.strip():
            return reply

        # Some models forget to end their thinking before they call, and so seem to say nothing.
        calls_in_thought = _split_whole_text(reply.thought, self._tools).trailing_calls
        if calls_in_thought and splitter.has_closed_thought:
            return _with_extra(reply, {MISCALL_KEY: "it is inside your thinking"})
        return reply.model_copy(update={"calls": tuple(calls_in_thought)})


def ends_in_code(text: str) -> bool:
    """Whether `text` ends within a Markdown code block or within inline code."""
    markdown = MarkdownTracker()
    markdown.add(text)
    return markdown.is_in_code()


def is_quoted_call(text: str, tools: Sequence[ToolSpec]) -> bool:
    """Whether `text` is only a call in a code fence, or ends with one in code that is never closed."""
    text = text.strip()
    first_line, _, rest = text.partition("\n")
    fence = first_line[:3]
    if fence in ("```", "~~~") and rest.endswith(fence):
        inside = _split_whole_text(rest.rstrip(fence[0]), tools)
        return bool(inside.calls) and not inside.output.answer

    ends_like_call = text.endswith(("</function>", *CALL_TAGS.values()))
    return ends_like_call and ends_in_code(text)


def _split_whole_text(text: str, tools: Sequence[ToolSpec], *, is_cut_short: bool = False) -> Splitter:
    splitter = Splitter(tools)
    splitter.feed(text)
    splitter.finish(is_cut_short=is_cut_short)
    return splitter


def _with_extra(reply: Reply, extra: dict[str, str]) -> Reply:
    return reply.model_copy(update={"extra": reply.extra | extra})


def _without_duplicates(
    written_calls: Sequence[ToolCall], native_calls: Sequence[ToolCall]
) -> list[ToolCall]:
    """The written calls that are not also native ones. Some servers parse a call and leave it in the text."""
    unmatched = Counter(map(_fingerprint, native_calls))
    new_calls = []
    for call in written_calls:
        fingerprint = _fingerprint(call)
        if unmatched[fingerprint]:
            unmatched[fingerprint] -= 1
        else:
            new_calls.append(call)
    return new_calls


def _fingerprint(call: ToolCall) -> tuple[str, ...]:
    """The tool's name and the sorted words of the arguments, whose order and types a server may change."""
    arguments = call.arguments
    with suppress(ValueError, RecursionError):
        arguments = json.dumps(json.loads(arguments), ensure_ascii=False)

    without_escaped_whitespace = re.sub(r"\\+[nrt]", " ", arguments)
    words = re.findall(r"\w+", without_escaped_whitespace.lower())
    return (call.name.removeprefix("functions."), *sorted(words))


def _replace_text_in_signed_blocks(extra: dict[str, Any], text: str) -> dict[str, Any]:
    """Return a reply's `extra` with `text` as the only text among its stored blocks.

    Signed thinking is stored among the blocks of its reply, which must not bring the markup back.
    """
    blocks = extra.get(SIGNED_REASONING_KEY, {}).get("content")
    if not blocks:
        return extra

    block_types = [block["type"] for block in blocks]
    first_text = block_types.index("text") if "text" in block_types else len(block_types)
    # Thinking that came after the text was signed together with it, and would no longer be accepted.
    later_calls = [block for block in blocks[first_text:] if block["type"] == "tool_use"]
    content = [*blocks[:first_text], {"type": "text", "text": text}, *later_calls]
    return {**extra, SIGNED_REASONING_KEY: {**extra[SIGNED_REASONING_KEY], "content": content}}
