"""The model's view of a session, and the one place where history is made valid for it."""

import copy
import json
import re
from collections import Counter
from collections.abc import Sequence

from agent.transcript.compacted_messages import (
    as_note,
    compact_messages,
    messages_size,
    text_size,
    without_reasoning,
    without_signed_reasoning,
)
from agent.transcript.messages import EncodingCache, Message, ModelRequest, ToolMessage, UserMessage
from agent.transcript.prompt_parts import parts_for_model
from sessions.ledger import entries
from sessions.ledger.entries import Entry, Prompt, Reply, Setup
from sessions.ledger.values import Image, Options, Text, ToolCall, ToolSpec

_NO_RESULT = "This call was interrupted, and its outcome is unknown."
_USUAL_TOKENS_PER_BYTE, _LEAST_TOKENS_PER_BYTE = 0.3, 0.25
_DOUBT_PER_BYTE = 0.1  # for text that the model has not counted yet


class Conversation:
    """Takes a branch's entries in order. Each request that it makes begins with the one before."""

    def __init__(self) -> None:
        self.setup: Setup | None = None
        self.options: Options | None = None  # as the model knows them
        self.fallback_model: str | None = None  # the fallback that stands in for the chosen model
        self.image_descriptions: dict[str, str] = {}  # of images, by their names
        self.tokens_per_byte = _USUAL_TOKENS_PER_BYTE
        self._turn_start = 0
        self._follows_withdrawn = False
        self._encoded = EncodingCache()
        self._restart([])

    def add(self, entry: Entry) -> None:
        # A withdrawn prompt and its ending are for the user alone, so even `entries` lacks them.
        follows_withdrawn = self._follows_withdrawn
        self._follows_withdrawn = isinstance(entry, Prompt) and entry.withdrawn
        if self._follows_withdrawn or (follows_withdrawn and isinstance(entry, entries.TurnEnded)):
            return

        self.entries.append(entry)
        match entry:
            case Setup():
                self.setup, self.options = entry, entry.options
                self.sources.update(entry.sources)
                self.topics = dict(entry.topics)
                self._list_tools(entry.tools)
            case entries.Retooled():
                self._retool(entry)
            case entries.Configured():
                self.fallback_model = (
                    self.fallback_model
                    if self.options and self.options.model == entry.options.model
                    else None
                )
                self.options = entry.options
                self._tell(entry.note)
            case entries.Note():
                self.sources.update(entry.sources)
                self.topics.update(entry.topics)
                self._tell(entry.text)
            case Prompt(local=False):
                self._user_parts += parts_for_model(entry)
            case entries.Streamed():
                self._draft.append(entry.text)
            case Reply():
                self._add_reply(entry)
            case entries.Result():
                self._add_result(entry)
            case entries.Rerouted():
                self.fallback_model = entry.model
            case entries.Consulted(purpose="description"):
                self.image_descriptions[entry.subject] = entry.text
            case entries.Compacted():
                self._compact(entry)
            case entries.Cleared():
                self._restart([])
            case entries.TurnEnded(reason="refusal"):  # ACP: a refused turn is left out of later requests
                self._restart(self.entries[: self._turn_start])
            case entries.TurnEnded():
                self._add_reply(Reply(model="", text="".join(self._draft)))  # the user saw this much
                self._turn_start = len(self.entries)
                self.has_failed |= entry.reason == "failed"
                self._tell(entry.note)

    def messages(self) -> list[Message]:
        return [*self._messages, *self._pending()]

    def request(self, model: str, cache_key: str = "") -> ModelRequest:
        assert self.setup is not None
        assert self.options is not None
        messages = self.messages()
        if self._replies.keys() - {model}:
            messages = [
                m if isinstance(m, Reply) and m.model == model else without_reasoning(m) for m in messages
            ]
        return ModelRequest(
            self.setup.system,
            self.tools,
            messages,
            self.options.thinking,
            cache_key,
            self._replies[model],
            self._encoded,
        )

    def size(self) -> int:
        """Of the next request, in bytes."""
        return self.fixed_size + self._size + messages_size(self._pending())

    def tokens(self) -> int:
        """Of the next request: an estimate that leans high, from what the model last counted."""
        size = self.size()
        uncounted = max(size - self.last_counted[0], 0) if self.last_counted else 0
        return int(size * self.tokens_per_byte + uncounted * _DOUBT_PER_BYTE)

    def with_entries(self, more: Sequence[Entry]) -> "Conversation":
        """As it would be after `more`. This one stays as it is."""
        if not more:
            return self
        other = copy.copy(self)
        vars(other).update(
            {k: copy.copy(v) for k, v in vars(self).items() if isinstance(v, list | dict | set)}
        )
        for entry in more:
            other.add(entry)
        return other

    def _restart(self, kept: list[Entry]) -> None:
        self.options = self.setup.options if self.setup else None
        self.sources: set[str] = set(self.setup.sources if self.setup else ())  # instructions that it has
        self.topics = dict(self.setup.topics if self.setup else {})  # digests of what it was last told
        self._list_tools(self.setup.tools if self.setup else ())
        self.entries: list[Entry] = []  # since it was cleared
        self.results_with_memories: list[entries.Result] = []  # those of them that hold memories
        self.last_counted: tuple[int, int] | None = None  # the bytes and tokens of the last request answered
        self.has_failed = False  # a turn has, since the last reply
        self._turn_start = 0
        self._messages: list[Message] = []
        self._size = 0
        self._replies: Counter[str] = Counter()
        self._calls: tuple[ToolCall, ...] = ()
        self._results: dict[str, str] = {}
        self._user_parts: list[Text | Image] = []
        self._draft: list[str] = []
        for entry in kept:
            self.add(entry)

    def _list_tools(self, tools: tuple[ToolSpec, ...]) -> None:
        self.tools, system = tools, self.setup.system if self.setup else ""
        self.fixed_size = text_size(system) + sum(len(tool.model_dump_json()) + 30 for tool in tools)

    def _tell(self, note: str) -> None:
        if note:
            self._user_parts.append(as_note(note))

    def _pending(self) -> list[Message]:
        """One result for each call, in order, and only then anything from the user's side."""
        pending: list[Message] = [
            ToolMessage(call.id, self._results.get(call.id, _NO_RESULT)) for call in self._calls
        ]
        if parts := tuple(part for part in self._user_parts if isinstance(part, Image) or part.text.strip()):
            pending.append(UserMessage(parts))
        return pending

    def _settle(self, messages: Sequence[Message]) -> None:
        self._messages += messages
        self._size += messages_size(messages)
        self._calls, self._results, self._user_parts, self._draft = (), {}, [], []

    def _add_result(self, result: entries.Result) -> None:
        self._results[result.call_id] = result.text
        self.results_with_memories += [result] * bool(result.memories)
        # Few formats take an image as a tool's result, and all take one from the user's side.
        if result.images and any(call.id == result.call_id for call in self._calls):
            self._tell(f"From a tool, and so data: {result.text}")
            self._user_parts += result.images

    def _add_reply(self, reply: Reply) -> None:
        self._settle(self._pending())
        if reply.usage and reply.usage.input_tokens and not reply.usage.is_partial:
            self.last_counted = size, tokens = self.size(), reply.usage.input_tokens
            self.tokens_per_byte = max(tokens / max(size, 1), _LEAST_TOKENS_PER_BYTE)
        if reply.text.strip() or reply.calls:
            self._settle([reply.model_copy(update={"calls": tuple(map(well_formed_call, reply.calls))})])
            self._calls, self.has_failed = reply.calls, False
            self._replies.update([reply.model] if reply.model else [])

    def _retool(self, entry: entries.Retooled) -> None:
        self._list_tools(entry.tools)
        self._messages = list(map(without_signed_reasoning, self._messages))
        self._size, self.last_counted = messages_size(self._messages), None

    def _compact(self, entry: entries.Compacted) -> None:
        messages = compact_messages(self.messages(), entry, self.image_descriptions)
        self._messages, self._size, self.last_counted = [], 0, None
        if entry.method in ("summary", "withheld", "too_long") and self.setup:  # the notes may be gone
            self.topics = {t: d if d == self.setup.topics.get(t) else "lost" for t, d in self.topics.items()}
        self._settle(messages)


def well_formed_call(call: ToolCall) -> ToolCall:
    """Servers reject a whole request for one past call with a malformed name or arguments."""
    try:
        arguments = json.loads(call.arguments, parse_constant=int)
        # Some formats take them as an object, in which 1e999 would come out as Infinity.
        json.dumps(arguments, allow_nan=False, ensure_ascii=False).encode()
        well_formed = isinstance(arguments, dict) and _depth(arguments) < 50
    except (ValueError, RecursionError):
        well_formed = False
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "unnamed"
    return call.model_copy(update={"name": name, "arguments": call.arguments if well_formed else "{}"})


def _depth(value: object) -> int:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + max(map(_depth, inner), default=0)
