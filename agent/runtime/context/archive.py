"""Lets read_file bring back what a compaction left out, straight from the ledger."""

import base64
from collections.abc import Iterator
from dataclasses import replace

from agent.transcript.compacted_messages import ARCHIVE_PREFIX, image_hash
from agent.transcript.history import History
from agent.transcript.prompt_parts import parts_for_model
from sessions.ledger import entries, values
from tools.base.errors import ToolError
from tools.base.images import Picture
from tools.builtin.read_file import ReadFile, numbered_lines
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import Tool, ToolAction, ToolCard, ToolContext

_LINE_CHARS = 1_900  # read_file cuts longer lines, and here no command could show their rest


def with_archive(read_file: Tool[ReadFile], history: History) -> Tool[ReadFile]:
    async def prepare(call: ReadFile, context: ToolContext) -> ToolAction:
        if not call.path.startswith(ARCHIVE_PREFIX):
            return await read_file.prepare(call, context)
        name, past = call.path.removeprefix(ARCHIVE_PREFIX), history.conversation.entries
        image = next((image for image in _images(past) if image_hash(image) == name), None)
        text = "" if image else _find(name, past)
        lines = (
            line[at : at + _LINE_CHARS]
            for line in text.split("\n")
            for at in range(0, len(line) or 1, _LINE_CHARS)
        )
        wrapped = "\n".join(lines)

        async def run() -> ToolOutcome:
            if image:
                picture = Picture(image.mime_type, base64.b64decode(image.data))
                return ToolOutcome("It is an image from earlier.", "", pictures=(picture,))
            return ToolOutcome(
                await numbered_lines(wrapped, max(call.offset, 1), call.limit, context.limits), ""
            )

        return ToolAction(ToolCard("Read an earlier part of this session", "read"), (), run)

    return replace(read_file, prepare=prepare)


def _find(name: str, past: list[entries.Entry]) -> str:
    if name == "transcript":
        return "\n".join(_transcript(past))
    for entry in reversed(past):
        if isinstance(entry, entries.Result) and entry.call_id == name:
            return entry.text
    raise ToolError(f"There is no such call in this conversation. {ARCHIVE_PREFIX}transcript lists them.")


def _images(past: list[entries.Entry]) -> Iterator[values.Image]:
    for entry in past:
        if isinstance(entry, entries.Prompt):
            yield from (part for part in entry.parts if isinstance(part, values.Image))
        elif isinstance(entry, entries.Result):
            yield from entry.images


def _transcript(past: list[entries.Entry]) -> Iterator[str]:
    for entry in past:
        match entry:
            case entries.Prompt(local=False):
                parts = parts_for_model(entry)
                yield from (
                    f"User: {p.text if isinstance(p, values.Text) else ARCHIVE_PREFIX + image_hash(p)}"
                    for p in parts
                )
            case entries.Note():
                yield f"Note: {entry.text}"
            case entries.Reply():
                yield from [f"Agent: {entry.text}"] * bool(entry.text.strip())
                for call in entry.calls:
                    yield f"Call: {call.name} {call.arguments[:300]} -> {ARCHIVE_PREFIX}{call.id}"
