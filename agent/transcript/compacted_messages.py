"""How large messages are, and what each kind of compaction leaves of them. All of it is pure."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence

from agent.transcript.messages import SIGNED_REASONING_KEY, Message, ToolMessage, UserMessage
from sessions.ledger.entries import Compacted, Reply
from sessions.ledger.values import Image, Text

ARCHIVE_PREFIX = "ledger:"  # read_file takes this and a call's id, an image's hash or `transcript` as a path
ATTACHED_PREFIX = "[Attached: "
LINKED_PREFIX = "The user attached "

_NOTE = "<note>\n"
_FRAME_BYTES = 80  # around a message or a call
_IMAGE_BYTES = 7_000  # of text that costs as many tokens
_WORTH_MASKING_BYTES = 250
_NO_IMAGE = "[An image was here, and is left out.]"


def as_note(text: str) -> Text:
    return Text(text=f"{_NOTE}{text.replace('</note>', '</ note>')}\n</note>")


def text_size(text: str) -> int:
    """Sizes are in bytes of JSON, which go with tokens more closely than characters do."""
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


def cut_middle(text: str, most_bytes: int, rest: str = "") -> str:
    """Both ends of `text`. `rest` says where all of it is."""
    if (size := text_size(text)) <= most_bytes:
        return text
    each = max(len(text) * (most_bytes - len(rest) - 40) // size // 2, 20)
    cut = f"{text[:each]}\n[cut: {len(text) - 2 * each:,} characters{rest}]\n{text[-each:]}"
    return min(text, cut, key=len)


def image_as_text(image: Image, descriptions: Mapping[str, str]) -> Text:
    description = descriptions.get(image_hash(image))
    return (
        as_note(f"An image, as another model describes it:\n{description}")
        if description
        else Text(text=_NO_IMAGE)
    )


def compact_messages(
    messages: Sequence[Message], entry: Compacted, descriptions: Mapping[str, str]
) -> list[Message]:
    """The messages that the model is given in place of `messages`."""
    start = max(len(messages) - entry.kept, 0)
    while 0 < start < len(messages) and isinstance(messages[start], ToolMessage):
        start -= 1
    old, kept = list(messages[:start]), list(messages[start:])
    kept = [_capped(message, entry.most_bytes) for message in kept] if entry.most_bytes else kept
    match entry.method:
        case "masked":
            old = [_masked(message, entry.spared_images) for message in old]
        case "summary":
            old = [UserMessage(entry.parts)] if entry.parts else []
        case "no_reasoning":
            old = list(map(without_reasoning, old))
        case "no_images":
            old = [_blind(message, descriptions) for message in old]
        case "withheld":
            last = max((place for place, m in enumerate(old) if isinstance(m, Reply)), default=-1)
            old[last + 1 :] = map(_withheld, old[last + 1 :])
        case "too_long":
            old[-1:] = [UserMessage((as_note("The user's message was too long to be sent."),))]
    return [
        without_signed_reasoning(with_attachments_cut(message, entry.attachment_bytes))
        for message in (*old, *kept)
    ]


def without_reasoning(message: Message) -> Message:
    if not isinstance(message, Reply) or not (message.extra or any(call.extra for call in message.calls)):
        return message
    calls = tuple(call.model_copy(update={"extra": {}}) for call in message.calls)
    return message.model_copy(update={"extra": {}, "calls": calls})


def without_signed_reasoning(message: Message) -> Message:
    """Claude rejects its own thinking once anything before that has changed."""
    if not isinstance(message, Reply) or SIGNED_REASONING_KEY not in message.extra:
        return message
    return message.model_copy(
        update={"extra": {k: v for k, v in message.extra.items() if k != SIGNED_REASONING_KEY}}
    )


def _masked(message: Message, spared: Sequence[str]) -> Message:
    def masked(part: Text | Image) -> Text | Image:
        if isinstance(part, Text) or (name := image_hash(part)) in spared:
            return part
        return Text(text=f"[An old image, left out. It is in {ARCHIVE_PREFIX}{name} for read_file.]")

    if isinstance(message, UserMessage):
        return UserMessage(tuple(map(masked, message.parts)))
    if isinstance(message, ToolMessage) and len(message.text) > _WORTH_MASKING_BYTES:
        return ToolMessage(
            message.call_id,
            f"[Old output, left out. It is in {ARCHIVE_PREFIX}{message.call_id} for read_file.]",
        )
    return message


def _blind(message: Message, descriptions: Mapping[str, str]) -> Message:
    if not isinstance(message, UserMessage):
        return message
    return UserMessage(
        tuple(image_as_text(p, descriptions) if isinstance(p, Image) else p for p in message.parts)
    )


def _withheld(message: Message) -> Message:
    text = "[Left out, because the provider rejected it.]"
    return (
        ToolMessage(message.call_id, text)
        if isinstance(message, ToolMessage)
        else UserMessage((Text(text=text),))
    )


def _capped(message: Message, most_bytes: int) -> Message:
    if not isinstance(message, ToolMessage):
        return message
    rest = f"; read_file has all in {ARCHIVE_PREFIX}{message.call_id}"
    return ToolMessage(message.call_id, cut_middle(message.text, most_bytes, rest))


def with_attachments_cut(message: Message, most_bytes: int | None) -> Message:
    """What the user typed, and instructions, are never cut."""
    if not isinstance(message, UserMessage) or not most_bytes:
        return message
    rest = f"; read_file has all in {ARCHIVE_PREFIX}transcript"
    return UserMessage(
        tuple(
            Text(text=cut_middle(part.text, most_bytes, rest))
            if isinstance(part, Text) and part.text.startswith((_NOTE + LINKED_PREFIX, ATTACHED_PREFIX))
            else part
            for part in message.parts
        )
    )
