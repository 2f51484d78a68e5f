"""Ollama's own wire format. Unlike its copy of Chat Completions, it lets a client set the window."""

import json
import logging
import re
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field

from agent.base.errors import ModelError
from agent.config.model_facts import Facts
from agent.models.formats.base import Finish, HttpModel, Json, count_of
from agent.models.formats.chat_completions import ChatCompletionsModel
from agent.models.formats.chat_completions_stream import check_call_count
from agent.models.formats.ollama_facts import ask_ollama
from agent.models.interface import Delta
from agent.transcript.messages import Message, ModelRequest, ToolMessage, UserMessage
from agent.transcript.request_encoding import as_json, body_bytes, body_start
from sessions.ledger.entries import Reply
from sessions.ledger.values import Image, Text, ToolCall, Usage

log = logging.getLogger(__name__)

_OUT_OF_MEMORY = re.compile(r"(?i)requires more (system|gpu) memory|out of memory|unable to allocate")


@dataclass(frozen=True)
class Ollama(HttpModel):
    environ: Mapping[str, str] = field(default_factory=dict)
    otherwise: ChatCompletionsModel | None = None  # for an address that turns out to serve only that
    _described: dict[str, Facts] = field(default_factory=dict, compare=False)

    async def fetch_facts(self) -> Facts:
        try:
            return await self._describe()
        except ModelError as error:
            log.info("The server says nothing of %s: %s", self.name, error)
            return Facts()

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Delta | Reply, None]:
        try:
            facts = self.facts.over(await self._describe())
        except ModelError as error:
            if error.failure != "missing" or self.otherwise is None:
                raise self._with_remedy(error) from error
            stream = self.otherwise.stream(request)
        else:
            stream = self.exchange("/api/chat", self._body(request, facts), _Assembly(), "Ollama's API")

        try:
            async with aclosing(stream) as items:
                async for item in items:
                    yield item
        except ModelError as error:
            raise self._with_remedy(error) from error

    async def _describe(self) -> Facts:
        if self.model not in self._described:
            self._described[self.model] = await ask_ollama(self.endpoint, self.model, self.environ)
        return self._described[self.model]

    def _with_remedy(self, error: ModelError) -> ModelError:
        if error.failure == "missing" and self.model in error.detail:
            remedy = f"Download it with `ollama pull {self.model}`, or choose one that `ollama list` shows."
            return self.endpoint.failure(f"has no model {self.model}. {remedy}", "missing")
        if _OUT_OF_MEMORY.search(error.detail):
            remedy = "Set context_tokens to a smaller window, such as 8192, or choose a smaller model."
            return self.endpoint.failure(f"ran out of memory: {error.detail}. {remedy}", "lasting")
        return error

    def _body(self, request: ModelRequest, facts: Facts) -> bytes:
        # No sampling option is sent, so the model's own hold.
        options: Json = {}
        if facts.window:
            options["num_ctx"] = facts.window
        if facts.chosen_output_tokens or request.reply_schema:  # a schema forbids stopping in mid-value
            options["num_predict"] = facts.most_output()

        # With `truncate` and `shift` off, a prompt that is too long is refused rather than silently cut.
        fields: Json = {"model": self.model, "options": options, "truncate": False, "shift": False}
        if effort := facts.effort(request.thinking):
            has_levels = "low" in (facts.efforts or ())
            fields["think"] = effort if has_levels else effort != "none"
        if request.reply_schema:
            fields["format"] = request.reply_schema
        if request.tools:
            fields["tools"] = [{"type": "function", "function": vars(tool)} for tool in request.tools]

        system = as_json({"role": "system", "content": request.system})
        return body_bytes(body_start(fields), [system, *map(as_json, _messages(request.messages))])


def _messages(messages: Sequence[Message]) -> Iterator[Json]:
    tool_names: dict[str, str] = {}
    for message in messages:
        match message:
            case UserMessage(parts):
                yield _user_message(parts)
            case Reply():
                tool_names = {call.id: call.name for call in message.calls}
                yield _assistant_message(message)
            case ToolMessage(call_id, text):
                name = tool_names.get(call_id, "")
                yield {"role": "tool", "content": text, "tool_name": name, "tool_call_id": call_id}


def _user_message(parts: Sequence[Text | Image]) -> Json:
    text = "\n\n".join(part.text for part in parts if isinstance(part, Text))
    message: Json = {"role": "user", "content": text}
    if images := [part.data for part in parts if isinstance(part, Image)]:
        message["images"] = images
    return message


def _assistant_message(reply: Reply) -> Json:
    message: Json = {"role": "assistant", "content": reply.text}
    if reply.thought and reply.extra.get("thought_field"):
        message["thinking"] = reply.thought
    if reply.calls:
        message["tool_calls"] = [
            {"id": call.id, "function": {"name": call.name, "arguments": json.loads(call.arguments)}}
            for call in reply.calls
        ]
    return message


class _Assembly:
    def __init__(self) -> None:
        self.reason = ""
        self._text: list[str] = []
        self._thought: list[str] = []
        self._calls: list[ToolCall] = []
        self._usage: Usage | None = None

    def add(self, event: Json) -> Delta | None:
        if event.get("done"):
            self.reason = str(event.get("done_reason") or "stop")
            self._usage = _usage(event)

        message = event.get("message") or {}
        text = str(message.get("content") or "")
        thought = str(message.get("thinking") or "")
        calls = [_call(each) for each in message.get("tool_calls") or ()]
        self._text.append(text)
        self._thought.append(thought)
        self._calls += calls
        check_call_count(len(self._calls))
        return Delta(text, thought, is_call=bool(calls)) if text or thought or calls else None

    def close(self) -> None:
        """Only an event that says `done` makes a reply whole."""

    def reply(self, model: str, finish: Finish) -> Reply:
        thought = "".join(self._thought)
        return Reply(
            model=model,
            text="".join(self._text),
            thought=thought,
            calls=tuple(self._calls) if finish == "stop" else (),
            finish=finish,
            usage=self._usage,
            extra={"thought_field": "reasoning"} if thought else {},  # as Chat Completions would name it
        )


def _call(given: Json) -> ToolCall:
    function = given["function"]
    arguments = json.dumps(function.get("arguments") or {}, ensure_ascii=False)
    return ToolCall(id=str(given.get("id") or ""), name=str(function.get("name") or ""), arguments=arguments)


def _usage(event: Json) -> Usage | None:
    read = count_of(event.get("prompt_eval_count"))
    written = count_of(event.get("eval_count"))
    if read is None:
        return None
    return Usage(input_tokens=read, output_tokens=written or 0)
