"""OpenAI's Responses wire format. Nothing is kept at the provider, so each request holds the conversation."""

from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from agent.models.formats.base import Json
from agent.models.formats.openai_responses_stream import (
    PARAGRAPH_BREAK,
    ResponsesReplyBuilder,
    returnable_reasoning,
)
from agent.models.formats.optional_fields import FieldDroppingModel
from agent.models.formats.output_limit import output_limit
from agent.models.formats.validation import (
    acceptable_call_id,
)
from agent.models.interface import Delta
from agent.transcript.messages import Message, ModelRequest, ToolMessage, UserMessage
from agent.transcript.request_encoding import body_bytes, body_start
from sessions.ledger.entries import Reply
from sessions.ledger.values import Image, Text, ToolCall, ToolSpec

_CALL_ID_PATTERN = ".{1,64}"


@dataclass(frozen=True)
class OpenAIResponsesModel(FieldDroppingModel):
    optional_fields: ClassVar[Mapping[str, str]] = {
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
        """The request's fields, other than its system prompt, tools and messages."""
        facts = self.facts_for(request)
        options: Json = {"model": self.model_id, "stream": True, "store": False}
        if max_tokens := output_limit(self.provider, facts):
            options["max_output_tokens"] = max_tokens
        if "cache_key" in self.provider.quirks and request.cache_key:
            options["prompt_cache_key"] = request.cache_key
        if facts.efforts == ():  # The model does not think.
            return options

        options["include"] = ["reasoning.encrypted_content"]
        reasoning: Json = {}
        if effort := facts.nearest_effort(request.thinking):
            reasoning["effort"] = effort
        if effort != "none" and "reasoning.summary" not in self.rejected_fields:
            reasoning["summary"] = "auto"
        if reasoning:
            options["reasoning"] = reasoning
        return options

    def send(self, request: ModelRequest, options: Json) -> AsyncGenerator[Delta | Reply, None]:
        """Send the request once. What it shares with the previous request is not encoded again."""

        def make_start() -> bytes:
            fields = {**options, "instructions": request.system}
            if request.tools:
                fields["tools"] = [_function_declaration(tool) for tool in request.tools]
            return body_start(fields, "input")

        start_key = (OpenAIResponsesModel, options, request.tools, request.system)
        start = request.encoded.encode_start(start_key, make_start)
        items = request.encoded.encode_messages(request.messages, OpenAIResponsesModel, _input_items)
        return self.stream_reply("/responses", body_bytes(start, items), ResponsesReplyBuilder(), "Responses")


def _function_declaration(tool: ToolSpec) -> Json:
    # Unless told otherwise, OpenAI makes the schema strict, which turns every parameter into a required one.
    return {"type": "function", **vars(tool), "strict": False}


def _input_items(messages: Sequence[Message]) -> Iterator[Json]:
    for message in messages:
        match message:
            case UserMessage(parts):
                yield {"type": "message", "role": "user", "content": [_user_part(part) for part in parts]}
            case ToolMessage(call_id, text):
                yield {
                    "type": "function_call_output",
                    "call_id": acceptable_call_id(call_id, _CALL_ID_PATTERN),
                    "output": text,
                }
            case Reply():
                yield from _reply_items(message)


def _user_part(part: Text | Image) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    return {"type": "input_image", "image_url": f"data:{part.mime_type};base64,{part.data}", "detail": "auto"}


def _reply_items(reply: Reply) -> list[Json]:
    """The input items for an earlier reply: its reasoning, messages and calls, in their original order."""
    calls = [_call_item(call) for call in reply.calls]
    items = []
    for item in _item_layout(reply):
        if item["type"] == "reasoning":
            items.append(item)
        elif item["type"] == "function_call" and calls:
            items.append(calls.pop(0))
        elif item["type"] == "message" and item["text"].strip():
            items.append(_message_item(item))
    items += calls

    while items and items[-1]["type"] == "reasoning":  # OpenAI rejects reasoning that leads to nothing.
        items.pop()
    return items


def _item_layout(reply: Reply) -> list[Json]:
    """The reply's reasoning and messages in order, with a placeholder for each call whose place is known."""
    stored: list[Json] = reply.extra.get("items", [])
    messages = [item for item in stored if item["type"] == "message"]
    stored_text = PARAGRAPH_BREAK.join(item["text"] for item in messages)
    if stored and stored_text == reply.text:
        return stored

    # The reply is another model's, or came through LiteLLM, or its text was changed after it was read.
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
    if "phase" in stored:  # Without it, the model takes its own commentary for a final answer.
        item["phase"] = stored["phase"]
    return item


def _call_item(call: ToolCall) -> Json:
    call_id = acceptable_call_id(call.id, _CALL_ID_PATTERN)
    return {"type": "function_call", "call_id": call_id, "name": call.name, "arguments": call.arguments}
