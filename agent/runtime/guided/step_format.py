"""Reads and writes a step: the one JSON object of a guided reply."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from agent.models.interface import Delta
from agent.runtime.guided.tools import FINAL_ANSWER
from sessions.ledger.entries import Reply
from sessions.ledger.values import ToolCall

GUIDED_THOUGHT_KEY = "guided"  # Under this key, a reply's `extra` has the thought of its step.

# What may come before a step's opening brace: white space, and the start of a code block.
_OPENING = re.compile(r"\s*(?:```(?:json)?\s*)?(?=\{)")
# An unfinished form of that, after which the brace may still come.
_MAY_STILL_OPEN = re.compile(r"\s*(`{0,3}|```(j|js|jso|json)?\s*)")


def is_guided(reply: Reply) -> bool:
    return GUIDED_THOUGHT_KEY in reply.extra


def write_step(thought: str, name: str, arguments: Any) -> str:
    return json.dumps({"thought": thought, "name": name, "arguments": arguments}, ensure_ascii=False)


@dataclass(frozen=True)
class GuidedStep:
    thought: str = ""
    answer: str = ""
    call: ToolCall | None = None


class StepReader:
    """Takes the thought and the answer out of a step while it streams.

    A server may ignore the schema. A reply that is no step at all is then taken for the answer.
    """

    def __init__(self) -> None:
        self._received = ""
        self._shown = GuidedStep()

    def feed(self, delta: Delta) -> Delta:
        """Take the next piece of the JSON, and return the new thought and answer that it holds."""
        self._received += delta.text
        new = Delta(is_call=self._shown.call is not None)
        if not new.is_call:
            with suppress(ValueError):  # `finish` reports invalid JSON.
                new = self._advance_to(self._parse(is_whole=False))
        return Delta(new.text, delta.thought + new.thought, delta.is_call or new.is_call)

    def finish(self, *, is_cut: bool) -> tuple[Delta, GuidedStep]:
        """Return what has not been shown yet, and the whole step. Raises ValueError if it is not JSON."""
        if is_cut:  # A call that was cut off must not run.
            return Delta(), GuidedStep(self._shown.thought, self._shown.answer)
        step = self._parse(is_whole=True)
        return self._advance_to(step), step

    def _parse(self, *, is_whole: bool) -> GuidedStep:
        """Read as much of the step as has arrived. Raises ValueError if it is not JSON."""
        if not is_whole and _MAY_STILL_OPEN.fullmatch(self._received):
            return GuidedStep()
        opening = _OPENING.match(self._received)
        if opening is None:
            return GuidedStep(answer=self._received)

        text = self._received[opening.end() :]
        if is_whole:
            fields = from_json(text.rstrip().removesuffix("```"))
        else:
            fields = from_json(text, allow_partial="trailing-strings")
        thought = str(fields.get("thought") or "")
        if "name" not in fields or "arguments" not in fields:
            return GuidedStep(thought, answer=self._received if is_whole else "")

        arguments = fields["arguments"]
        if fields["name"] != FINAL_ANSWER:
            call = ToolCall(
                id="", name=str(fields["name"]), arguments=json.dumps(arguments, ensure_ascii=False)
            )
            return GuidedStep(thought, call=call)
        answer = arguments.get("text") if isinstance(arguments, dict) else arguments
        return GuidedStep(thought, answer=str(answer or ""))

    def _advance_to(self, step: GuidedStep) -> Delta:
        """Return what `step` adds to what was shown before, and remember it as shown."""
        shown = self._shown
        self._shown = step
        return Delta(
            text=step.answer.removeprefix(shown.answer),
            thought=step.thought.removeprefix(shown.thought),
            is_call=step.call is not None,
        )
