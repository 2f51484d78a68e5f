"""The wire format of Google's Gemini API."""

import base64
import json
import re
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import ClassVar
from urllib.parse import quote

from agent.config.model_facts import Facts
from agent.models.formats.base import Json
from agent.models.formats.gemini_stream import GeminiAssembly, signature_of_call, signatures_beside_calls
from agent.models.formats.optional_fields import AdaptingModel
from agent.models.formats.output_limit import output_limit
from agent.models.interface import Delta
from agent.transcript.messages import Message, ModelRequest, ToolMessage, UserMessage
from agent.transcript.request_encoding import body_bytes, body_start
from sessions.ledger.entries import Reply
from sessions.ledger.values import Image, Text, Thinking, ToolSpec

# Google documents this for a call that Gemini did not make, or whose signature is gone.
_NO_SIGNATURE = base64.b64encode(b"skip_thought_signature_validator").decode()
# These are within the range of every Gemini 2.5 model.
_THINKING_BUDGETS = {"none": 0, "minimal": 512, "low": 2_048, "medium": 8_192}
_HIGHEST_BUDGET = 24_576
_THINKING_LEVELS = {"none": "minimal", "max": "high"}  # where Gemini's name differs
_SHOW_THOUGHTS = "generationConfig.thinkingConfig.includeThoughts"


@dataclass(frozen=True)
class GeminiModel(AdaptingModel):
    dispensable: ClassVar[Mapping[str, str]] = {
        _SHOW_THOUGHTS: r"(?i)include_?thoughts|thinking is not (supported|enabled)|not support thinking\W*$"
    }

    @property
    def model_id(self) -> str:
        return self.model.removeprefix("models/")

    @property
    def _is_before_gemini_3(self) -> bool:
        """Those models think within a budget of tokens, and do not check signatures."""
        return re.match(r"gemini-[12]\.", self.model_id) is not None

    def options(self, request: ModelRequest) -> Json:
        facts = self.facts_for(request)
        config: Json = {}
        if most := output_limit(self.provider, facts):
            config["maxOutputTokens"] = most
        if thinking := self._thinking_config(facts, request.thinking):
            config["thinkingConfig"] = thinking
        return {"generationConfig": config}

    def send(self, request: ModelRequest, options: Json) -> AsyncGenerator[Delta | Reply, None]:
        def make_start() -> bytes:
            fields = dict(options)
            if request.system:
                fields["systemInstruction"] = {"parts": [{"text": request.system}]}
            if request.tools:
                fields["tools"] = [{"functionDeclarations": [_declaration(tool) for tool in request.tools]}]
            return body_start(fields, "contents")

        replies = (message for message in request.messages if isinstance(message, Reply))
        tool_names = {call.id: call.name for reply in replies for call in reply.calls}
        start = request.encoded.encode_start(
            (GeminiModel, options, request.tools, request.system), make_start
        )
        contents = request.encoded.encode_messages(
            request.messages, (GeminiModel, self.model), lambda messages: self._contents(messages, tool_names)
        )
        path = f"/models/{quote(self.model_id, safe='')}:streamGenerateContent?alt=sse"
        return self.exchange(path, body_bytes(start, contents), GeminiAssembly(), "the Gemini API")

    def _thinking_config(self, facts: Facts, thinking: Thinking) -> Json:
        if facts.efforts == ():
            return {}
        effort = facts.effort(thinking)
        config: Json = {}
        if effort and self._is_before_gemini_3:
            config["thinkingBudget"] = _THINKING_BUDGETS.get(effort, _HIGHEST_BUDGET)
        elif effort:
            config["thinkingLevel"] = _THINKING_LEVELS.get(effort, effort)
        if effort != "none" and _SHOW_THOUGHTS not in self.unwanted:
            config["includeThoughts"] = True
        return config

    def _contents(self, messages: Sequence[Message], tool_names: Mapping[str, str]) -> Iterator[Json]:
        """The results of one reply's calls must come together, and with nothing else."""
        for _, group in groupby(messages, type):
            results = []
            for message in group:
                match message:
                    case ToolMessage():
                        results.append(_function_response(message, tool_names[message.call_id]))
                    case UserMessage(parts):
                        yield {"role": "user", "parts": [_user_part(part) for part in parts]}
                    case Reply():
                        yield {"role": "model", "parts": self._model_parts(message)}
            if results:
                yield {"role": "user", "parts": results}

    def _model_parts(self, reply: Reply) -> list[Json]:
        signatures = signatures_beside_calls(reply)
        text_parts: list[Json] = []
        if reply.text.strip():
            text_parts.append(_signed({"text": reply.text}, signatures.pop(0) if signatures else ""))

        call_parts: list[Json] = []
        for call in reply.calls:
            signature = signature_of_call(call)
            is_first = not call_parts
            if is_first and not signature:  # Gemini 3 rejects a step whose first call has none
                stand_in = "" if self._is_before_gemini_3 else _NO_SIGNATURE
                signature = signatures.pop(0) if signatures else stand_in
            function_call = {"id": call.id, "name": call.name, "args": json.loads(call.arguments)}
            call_parts.append(_signed({"functionCall": function_call}, signature))

        text_parts += [_signed({"text": ""}, signature) for signature in signatures]
        return [*text_parts, *call_parts]


def _declaration(tool: ToolSpec) -> Json:
    # `parameters` takes only a subset of OpenAPI, and one keyword outside it fails the whole request.
    return {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}


def _user_part(part: Text | Image) -> Json:
    if isinstance(part, Text):
        return {"text": part.text}
    return {"inlineData": {"mimeType": part.mime_type, "data": part.data}}


def _function_response(result: ToolMessage, name: str) -> Json:
    return {"functionResponse": {"id": result.call_id, "name": name, "response": {"output": result.text}}}


def _signed(part: Json, signature: str) -> Json:
    return {**part, "thoughtSignature": signature} if signature else part
