"""OpenAI's Responses wire format. Nothing is kept at the provider, so each request holds the conversation."""

from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from agent.models.formats.base import Json, legal_id
from agent.models.formats.openai_responses_stream import (
    BETWEEN_MESSAGES,
    ResponsesAssembly,
    returnable_reasoning,
)
from agent.models.formats.optional_fields import AdaptingModel
from agent.models.formats.output_limit import output_limit
from agent.models.interface import Delta
from agent.transcript.messages import Message, ModelRequest, ToolMessage, UserMessage
from agent.transcript.request_encoding import body_bytes, body_start
from sessions.ledger.entries import Reply
from sessions.ledger.values import Image, Text, ToolCall, ToolSpec

_CALL_ID = ".{1,64}"


@dataclass(frozen=True)
class OpenAIResponsesModel(AdaptingModel):
    dispensable: ClassVar[Mapping[str, str]] = {
        "prompt_cache_key": "prompt_cache_key",
        # OpenAI gives summaries only to organisations that it has verified.
        "reasoning.summary": r"(?i)reasoning.summar|parameter\W+reasoning\W*$",
        "include": r"(?i)encrypted.content is not supported|['\"`]include\b",
        "max_output_tokens": "max_output_tokens",
    }

    @property
    def model_id(self) -> str:
        return self.model.removeprefix("responses/")

    def options(self, request: ModelRequest) -> Json:
        facts = self.facts_for(request)
        options: Json = {"model": self.model_id, "stream": True, "store": False}
        if most := output_limit(self.provider, facts):
            options["max_output_tokens"] = most
        if "cache_key" in self.provider.quirks and request.cache_key:
            options["prompt_cache_key"] = request.cache_key
        if facts.efforts == ():
            return options

        options["include"] = ["reasoning.encrypted_content"]
        reasoning: Json = {}
        if effort := facts.effort(request.thinking):
            reasoning["effort"] = effort
        if effort != "none" and "reasoning.summary" not in self.unwanted:
            reasoning["summary"] = "auto"
        if reasoning:
            options["reasoning"] = reasoning
        return options

    def send(self, request: ModelRequest, options: Json) -> AsyncGenerator[Delta | Reply, None]:
        def make_start() -> bytes:
            fields = {**options, "instructions": request.system}
            if request.tools:
                fields["tools"] = [_tool(tool) for tool in request.tools]
            return body_start(fields, "input")

        start = request.encoded.encode_start(
            (OpenAIResponsesModel, options, request.tools, request.system), make_start
        )
        items = request.encoded.encode_messages(request.messages, OpenAIResponsesModel, _input_items)
        return self.exchange("/responses", body_bytes(start, items), ResponsesAssembly(), "Responses")


def _tool(tool: ToolSpec) -> Json:
    # Unless told otherwise, OpenAI makes the schema strict, which turns every parameter into a required one.
    return {"type": "function", **vars(tool), "strict": False}


def _input_items(messages: Sequence[Message]) -> Iterator[Json]:
    for message in messages:
        match message:
            case UserMessage(parts):
                yield {"type": "message", "role": "user", "content": [_part(part) for part in parts]}
            case ToolMessage(call_id, text):
                yield {"type": "function_call_output", "call_id": legal_id(call_id, _CALL_ID), "output": text}
            case Reply():
                yield from _reply_items(message)


def _part(part: Text | Image) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    return {"type": "input_image", "image_url": f"data:{part.mime_type};base64,{part.data}", "detail": "auto"}


def _reply_items(reply: Reply) -> list[Json]:
    calls = [_call_item(call) for call in reply.calls]
    items = []
    for item in _layout(reply):
        if item["type"] == "reasoning":
            items.append(item)
        elif item["type"] == "function_call" and calls:
            items.append(calls.pop(0))
        elif item["type"] == "message" and item["text"].strip():
            items.append(_message_item(item))
    items += calls

    while items and items[-1]["type"] == "reasoning":  # OpenAI rejects reasoning that leads to nothing
        items.pop()
    return items


def _layout(reply: Reply) -> list[Json]:
    """The reply's items in their order, as `ResponsesAssembly` stores them."""
    stored: list[Json] = reply.extra.get("items", [])
    messages = [item for item in stored if item["type"] == "message"]
    if stored and BETWEEN_MESSAGES.join(item["text"] for item in messages) == reply.text:
        return stored

    # It is another model's, or it came through LiteLLM, or its text was changed after it was read.
    from_litellm = reply.extra.get("fields", {}).get("reasoning_items", [])
    reasoning = [
        returnable_reasoning(item) for item in (*stored, *from_litellm) if item["type"] == "reasoning"
    ]
    last_message = messages[-1] if messages else {"type": "message"}
    return [*filter(None, reasoning), {**last_message, "text": reply.text}]


def _message_item(stored: Json) -> Json:
    item = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": stored["text"]}],
    }
    if "phase" in stored:  # without it, the model takes its own commentary for a final answer
        item["phase"] = stored["phase"]
    return item


def _call_item(call: ToolCall) -> Json:
    call_id = legal_id(call.id, _CALL_ID)
    return {"type": "function_call", "call_id": call_id, "name": call.name, "arguments": call.arguments}
