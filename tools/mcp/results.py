"""Turns what a server returns into text and pictures. This blocks."""

import base64
import json
import zlib
from collections.abc import Sequence

import mcp_types as types

from tools.base.encoding_detection import decode_text
from tools.base.images import Picture, shrink_to_fit
from tools.base.limits import MIB
from tools.contract.outcome import ToolOutcome

Content = types.ContentBlock | types.TextResourceContents | types.BlobResourceContents

_MOST_PICTURES = 8
_IMAGE_PIXELS, _IMAGE_BYTES = 2_048, 2 * MIB


def outcome_of(blocks: Sequence[Content], structured: object = None, *, ok: bool = True) -> ToolOutcome:
    pictures: list[Picture] = []
    texts = [_text_of(block, pictures) for block in blocks]
    if structured is not None and not _is_told(structured, texts):
        texts.append(json.dumps(structured, ensure_ascii=False))
    text = "\n".join(texts).strip("\n") or "[The server returned nothing.]"
    return ToolOutcome(
        text if ok else f"The server reports an error: {text}", ok=ok, pictures=tuple(pictures)
    )


def prompt_text(messages: Sequence[types.PromptMessage]) -> str:
    has_roles = any(message.role != "user" for message in messages)
    return "\n\n".join(f"{each.role}: " * has_roles + _text_of(each.content, None) for each in messages)


def _is_told(structured: object, texts: list[str]) -> bool:
    """Servers mostly give the same thing both ways."""
    forms = [
        structured,
        *(structured.values() if isinstance(structured, dict) and len(structured) == 1 else ()),
    ]
    values = [_parsed(text) for text in texts]
    return any(form in (*texts, *values, texts, values) for form in forms) and bool(texts)


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _text_of(block: Content, pictures: list[Picture] | None) -> str:
    match block:
        case types.TextContent() | types.TextResourceContents():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return _binary(block.data, block.mime_type, pictures)
        case types.BlobResourceContents():
            return _binary(block.blob, block.mime_type or "", pictures)
        case types.ResourceLink():
            return f"[A link to the resource {block.uri}: {block.description or block.name}]"
        case types.EmbeddedResource():
            return f"[The resource {block.resource.uri}:]\n{_text_of(block.resource, pictures)}"


def _binary(encoded: str, mime_type: str, pictures: list[Picture] | None) -> str:
    try:
        data = base64.b64decode(encoded)
        if mime_type.startswith("image/") and "svg" not in mime_type:
            if pictures is None or len(pictures) >= _MOST_PICTURES:
                return "[An image, left out.]"
            pictures.append(shrink_to_fit(_mended(data), _IMAGE_PIXELS, _IMAGE_BYTES))
            return "[An image of {} by {} pixels.]".format(*pictures[-1].size)
    except ValueError as error:
        return f"[Content of type {mime_type} that cannot be read: {error}.]"
    is_text = mime_type.startswith("text/") or mime_type.endswith(("json", "xml", "yaml"))
    if is_text and (text := decode_text(data)) is not None:
        return text
    return f"[{len(data):,} bytes of {mime_type or 'binary data'}, which cannot be shown.]"


def _mended(image: bytes) -> bytes:
    """Browsers skip an optional PNG chunk whose checksum is wrong, and Pillow refuses the image for it."""
    if not image.startswith(b"\x89PNG"):
        return image
    kept, start = [image[:8]], 8
    while start < len(image):
        chunk = image[start : start + int.from_bytes(image[start : start + 4]) + 12]
        if not chunk[4:5].islower() or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            kept.append(chunk)
        start += len(chunk)
    return b"".join(kept)
