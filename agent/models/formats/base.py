"""What the wire formats share: a model at an HTTP endpoint, whose reply is built from streamed events."""

import json
import logging
import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Any, Literal, Protocol

from pydantic_core import from_json

from agent.base.errors import ModelError
from agent.config.model_facts import ModelFacts
from agent.config.providers import Provider
from agent.models.http.error_bodies import error_in_event, status_of_stream_error
from agent.models.interface import Delta, Notify
from agent.transcript.messages import ModelRequest
from sessions.ledger.entries import Reply
from tools.base.limits import MIB

if TYPE_CHECKING:
    from agent.models.http.endpoint import Endpoint  # Its HTTP library is too slow to import at start-up.

log = logging.getLogger(__name__)

Json = dict[str, Any]
Finish = Literal["stop", "length", "refusal"]

_MAX_STREAM_BYTES = 256 * MIB  # That is about a million tokens, each in an event of its own.
_FINISH_BY_REASON: dict[str, Finish] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "max_output_tokens": "length",
    "model_context_window_exceeded": "length",
    "content_filter": "refusal",
    "refusal": "refusal",
    "sensitive": "refusal",
    # The rest are Gemini's.
    "safety": "refusal",
    "recitation": "refusal",
    "language": "refusal",
    "blocklist": "refusal",
    "prohibited_content": "refusal",
    "spii": "refusal",
    "image_safety": "refusal",
    "image_prohibited_content": "refusal",
}
# The reasons by which servers say that a reply is complete, such as "stop", "end_turn" and "tool_calls".
_NORMAL_REASON = re.compile(
    r"(?i)(stop|eos|end)(ped|_\w+)?|(tool|function)[_-](calls?|use)|completed?|finish(ed)?|normal|null|none"
)


class ReplyBuilder(Protocol):
    """Puts one reply together from the events of one wire format."""

    reason: str  # The server's reason for ending the reply. It is empty until the server has given one.

    def add(self, event: Json) -> Delta | None:
        """Take the next event, and return what it adds to the reply, if anything."""

    def end_stream(self) -> None:
        """Called when the server sends `[DONE]`."""

    def build(self, model: str, finish: Finish) -> Reply: ...


@dataclass(frozen=True)
class HttpModel:
    """The base of the model of each wire format. A subclass adds `stream`, which calls `stream_reply`."""

    endpoint: "Endpoint"
    model: str  # The name without its provider.
    facts: ModelFacts

    @property
    def provider(self) -> Provider:
        return self.endpoint.provider

    @property
    def name(self) -> str:
        return f"{self.provider.name}/{self.model}"

    @property
    def model_id(self) -> str:
        """The name by which the server knows the model."""
        return self.model

    def facts_for(self, request: ModelRequest) -> ModelFacts:
        """The request's facts about the model, which are newer, or else those known when it was opened."""
        return request.facts or self.facts

    async def prepare(self, notify: Notify) -> None:
        """Do nothing, since the server is not ours to start."""

    async def fetch_facts(self) -> ModelFacts:
        """What the server's list of models says about this one. The facts are empty if it says nothing."""
        try:
            listed = await self.endpoint.list_models(self.provider.context_window_path)
        except ModelError as error:
            log.info("The server says nothing of %s: %s", self.name, error)
            return ModelFacts()

        # A server with one model answers to any name.
        if len(listed) == 1 and not self.provider.context_window_path:
            return next(iter(listed.values()))
        if self.model_id in listed:
            return listed[self.model_id]

        # Ollama lists a name with ":latest" after it, and Anthropic with a date.
        full_name = re.compile(re.escape(self.model_id) + r"(:latest|-\d{8})")
        return next((facts for name, facts in listed.items() if full_name.fullmatch(name)), ModelFacts())

    async def stream_reply(
        self, path: str, body: bytes, builder: ReplyBuilder, format_name: str
    ) -> AsyncGenerator[Delta | Reply, None]:
        """POST `body`, feed the events to `builder`, and yield the deltas and at last the whole reply.

        Errors call the wire format `format_name`.
        """
        received_bytes = 0
        async with aclosing(self.endpoint.stream_events(path, body)) as batches:
            async for batch in batches:
                received_bytes += sum(map(len, batch))
                if received_bytes > _MAX_STREAM_BYTES:
                    raise self.endpoint.make_error(
                        f"sent over {_MAX_STREAM_BYTES // MIB} MiB for one reply, and was stopped. Limit "
                        "the server's output, or choose another model.",
                        "lasting",
                    )

                deltas, error = self._add_batch(builder, batch, format_name)
                for delta in _join_deltas(deltas):
                    yield delta
                if error:
                    raise error

        yield self._finished_reply(builder, format_name)

    def _add_batch(
        self, builder: ReplyBuilder, batch: list[bytes], format_name: str
    ) -> tuple[list[Delta], ModelError | None]:
        """Feed events to `builder`. An error is returned, not raised, so that earlier deltas are not lost."""
        deltas: list[Delta] = []
        try:
            for data in batch:
                if data == b"[DONE]":
                    builder.end_stream()
                    continue
                delta = self._add_event(builder, data, format_name)
                if delta is not None:
                    deltas.append(delta)
        except ModelError as error:
            return deltas, error
        return deltas, None

    def _add_event(self, builder: ReplyBuilder, data: bytes, format_name: str) -> Delta | None:
        """Parse one event and feed it to `builder`. Raises ModelError if it is malformed, or is an error."""
        try:
            event = _parse_event(data)
            server_error = error_in_event(event)
            if server_error is None:
                return builder.add(event)
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
            raise self.endpoint.make_error(
                f"sent something that is not {format_name}: {data[:200]!r}. Check the address."
            ) from error

        status = status_of_stream_error(server_error)
        raise self.endpoint.error_from_body("failed while answering", status, server_error, {})

    def _finished_reply(self, builder: ReplyBuilder, format_name: str) -> Reply:
        """Build the reply of a stream that has ended. Raises ModelError if it ended for no known reason."""
        reason = builder.reason
        if not reason:
            raise self.endpoint.make_error(
                "ended its stream before the reply was complete. Try again; if it keeps happening, check "
                f"that the address serves {format_name}."
            )

        finish = _FINISH_BY_REASON.get(reason.lower(), "stop")
        if finish == "stop" and not _NORMAL_REASON.fullmatch(reason):
            cause = f"it stopped with the reason {reason[:100]!r}"
            raise self.endpoint.error_from_body("failed while answering", 500, cause, {})

        reply = builder.build(self.name, finish)
        if finish == "refusal" and not reply.refusal:
            return reply.model_copy(update={"refusal": f"The provider's reason is {reason!r}."})
        return reply


def _parse_event(data: bytes) -> Any:
    try:
        return from_json(data)  # This takes a third of the time of json.loads.
    except ValueError:
        # Only json.loads accepts half a character, which the next event may complete.
        return json.loads(data.decode(errors="replace"))


def _join_deltas(deltas: list[Delta]) -> Iterator[Delta]:
    """Join neighbouring deltas of one kind, so that a reader who has fallen behind can catch up."""
    for (_, is_call), group in groupby(deltas, lambda delta: (bool(delta.text), delta.is_call)):
        run = list(group)
        text = "".join(delta.text for delta in run)
        thought = "".join(delta.thought for delta in run)
        yield Delta(text, thought, is_call)
