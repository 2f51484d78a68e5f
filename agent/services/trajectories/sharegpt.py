"""Converts ATIF to ShareGPT, with reasoning and tools in the tags that Hermes and Qwen models know."""

import json
import re
from collections.abc import Iterator

from agent.services.trajectories.atif import Json

_TOOL_INSTRUCTIONS = (
    "You can call the functions between the tools tags below. Put each call between tool_call tags, as a "
    'JSON object with "name" and "arguments". Each result comes between tool_response tags.'
)
# The "<" of one of the format's tags, or of a chat template's own token such as <|im_end|>.
_FORMAT_TAG_START = re.compile(
    r"(?i)<(?=\s{0,9}/?\s{0,9}(?:think|tools|tool_call|tool_response)(?![\w-])|\|\w+\|>)"
)
# The "<" of <note> or </note>.
_NOTE_TAG_START = re.compile(r"(?i)<(?=\s{0,9}/?\s{0,9}note\s{0,9}>)")


def as_sharegpt(document: Json) -> Json:
    """Convert an ATIF document to one ShareGPT row, with a flat list of its subagents' rows."""
    return {**_session_row(document), "subagents": list(_subagent_rows(document))}


def _subagent_rows(document: Json) -> Iterator[Json]:
    for child in document.get("subagent_trajectories", ()):
        yield {**_session_row(child), "parent": document["session_id"]}
        yield from _subagent_rows(child)


def _session_row(document: Json) -> Json:
    stop_reason = document.get("extra", {}).get("stop_reason")
    totals = document["final_metrics"]
    return {
        "id": document["session_id"],
        "conversations": _conversation(document),
        "timestamp": document["steps"][0]["timestamp"],
        "model": document["agent"].get("model_name"),
        "completed": stop_reason == "end_turn",
        "stop_reason": stop_reason,
        "input_tokens": totals.get("total_prompt_tokens"),
        "output_tokens": totals.get("total_completion_tokens"),
        "cost_usd": totals.get("total_cost_usd"),
    }


def _conversation(document: Json) -> list[dict[str, str]]:
    """The document's steps as ShareGPT messages. Consecutive messages of one speaker are joined."""
    system_step, *steps = document["steps"]
    while steps and steps[-1]["source"] == "system":  # No model has read these yet.
        steps.pop()

    turns: list[tuple[str, list[str]]] = []
    if system := _system_message(system_step["message"], document["agent"].get("tool_definitions", [])):
        turns.append(("system", [system]))

    for step in steps:
        for speaker, text in _step_messages(step):
            last_speaker, last_texts = turns[-1] if turns else ("", [])
            if speaker == "note":  # Trainers want each of the model's turns to follow just one other.
                speaker = "tool" if last_speaker == "tool" else "human"
            if speaker == last_speaker:
                last_texts.append(text)
            else:
                turns.append((speaker, [text]))
    return [{"from": speaker, "value": "\n\n".join(texts)} for speaker, texts in turns]


def _system_message(prompt: str, tool_definitions: list[Json]) -> str:
    # The note tag is not escaped here, because the system prompt explains it.
    paragraphs = [_FORMAT_TAG_START.sub("&lt;", prompt)]
    if tool_definitions:
        functions = [definition["function"] for definition in tool_definitions]
        paragraphs += [_TOOL_INSTRUCTIONS, _json_in_tag("tools", functions)]
    return "\n\n".join(paragraphs).strip()


def _step_messages(step: Json) -> Iterator[tuple[str, str]]:
    """Yield the (speaker, text) pairs of one step. The caller chooses who speaks a "note"."""
    text = _escape_tags(step["message"])
    if step["source"] == "user":
        yield "human", text
    elif step["source"] == "system":
        if step["extra"]["kind"] not in ("compaction", "crew"):
            yield "note", f"<note>\n{text}\n</note>"
    elif text.strip() or step.get("tool_calls"):
        yield "gpt", _model_message(step, text)
        if responses := list(_tool_responses(step)):
            yield "tool", "\n".join(responses)


def _model_message(step: Json, text: str) -> str:
    """The model's reasoning, its `text` and its tool calls, as one message."""
    parts = []
    if thought := _escape_tags(step.get("reasoning_content", "")):
        parts.append(f"<think>\n{thought}\n</think>")
    if text:
        parts.append(text)
    for call in step.get("tool_calls", ()):
        parts.append(
            _json_in_tag("tool_call", {"name": call["function_name"], "arguments": call["arguments"]})
        )
    return "\n".join(parts)


def _tool_responses(step: Json) -> Iterator[str]:
    """Yield a <tool_response> for each of the step's calls that has ended."""
    results = step.get("observation", {}).get("results", ())
    for call, result in zip(step.get("tool_calls", ()), results, strict=True):
        if "content" in result:
            names = {"tool_call_id": call["tool_call_id"], "name": call["function_name"]}
            yield _json_in_tag("tool_response", {**names, "content": result["content"]})


def _json_in_tag(tag: str, value: object) -> str:
    # JSON's own escape for "<" reads back as the original text.
    text = _escape_tags(json.dumps(value, ensure_ascii=False), r"\\u003c")
    return f"<{tag}>\n{text}\n</{tag}>"


def _escape_tags(text: str, replacement: str = "&lt;") -> str:
    """Replace the "<" of each tag that would otherwise be read as part of the format."""
    return _NOTE_TAG_START.sub(replacement, _FORMAT_TAG_START.sub(replacement, text))
