"""ShareGPT, with reasoning and tools in the tags that Hermes and Qwen models are trained on."""

import json
import re
from collections.abc import Iterator

from agent.services.trajectories.atif import Json

_TOOLS = (
    "You can call the functions between the tools tags below. Put each call between tool_call tags, as a "
    'JSON object with "name" and "arguments". Each result comes between tool_response tags.'
)
# The < of one of the format's tags, or of a chat template's own token.
_TAG = re.compile(r"(?i)<(?=\s{0,9}/?\s{0,9}(?:think|tools|tool_call|tool_response)(?![\w-])|\|\w+\|>)")
_NOTE_TAG = re.compile(r"(?i)<(?=\s{0,9}/?\s{0,9}note\s{0,9}>)")


def as_sharegpt(document: Json) -> Json:
    """`document` is in ATIF."""
    return {**_row(document), "subagents": list(_subagents(document))}


def _subagents(document: Json) -> Iterator[Json]:
    for child in document.get("subagent_trajectories", ()):
        yield {**_row(child), "parent": document["session_id"]}
        yield from _subagents(child)


def _row(document: Json) -> Json:
    stop_reason, totals = document.get("extra", {}).get("stop_reason"), document["final_metrics"]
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
    first, *steps = document["steps"]
    while steps and steps[-1]["source"] == "system":  # no model has read these yet
        steps.pop()
    turns: list[tuple[str, list[str]]] = []
    if system := _system(first["message"], document["agent"].get("tool_definitions", [])):
        turns.append(("system", [system]))
    for speaker, value in (said for step in steps for said in _said(step)):
        last = turns[-1][0] if turns else ""
        if speaker == "note":  # trainers want each of the model's turns to follow just one other
            speaker = "tool" if last == "tool" else "human"
        if speaker == last:
            turns[-1][1].append(value)
        else:
            turns.append((speaker, [value]))
    return [{"from": speaker, "value": "\n\n".join(values)} for speaker, values in turns]


def _system(prompt: str, definitions: list[Json]) -> str:
    tools = [_TOOLS, _tagged("tools", [each["function"] for each in definitions])] if definitions else []
    return "\n\n".join([_TAG.sub("&lt;", prompt), *tools]).strip()  # the prompt explains the note tag


def _said(step: Json) -> Iterator[tuple[str, str]]:
    text, calls = _inert(step["message"]), step.get("tool_calls", [])
    if step["source"] == "user":
        yield "human", text
    elif step["source"] == "system":
        if step["extra"]["kind"] not in ("compaction", "crew"):
            yield "note", f"<note>\n{text}\n</note>"
    elif text.strip() or calls:
        thought = _inert(step.get("reasoning_content", ""))
        made = [
            _tagged("tool_call", {"name": c["function_name"], "arguments": c["arguments"]}) for c in calls
        ]
        yield "gpt", "\n".join(filter(None, [thought and f"<think>\n{thought}\n</think>", text, *made]))
        if responses := list(_responses(step)):
            yield "tool", "\n".join(responses)


def _responses(step: Json) -> Iterator[str]:
    results = step.get("observation", {}).get("results", ())
    for call, result in zip(step.get("tool_calls", ()), results, strict=True):
        if "content" in result:
            names = {"tool_call_id": call["tool_call_id"], "name": call["function_name"]}
            yield _tagged("tool_response", {**names, "content": result["content"]})


def _tagged(tag: str, value: object) -> str:
    text = _inert(json.dumps(value, ensure_ascii=False), r"\\u003c")  # which reads back as it was
    return f"<{tag}>\n{text}\n</{tag}>"


def _inert(text: str, bracket: str = "&lt;") -> str:
    return _NOTE_TAG.sub(bracket, _TAG.sub(bracket, text))
