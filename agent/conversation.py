"""The model's view of a session, and the one place where history is made valid for it."""

import json
import re

from agent.markdown import fenced
from agent.models.contract import Message, Request, ToolMessage, UserMessage
from sessions import entries
from sessions.entries import Entry, Image, Options, Part, Reply, Resource, Setup, Text, ToolCall, Usage

_NO_RESULT = "This call was interrupted, and its outcome is unknown."


class Conversation:
    """Takes a branch's entries in order. Each request that it makes begins with the one before."""

    def __init__(self) -> None:
        self.setup: Setup | None = None
        self.options: Options | None = None  # as the model knows them
        self._turn_start = 0
        self._restart([])

    def add(self, entry: Entry) -> None:
        self._entries.append(entry)
        match entry:
            case Setup():
                self.setup, self.options = entry, entry.options
                self.sources.update(entry.sources)
            case entries.Configured():
                self.options = entry.options
                self._tell(entry.note)
            case entries.Note():
                self.sources.update(entry.sources)
                self._tell(entry.text)
            case entries.Prompt(local=False):
                self._user_parts += [Text(text=entry.expansion)] if entry.expansion else []
                self._user_parts += map(_for_model, entry.parts[bool(entry.expansion) :])
            case entries.Streamed():
                self._draft.append(entry.text)
            case Reply():
                self._add_reply(entry)
            case entries.Result():
                self._results[entry.call_id] = entry.text
            case entries.Cleared():
                self._restart([])
            case entries.TurnEnded(reason="refusal"):  # ACP: a refused turn is left out of later requests
                self._restart(self._entries[: self._turn_start])
            case entries.TurnEnded():
                self._add_reply(Reply(model="", text="".join(self._draft)))  # the user saw this much
                self._turn_start = len(self._entries)
                self._tell(entry.note)

    def request(self, model: str) -> Request:
        assert self.setup is not None
        messages = [*self._messages, *self._pending()]
        if self._authors - {model}:
            messages = [_without_foreign_fields(message, model) for message in messages]
        return Request(self.setup.system, self.setup.tools, messages)

    def _restart(self, kept: list[Entry]) -> None:
        self.options = self.setup.options if self.setup else None
        self.sources: set[str] = set(self.setup.sources if self.setup else ())  # instructions that it has
        self.usage: Usage | None = None  # of the latest reply
        self._entries: list[Entry] = []
        self._turn_start = 0
        self._messages: list[Message] = []
        self._authors: set[str] = set()
        self._calls: tuple[ToolCall, ...] = ()
        self._results: dict[str, str] = {}
        self._user_parts: list[Text | Image] = []
        self._draft: list[str] = []
        for entry in kept:
            self.add(entry)

    def _tell(self, note: str) -> None:
        if note:
            self._user_parts.append(Text(text=f"<note>\n{note.replace('</note>', '</ note>')}\n</note>"))

    def _pending(self) -> list[Message]:
        """One result for each call, in order, and only then anything from the user's side."""
        pending: list[Message] = [
            ToolMessage(call.id, self._results.get(call.id, _NO_RESULT)) for call in self._calls
        ]
        if parts := tuple(part for part in self._user_parts if isinstance(part, Image) or part.text.strip()):
            pending.append(UserMessage(parts))
        return pending

    def _add_reply(self, reply: Reply) -> None:
        self._messages += self._pending()
        self._calls, self._results, self._user_parts, self._draft = reply.calls, {}, [], []
        self.usage = reply.usage or self.usage
        if reply.text.strip() or reply.calls:
            self._messages.append(reply.model_copy(update={"calls": tuple(map(_legal, reply.calls))}))
            if reply.extra or any(call.extra for call in reply.calls):
                self._authors.add(reply.model)


def _legal(call: ToolCall) -> ToolCall:
    """Servers reject a whole request for one past call with a malformed name or arguments."""
    try:
        well_formed = isinstance(json.loads(call.arguments, parse_constant=int), dict)
    except (ValueError, RecursionError):
        well_formed = False
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "unnamed"
    return call.model_copy(update={"name": name, "arguments": call.arguments if well_formed else "{}"})


def _without_foreign_fields(message: Message, model: str) -> Message:
    if not isinstance(message, Reply) or message.model == model:
        return message
    calls = tuple(call.model_copy(update={"extra": {}}) for call in message.calls)
    return message.model_copy(update={"extra": {}, "calls": calls})


def _for_model(part: Part) -> Text | Image:
    if not isinstance(part, Resource):
        return part
    if part.text is None:
        return Text(text=f"[Attached: {describe_resource(part)}]")
    return Text(text=f"[Attached: {describe_resource(part)}]\n{fenced(part.text)}")


def describe_resource(resource: Resource) -> str:
    place = resource.path or resource.uri
    return f"{place}, lines {resource.lines[0]}-{resource.lines[1]}" if resource.lines else place
