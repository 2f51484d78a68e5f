"""What the wire formats share: a model at an endpoint, whose reply is put together from events."""

import hashlib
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
from agent.config.model_facts import Facts
from agent.config.providers import Provider
from agent.models.http.error_bodies import error_in_event, status_of_stream_error
from agent.models.interface import Delta, Notify
from agent.transcript.messages import ModelRequest
from sessions.ledger.entries import Reply
from tools.base.limits import MIB

if TYPE_CHECKING:
    from agent.models.http.endpoint import Endpoint  # whose HTTP library is kept off start-up

log = logging.getLogger(__name__)

Json = dict[str, Any]
Finish = Literal["stop", "length", "refusal"]

_LONGEST_STREAM_BYTES = 256 * MIB  # about a million tokens, each in an event of its own
_FINISHES: dict[str, Finish] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "max_output_tokens": "length",
    "model_context_window_exceeded": "length",
    "content_filter": "refusal",
    "refusal": "refusal",
    "sensitive": "refusal",
    # Gemini's
    "safety": "refusal",
    "recitation": "refusal",
    "language": "refusal",
    "blocklist": "refusal",
    "prohibited_content": "refusal",
    "spii": "refusal",
    "image_safety": "refusal",
    "image_prohibited_content": "refusal",
}
# The ways that servers say a reply is whole. Any other reason is a failure.
_WHOLE = re.compile(
    r"(?i)(stop|eos|end)(ped|_\w+)?|(tool|function)[_-](calls?|use)|completed?|finish(ed)?|normal|null|none"
)


class Assembly(Protocol):
    reason: str  # the server's for ending the reply; empty until it has

    def add(self, event: Json) -> Delta | None:
        """None if the event adds nothing to the reply."""

    def close(self) -> None:
        """The server has said that the stream is over."""

    def reply(self, model: str, finish: Finish) -> Reply: ...


@dataclass(frozen=True)
class HttpModel:
    endpoint: "Endpoint"
    model: str
    facts: Facts

    @property
    def provider(self) -> Provider:
        return self.endpoint.provider

    @property
    def name(self) -> str:
        return f"{self.provider.name}/{self.model}"

    @property
    def model_id(self) -> str:
        """The server's name for it."""
        return self.model

    def facts_for(self, request: ModelRequest) -> Facts:
        return request.facts or self.facts

    async def prepare(self, tell: Notify) -> None:
        """The server is not ours to start."""

    async def fetch_facts(self) -> Facts:
        try:
            listed = await self.endpoint.list_models(self.provider.windows_path)
        except ModelError as error:
            log.info("The server says nothing of %s: %s", self.name, error)
            return Facts()
        if len(listed) == 1 and not self.provider.windows_path:  # a server with one model answers to any name
            return next(iter(listed.values()))
        if self.model_id in listed:
            return listed[self.model_id]
        full_name = re.compile(re.escape(self.model_id) + r"(:latest|-\d{8})")  # Ollama's, and Anthropic's
        return next((facts for name, facts in listed.items() if full_name.fullmatch(name)), Facts())

    async def exchange(
        self, path: str, body: bytes, assembly: Assembly, format_name: str
    ) -> AsyncGenerator[Delta | Reply, None]:
        received = 0
        async with aclosing(self.endpoint.stream_events(path, body)) as events:
            async for batch in events:
                if (received := received + sum(map(len, batch))) > _LONGEST_STREAM_BYTES:
                    raise self.endpoint.failure(
                        f"sent over {_LONGEST_STREAM_BYTES // MIB} MiB for one reply, and was stopped. Limit "
                        "the server's output, or choose another model.",
                        "lasting",
                    )
                deltas, failure = list[Delta](), None
                try:
                    for data in batch:
                        if data == b"[DONE]":
                            assembly.close()
                        elif (delta := self._take(assembly, data, format_name)) is not None:
                            deltas.append(delta)
                except ModelError as error:
                    failure = error
                for delta in _joined(deltas):
                    yield delta
                if failure:
                    raise failure
        if not assembly.reason:
            raise self.endpoint.failure(
                "ended its stream before the reply was complete. Try again; if it keeps happening, check "
                f"that the address serves {format_name}."
            )
        finish = _FINISHES.get(assembly.reason.lower(), "stop")
        if finish == "stop" and not _WHOLE.fullmatch(assembly.reason):
            cause = f"it stopped with the reason {assembly.reason[:100]!r}"
            raise self.endpoint.refusal("failed while answering", 500, cause, {})

        reply = assembly.reply(self.name, finish)
        if finish == "refusal" and not reply.refusal:
            reply = reply.model_copy(update={"refusal": f"The provider's reason is {assembly.reason!r}."})
        yield reply

    def _take(self, assembly: Assembly, data: bytes, format_name: str) -> Delta | None:
        try:
            event = _decode(data)
            reported = error_in_event(event)
            if reported is None:
                return assembly.add(event)
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
            raise self.endpoint.failure(
                f"sent something that is not {format_name}: {data[:200]!r}. Check the address."
            ) from error
        raise self.endpoint.refusal("failed while answering", status_of_stream_error(reported), reported, {})


def _decode(data: bytes) -> Any:
    try:
        return from_json(data)  # in a third of the time
    except ValueError:  # as for half a character, which the next event may complete
        return json.loads(data.decode(errors="replace"))


def _joined(deltas: list[Delta]) -> Iterator[Delta]:
    """Those that arrived together go on together, so that a reader who falls behind catches up."""
    for (_, is_call), group in groupby(deltas, lambda delta: (bool(delta.text), delta.is_call)):
        run = list(group)
        yield Delta("".join(each.text for each in run), "".join(each.thought for each in run), is_call)


def legal_id(call_id: str, pattern: str) -> str:
    """One provider's ids can be illegal for another. Nine letters and digits suit all."""
    return call_id if re.fullmatch(pattern, call_id) else hashlib.sha256(call_id.encode()).hexdigest()[:9]


def count_of(value: Any) -> int | None:
    return value if isinstance(value, int) and 0 <= value < 2**53 else None


def cost_of(value: Any) -> float | None:
    return value if isinstance(value, int | float) and 0 <= value < 1e9 else None


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else ""
