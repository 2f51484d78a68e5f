"""A model whose replies are held to a schema, seen from outside as one that calls tools in the usual way."""

import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace

from agent.base.errors import ModelError
from agent.models.interface import Delta
from agent.models.text_calls.markup_filter import MarkupFilter
from agent.models.wrapper import ModelWrapper
from agent.runtime.guided.errors import RepeatedCallError, SchemaRefusedError
from agent.runtime.guided.past_calls import is_repeat
from agent.runtime.guided.schema import reply_schema
from agent.runtime.guided.step_format import GUIDED_THOUGHT_KEY, StepReader
from agent.runtime.guided.step_options import StepOptions
from agent.transcript.messages import EncodingCache, Message, ModelRequest
from sessions.ledger.entries import Reply

# This matches a server's error message that objects to the schema of the reply.
_BLAMES_SCHEMA = re.compile(
    r"(?i)response_format|json.schema|grammar|structured output"
    r"|invalid format|required for format|ChatRequest\.format"  # Ollama uses these words.
)


class UnreadableStepError(ModelError):
    """A guided reply was not valid JSON."""

    def __init__(self, reply: Reply, error: ValueError) -> None:
        super().__init__(f"{reply.model} gave a reply that is not valid JSON: {error}.", "bad_tool_call")
        self.usage = reply.usage


@dataclass(frozen=True)
class GuidedModel(ModelWrapper):
    """Sends its own `system` and `messages` in place of a request's, with a schema made from `options`."""

    system: str
    messages: Sequence[Message]
    options: StepOptions

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Delta | Reply, None]:
        """Stream the model's JSON step as plain text and thought, and then as a reply with a tool call."""
        reader = StepReader()
        think_filter = MarkupFilter(tools=())  # It takes out a <think> block before the step.
        try:
            async with aclosing(self.model.stream(self._guided_request(request))) as items:
                async for item in items:
                    if isinstance(item, Reply):
                        deltas, reply = think_filter.finish(item)
                    else:
                        deltas = think_filter.feed(item)
                    for delta in deltas:
                        yield reader.feed(delta)
        except ModelError as error:
            if _BLAMES_SCHEMA.search(error.detail):
                raise SchemaRefusedError(error.detail) from error
            raise

        try:
            last_delta, step = reader.finish(is_cut=reply.finish != "stop")
        except ValueError as error:
            raise UnreadableStepError(reply, error) from error
        yield last_delta

        if step.call and is_repeat(step.call, self.options.past_calls):
            yield Delta(thought="\n\n")  # This sets the next attempt's thought apart.
            raise RepeatedCallError(reply, step.call.name)

        changes = {
            "text": step.answer,
            "thought": reply.thought + step.thought,
            "calls": (step.call,) if step.call else reply.calls,
            "extra": {GUIDED_THOUGHT_KEY: step.thought},
        }
        yield reply.model_copy(update=changes)

    def _guided_request(self, request: ModelRequest) -> ModelRequest:
        return replace(
            request,
            system=self.system,
            tools=(),
            messages=self.messages,
            reply_schema=reply_schema(self.options),
            encoded=EncodingCache(),  # The plain requests' cache is of no use here.
        )
