"""Writes requests in the wire format of Google's Gemini API."""

import base64
import json
import re
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import ClassVar
from urllib.parse import quote

from agent.config.model_facts import ModelFacts
from agent.models.formats.base import Json
from agent.models.formats.gemini_stream import GeminiReplyBuilder, signature_of_call, signatures_beside_calls
from agent.models.formats.optional_fields import FieldDroppingModel
from agent.models.formats.output_limit import output_limit
from agent.models.interface import Delta
from agent.transcript.messages import Message, ModelRequest, ToolMessage, UserMessage
from agent.transcript.request_encoding import body_bytes, body_start
from sessions.ledger.entries import Reply
from sessions.ledger.values import Image, Text, Thinking, ToolSpec

# Google documents this for a call that Gemini did not make, or whose signature is gone.
_PLACEHOLDER_SIGNATURE = base64.b64encode(b"skip_thought_signature_validator").decode()
# These are within the range of every Gemini 2.5 model.
_THINKING_BUDGETS = {"none": 0, "minimal": 512, "low": 2_048, "medium": 8_192}
_HIGHEST_BUDGET = 24_576
_THINKING_LEVELS = {"none": "minimal", "max": "high"}  # Gemini has other names for these efforts.
_INCLUDE_THOUGHTS_FIELD = "generationConfig.thinkingConfig.includeThoughts"


@dataclass(frozen=True)
class GeminiModel(FieldDroppingModel):
    optional_fields: ClassVar[Mapping[str, str]] = {
        _INCLUDE_THOUGHTS_FIELD: (
            r"(?i)include_?thoughts|thinking is not (supported|enabled)|not support thinking\W*$"
        )
    }

    @property
    def model_id(self) -> str:
        return self.model.removeprefix("models/")

    @property
    def _is_before_gemini_3(self) -> bool:
        """Gemini 1 and 2 think within a budget of tokens, and do not check signatures."""
        return re.match(r"gemini-[12]\.", self.model_id) is not None

    def options(self, request: ModelRequest) -> Json:
        """The request's fields, other than its system prompt, tools and messages."""
        facts = self.facts_for(request)
        config: Json = {}
        if max_tokens := output_limit(self.provider, facts):
            config["maxOutputTokens"] = max_tokens
        if thinking := self._thinking_config(facts, request.thinking):
            config["thinkingConfig"] = thinking
        return {"generationConfig": config}

    def send(self, request: ModelRequest, options: Json) -> AsyncGenerator[Delta | Reply, None]:
        """Send the request once. What it shares with the previous request is not encoded again."""

        def make_start() -> bytes:
            fields = dict(options)
            if request.system:
                fields["systemInstruction"] = {"parts": [{"text": request.system}]}
            if request.tools:
                fields["tools"] = [
                    {"functionDeclarations": [_function_declaration(tool) for tool in request.tools]}
                ]
            return body_start(fields, "contents")

        replies = (message for message in request.messages if isinstance(message, Reply))
        tool_names = {call.id: call.name for reply in replies for call in reply.calls}

        start_key = (GeminiModel, options, request.tools, request.system)
        start = request.encoded.encode_start(start_key, make_start)
        contents = request.encoded.encode_messages(
            request.messages,
            (GeminiModel, self.model),
            lambda messages: self._wire_contents(messages, tool_names),
        )

        path = f"/models/{quote(self.model_id, safe='')}:streamGenerateContent?alt=sse"
        return self.stream_reply(path, body_bytes(start, contents), GeminiReplyBuilder(), "the Gemini API")

    def _thinking_config(self, facts: ModelFacts, thinking: Thinking) -> Json:
        """Gemini's `thinkingConfig` for the level `thinking`. It is empty if the model cannot think."""
        if facts.efforts == ():
            return {}

        effort = facts.nearest_effort(thinking)
        config: Json = {}
        if effort and self._is_before_gemini_3:
            config["thinkingBudget"] = _THINKING_BUDGETS.get(effort, _HIGHEST_BUDGET)
        elif effort:
            config["thinkingLevel"] = _THINKING_LEVELS.get(effort, effort)
        if effort != "none" and _INCLUDE_THOUGHTS_FIELD not in self.rejected_fields:
            config["includeThoughts"] = True
        return config

    def _wire_contents(self, messages: Sequence[Message], tool_names: Mapping[str, str]) -> Iterator[Json]:
        """Convert `messages` to Gemini's `contents`. `tool_names` gives the tool for each call's id.

        The results of one reply's calls must come together in one message, which has nothing else.
        """
        for _, group in groupby(messages, type):
            results = []
            for message in group:
                match message:
                    case ToolMessage():
                        results.append(_function_response(message, tool_names[message.call_id]))
                    case UserMessage(parts):
                        yield {"role": "user", "parts": [_user_part(part) for part in parts]}
                    case Reply():
                        yield {"role": "model", "parts": self._reply_parts(message)}
            if results:
                yield {"role": "user", "parts": results}

    def _reply_parts(self, reply: Reply) -> list[Json]:
        """The parts of an earlier reply, with its thought signatures put back.

        A call keeps its own signature. The others go on the text, then on a first call that has none, and
        then on parts of empty text.
        """
        signatures = signatures_beside_calls(reply)
        text_parts: list[Json] = []
        if reply.text.strip():
            signature = signatures.pop(0) if signatures else ""
            text_parts.append(_with_signature({"text": reply.text}, signature))

        call_parts: list[Json] = []
        for call in reply.calls:
            signature = signature_of_call(call)
            is_first = not call_parts
            if is_first and not signature:  # Gemini 3 rejects a step whose first call has none.
                placeholder = "" if self._is_before_gemini_3 else _PLACEHOLDER_SIGNATURE
                signature = signatures.pop(0) if signatures else placeholder
            function_call = {"id": call.id, "name": call.name, "args": json.loads(call.arguments)}
            call_parts.append(_with_signature({"functionCall": function_call}, signature))

        text_parts += [_with_signature({"text": ""}, signature) for signature in signatures]
        return [*text_parts, *call_parts]


def _function_declaration(tool: ToolSpec) -> Json:
    # `parameters` takes only a subset of OpenAPI, and one keyword outside it fails the whole request.
    return {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}


def _user_part(part: Text | Image) -> Json:
    if isinstance(part, Text):
        return {"text": part.text}
    return {"inlineData": {"mimeType": part.mime_type, "data": part.data}}


def _function_response(result: ToolMessage, name: str) -> Json:
    return {"functionResponse": {"id": result.call_id, "name": name, "response": {"output": result.text}}}


def _with_signature(part: Json, signature: str) -> Json:
    return {**part, "thoughtSignature": signature} if signature else part
