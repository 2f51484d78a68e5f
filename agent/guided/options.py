"""Works out which calls make sense for a guided model's next step."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from agent.history import History
from agent.models.contract import Message, ToolMessage, UserMessage
from agent.toolbox import Toolbox
from agent.tooling import Tooling
from agent.toolsets import is_among
from sessions.entries import Prompt, Reply, Result
from sessions.values import Mode, Text, ToolCall, ToolSpec
from tools.errors import ToolError
from tools.workspace import Query

BASIC_TOOLS = ("read_file", "search", "edit_file", "write_file", "run_command")
_WRITING_TOOLS = ("edit_file", "write_file")
_READING_TOOLS = ("read_file", "search")

_MAX_LISTED_FILES = 20_000
_MAX_PATHS = 200  # a server's grammar gets slow with many more alternatives
_MAX_PASSAGES = 400
_PATH_WORD = re.compile(r"[\w.~/\\:@+-]+")


@dataclass(frozen=True)
class Options:
    tools: Sequence[ToolSpec]
    readable: Sequence[str] = ()
    # For each file that the model has read, the passages that an edit may replace. Empty stands for any.
    editable: dict[str, Sequence[str]] = field(default_factory=dict)
    spent: Sequence[ToolCall] = ()  # calls whose outcome cannot have changed since they were made


def offered_tools(listed: Sequence[ToolSpec], tooling: Tooling, mode: Mode) -> list[ToolSpec]:
    """The basic tools, and those that the user or a role asked for by name."""
    by_name = {tool.name: tool for tool in listed if tooling.allows(tool.name)}
    basic = [name for name in BASIC_TOOLS if mode != "plan" or name not in _WRITING_TOOLS]
    asked_for = [
        name
        for name in by_name
        if name not in BASIC_TOOLS and (tooling.switch(name) or is_among(name, tooling.of_role or ()))
    ]
    return [by_name[name] for name in (*basic, *asked_for) if name in by_name]


async def survey(
    tools: Sequence[ToolSpec], messages: Sequence[Message], history: History, toolbox: Toolbox
) -> Options:
    editable, known = await _files_read(toolbox)
    readable = [name for name in await _paths(messages, toolbox) if name not in known]
    return Options(tools, readable, editable, _spent_calls(history))


def is_same_call(one: ToolCall, other: ToolCall) -> bool:
    with suppress(ValueError, RecursionError):
        return one.name == other.name and json.loads(one.arguments) == json.loads(other.arguments)
    return False


def _spent_calls(history: History) -> list[ToolCall]:
    calls: dict[str, ToolCall] = {}
    spent: list[ToolCall] = []
    for stored in history.open_turn():
        match stored.entry:
            case Prompt():
                spent = []
            case Reply(calls=made):
                calls = {call.id: call for call in made}
            case Result(call_id=call_id, status=status) if call_id in calls:
                call = calls[call_id]
                if status == "done" and call.name not in _READING_TOOLS:
                    spent = []
                spent.append(call)
    return spent


async def _files_read(toolbox: Toolbox) -> tuple[dict[str, Sequence[str]], set[str]]:
    documents = toolbox.documents
    editable: dict[str, Sequence[str]] = {}
    known: set[str] = set()
    room = _MAX_PASSAGES
    for path in reversed(documents.versions_seen()):
        try:
            document = await documents.open(path)
        except (ToolError, OSError):
            continue
        if not document.text or documents.changed_since_seen(document):
            continue
        name = toolbox.workspace.folders.name(path)
        is_whole = documents.first_unread_line(document) is None
        passages = _passages(document.text) if is_whole else []
        editable[name] = passages if len(passages) <= room else []
        room -= len(editable[name])
        if is_whole:
            known.add(name)
    return editable, known


def _passages(text: str) -> list[str]:
    lines = Counter(line.strip() for line in text.splitlines())
    return [line for line in lines if line and text.count(line) == 1]


async def _paths(messages: Sequence[Message], toolbox: Toolbox) -> list[str]:
    workspace = toolbox.workspace
    files: list[Path] = []
    for root in workspace.folders.roots:
        with suppress(ToolError, OSError):
            found = await workspace.search(Query(root, None, None, _MAX_LISTED_FILES))
            files += [hit.path for hit in found.hits]
    words = {word.rstrip(".:") for word in _PATH_WORD.findall(_text_of(messages))}
    mentioned = {Path(word).name.partition(":")[0] for word in words}
    files.sort(key=lambda path: (path.name not in mentioned, len(path.parts), path))
    return [workspace.folders.name(path) for path in files[:_MAX_PATHS]]


def _text_of(messages: Sequence[Message]) -> str:
    texts = []
    for message in messages:
        if isinstance(message, UserMessage):
            texts += [part.text for part in message.parts if isinstance(part, Text)]
        elif isinstance(message, ToolMessage):
            texts.append(message.text)
    return "\n".join(texts)
