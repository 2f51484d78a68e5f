"""Each parser as a function that raises only on a fault: a refusal of the parser's own kind is none."""

import asyncio
import json
import tempfile
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from acp_server.protocol import schema
from acp_server.v1.content import prompt_parts
from agent.base.errors import ConfigError, ModelError
from agent.base.front_matter.strict import YamlDocument
from agent.config.model_facts import ModelFacts
from agent.config.providers import Provider
from agent.features.skills import document as skills
from agent.models.formats.anthropic_messages import AnthropicMessagesModel
from agent.models.formats.chat_completions import ChatCompletionsModel
from agent.models.formats.gemini import GeminiModel
from agent.models.formats.openai_responses import OpenAIResponsesModel
from agent.models.http.endpoint import Endpoint
from agent.transcript.messages import ModelRequest
from sessions.ledger.entries import Reply
from sessions.ledger.hash_chain import to_json
from tools.base.diffs import unified_diff
from tools.base.encoding_detection import detect_encoding
from tools.base.errors import ToolError
from tools.contract.long_output import strip_terminal_codes
from tools.documents.edit_matching import apply_edit
from tools.documents.placeholders import refuse_placeholders


class _Recording(Endpoint):
    def __init__(self, events):
        super().__init__(None, Provider("mock", "http://127.0.0.1/v1"), None)
        self._recorded = events

    async def stream_events(self, *_, **__):
        for event in self._recorded:
            yield [(event if isinstance(event, str) else json.dumps(event)).encode(errors="replace")]


def _stream(wire, events):
    """A reply must be what was shown, and fit for the ledger and for the next request."""
    model = wire(_Recording(events := list(events)), "mock", ModelFacts())

    async def collect(*messages):
        return [item async for item in model.stream(ModelRequest("", (), messages))]

    try:
        *deltas, reply = asyncio.run(collect())
    except ModelError:
        return
    assert "".join(delta.text for delta in deltas) == reply.text
    stored = Reply.model_validate(json.loads(to_json(reply), parse_constant=int))
    calls = tuple(call.model_copy(update={"arguments": "{}"}) for call in stored.calls)
    del events[:]  # the next request is only to be built
    with suppress(ModelError):
        asyncio.run(collect(stored.model_copy(update={"calls": calls})))


def chat_stream(events):
    _stream(ChatCompletionsModel, events)


def messages_stream(events):
    _stream(AnthropicMessagesModel, events)


def responses_stream(events):
    _stream(OpenAIResponsesModel, events)


def gemini_stream(events):
    _stream(GeminiModel, events)


def edit(raw, old, new, replace_all=False):
    with suppress(ToolError):
        refuse_placeholders(old, new)
    with suppress(ToolError):
        edited = apply_edit(raw, old, new, replace_all=replace_all)
        assert edited.count == 1 or (replace_all and not edited.whitespace_differed)
        if not edited.whitespace_differed and "\r" not in raw + old + new:
            assert edited.text == raw.replace(old, new)
        elif edited.count == 1:  # whatever became of the whitespace, the words are as asked
            words, gone, come = ("".join(text.split()) for text in (raw, old, new))
            assert len("".join(edited.text.split())) == len(words) - len(gone) + len(come)
        unified_diff(raw, edited.text, max_lines=80)


def file_bytes(data):
    if encoding := detect_encoding(data):
        text = encoding.decode(data)
        assert encoding.encode(text) == data
        strip_terminal_codes(text)


def file_uri(uri):
    (part,) = prompt_parts([schema.ResourceContentBlock(type="resource_link", uri=uri, name="")])
    assert part.lines is None or 1 <= part.lines[0] <= part.lines[1]
    with suppress(OSError):
        Path(part.path or ".").stat()


class _Role(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    description: str = ""
    tools: list[str] = []


def front_matter(data):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "role.md")).write_bytes(data)
        try:
            YamlDocument.read(path, _Role.model_fields).parse(_Role)
        except ConfigError as error:
            assert str(error).startswith(str(path))  # noqa: PT017 - it need not be raised


def skill(data):
    with suppress(ConfigError):
        json.dumps(vars(skills.parse_document(data)), ensure_ascii=False).encode()
        skills.rewrite_document(data.decode(errors="replace"), "name", "A description.", None)
