"""Measures messages, and works out what each method of compaction leaves of them."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence

from agent.transcript.messages import SIGNED_REASONING_KEY, Message, ToolMessage, UserMessage
from sessions.ledger.entries import Compacted, Reply
from sessions.ledger.values import Image, Text

# read_file takes a path made of this and a call's id, an image's hash or the word "transcript".
ARCHIVE_PREFIX = "ledger:"
ATTACHED_PREFIX = "[Attached: "
LINKED_PREFIX = "The user attached "

_NOTE = "<note>\n"
_FRAME_BYTES = 80  # What a wire format puts around a message or a call.
_IMAGE_BYTES = 7_000  # This much text costs about as many tokens as an image.
_WORTH_MASKING_BYTES = 250
_CUT_MARK_BYTES = 40
_MIN_KEPT_CHARS = 20
_NO_IMAGE = "[An image was here, and is left out.]"


def as_note(text: str) -> Text:
    """Wrap `text` in the tags by which the model tells Talaria's notes from the user's words."""
    return Text(text=f"{_NOTE}{text.replace('</note>', '</ note>')}\n</note>")


def text_size(text: str) -> int:
    """The size of `text` in bytes of JSON, which follow tokens more closely than characters do."""
    return len(json.dumps(text, ensure_ascii=False).encode(errors="replace"))


def messages_size(messages: Iterable[Message]) -> int:
    size = 0
    for message in messages:
        match message:
            case ToolMessage(_, text):
                size += text_size(text)
            case UserMessage(parts):
                size += sum(
                    text_size(part.text) if isinstance(part, Text) else _IMAGE_BYTES for part in parts
                )
            case Reply():
                size += text_size(message.text) + (text_size(message.thought) if message.extra else 0)
                size += sum(2 * _FRAME_BYTES + text_size(call.arguments) for call in message.calls)
        size += _FRAME_BYTES
    return size


def images_in(messages: Iterable[Message]) -> list[Image]:
    parts = (part for message in messages if isinstance(message, UserMessage) for part in message.parts)
    return [part for part in parts if isinstance(part, Image)]


def image_hash(image: Image) -> str:
    return hashlib.sha256(image.data.encode()).hexdigest()[:32]


def cut_middle(text: str, max_bytes: int, rest: str = "") -> str:
    """Keep both ends of `text`, if it is too large. `rest` tells the model where to find all of it."""
    size = text_size(text)
    if size <= max_bytes:
        return text

    kept_bytes = max_bytes - len(rest) - _CUT_MARK_BYTES
    end_chars = max(len(text) * kept_bytes // size // 2, _MIN_KEPT_CHARS)
    cut = f"{text[:end_chars]}\n[cut: {len(text) - 2 * end_chars:,} characters{rest}]\n{text[-end_chars:]}"
    return min(text, cut, key=len)


def image_as_text(image: Image, descriptions: Mapping[str, str]) -> Text:
    """What a model that cannot see is given in place of `image`."""
    description = descriptions.get(image_hash(image))
    if not description:
        return Text(text=_NO_IMAGE)
    return as_note(f"An image, as another model describes it:\n{description}")


def compact_messages(
    messages: Sequence[Message], entry: Compacted, descriptions: Mapping[str, str]
) -> list[Message]:
    """The messages that the model is given in place of `messages`, after the compaction `entry`."""
    # A tool's result is never parted from the reply that made its call.
    start = max(len(messages) - entry.kept, 0)
    while 0 < start < len(messages) and isinstance(messages[start], ToolMessage):
        start -= 1

    old = _compact_old_messages(list(messages[:start]), entry, descriptions)
    recent = list(messages[start:])
    if entry.most_bytes:
        recent = [_with_result_cut(message, entry.most_bytes) for message in recent]
    return [
        without_signed_reasoning(with_attachments_cut(message, entry.attachment_bytes))
        for message in (*old, *recent)
    ]


def _compact_old_messages(
    old: list[Message], entry: Compacted, descriptions: Mapping[str, str]
) -> list[Message]:
    match entry.method:
        case "masked":
            return [_without_old_output(message, entry.spared_images) for message in old]
        case "summary":
            return [UserMessage(entry.parts)] if entry.parts else []
        case "no_reasoning":
            return list(map(without_reasoning, old))
        case "no_images":
            return [_with_images_as_text(message, descriptions) for message in old]
        case "withheld":
            reply_ends = (index + 1 for index, message in enumerate(old) if isinstance(message, Reply))
            end = max(reply_ends, default=0)
            return [*old[:end], *map(_withheld, old[end:])]
        case "too_long":
            return [*old[:-1], UserMessage((as_note("The user's message was too long to be sent."),))]


def without_reasoning(message: Message) -> Message:
    if not isinstance(message, Reply) or not (message.extra or any(call.extra for call in message.calls)):
        return message
    calls = tuple(call.model_copy(update={"extra": {}}) for call in message.calls)
    return message.model_copy(update={"extra": {}, "calls": calls})


def without_signed_reasoning(message: Message) -> Message:
    """Drop signed reasoning. Claude rejects its own thinking once anything before that has changed."""
    if not isinstance(message, Reply) or SIGNED_REASONING_KEY not in message.extra:
        return message
    return message.model_copy(
        update={"extra": {k: v for k, v in message.extra.items() if k != SIGNED_REASONING_KEY}}
    )


def _without_old_output(message: Message, spared_images: Sequence[str]) -> Message:
    """Replace a long result, or an image, with a line that says how to read it from the ledger."""

    def without_image(part: Text | Image) -> Text | Image:
        if isinstance(part, Text):
            return part
        name = image_hash(part)
        if name in spared_images:
            return part
        return Text(text=f"[An old image, left out. It is in {ARCHIVE_PREFIX}{name} for read_file.]")

    if isinstance(message, UserMessage):
        return UserMessage(tuple(map(without_image, message.parts)))
    if isinstance(message, ToolMessage) and len(message.text) > _WORTH_MASKING_BYTES:
        text = f"[Old output, left out. It is in {ARCHIVE_PREFIX}{message.call_id} for read_file.]"
        return ToolMessage(message.call_id, text)
    return message


def _with_images_as_text(message: Message, descriptions: Mapping[str, str]) -> Message:
    if not isinstance(message, UserMessage):
        return message
    parts = (image_as_text(part, descriptions) if isinstance(part, Image) else part for part in message.parts)
    return UserMessage(tuple(parts))


def _withheld(message: Message) -> Message:
    text = "[Left out, because the provider rejected it.]"
    if isinstance(message, ToolMessage):
        return ToolMessage(message.call_id, text)
    return UserMessage((Text(text=text),))


def _with_result_cut(message: Message, max_bytes: int) -> Message:
    if not isinstance(message, ToolMessage):
        return message
    rest = f"; read_file has all in {ARCHIVE_PREFIX}{message.call_id}"
    return ToolMessage(message.call_id, cut_middle(message.text, max_bytes, rest))


def with_attachments_cut(message: Message, max_bytes: int | None) -> Message:
    """Shorten each attached file to `max_bytes`. What the user typed, and instructions, are never cut."""
    if not isinstance(message, UserMessage) or not max_bytes:
        return message

    def cut_if_attachment(part: Text | Image) -> Text | Image:
        if not isinstance(part, Text) or not part.text.startswith((_NOTE + LINKED_PREFIX, ATTACHED_PREFIX)):
            return part
        return Text(
            text=cut_middle(part.text, max_bytes, f"; read_file has all in {ARCHIVE_PREFIX}transcript")
        )

    return UserMessage(tuple(map(cut_if_attachment, message.parts)))
