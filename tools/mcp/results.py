"""Turns what an MCP server returns into text and pictures. These functions block."""

import base64
import json
import zlib
from collections.abc import Sequence

import mcp_types as types

from tools.base.encoding_detection import decode_text
from tools.base.images import Picture, shrink_to_fit
from tools.base.limits import MIB
from tools.contract.outcome import ToolOutcome

_Block = types.ContentBlock | types.TextResourceContents | types.BlobResourceContents

_MAX_PICTURES = 8
_MAX_IMAGE_PIXELS = 2_048
_MAX_IMAGE_BYTES = 2 * MIB
_PNG_SIGNATURE_BYTES = 8
_PNG_CHUNK_OVERHEAD_BYTES = 12  # A chunk has four bytes each of length and type, its data, and a checksum.


def to_outcome(blocks: Sequence[_Block], structured: object = None, *, ok: bool = True) -> ToolOutcome:
    """Join a result's blocks. Its structured content is added as JSON, unless the blocks say the same."""
    pictures: list[Picture] = []
    texts = [_block_text(block, pictures) for block in blocks]
    if structured is not None and not _is_repeated_in(structured, texts):
        texts.append(json.dumps(structured, ensure_ascii=False))

    text = "\n".join(texts).strip("\n") or "[The server returned nothing.]"
    if not ok:
        text = f"The server reports an error: {text}"
    return ToolOutcome(text, ok=ok, pictures=tuple(pictures))


def prompt_text(messages: Sequence[types.PromptMessage]) -> str:
    """Join a prompt's messages. Each is labelled with its role, unless all are the user's."""
    needs_labels = any(message.role != "user" for message in messages)
    paragraphs = []
    for message in messages:
        text = _block_text(message.content, pictures=None)
        paragraphs.append(f"{message.role}: {text}" if needs_labels else text)
    return "\n\n".join(paragraphs)


def _is_repeated_in(structured: object, texts: list[str]) -> bool:
    """Whether the texts already give the structured content, as they do with most servers."""
    if not texts:
        return False
    forms = [structured]
    if isinstance(structured, dict) and len(structured) == 1:  # Servers wrap a value as {"result": value}.
        forms += structured.values()

    values = [_parse_if_json(text) for text in texts]
    # It may be in any one block, or it may be a list with a block for each item.
    candidates = (*texts, *values, texts, values)
    return any(form in candidates for form in forms)


def _parse_if_json(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _block_text(block: _Block, pictures: list[Picture] | None) -> str:
    """Return the text for a block. An image is appended to `pictures`, or left out if that is None."""
    match block:
        case types.TextContent() | types.TextResourceContents():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return _binary_text(block.data, block.mime_type, pictures)
        case types.BlobResourceContents():
            return _binary_text(block.blob, block.mime_type or "", pictures)
        case types.ResourceLink():
            return f"[A link to the resource {block.uri}: {block.description or block.name}]"
        case types.EmbeddedResource():
            return f"[The resource {block.resource.uri}:]\n{_block_text(block.resource, pictures)}"


def _binary_text(base64_data: str, mime_type: str, pictures: list[Picture] | None) -> str:
    """Return the data as text if it is text, and otherwise a placeholder. Images go to `pictures`."""
    try:
        data = base64.b64decode(base64_data)
        if mime_type.startswith("image/") and "svg" not in mime_type:
            return _add_picture(data, pictures)
    except ValueError as error:
        return f"[Content of type {mime_type} that cannot be read: {error}.]"

    if mime_type.startswith("text/") or mime_type.endswith(("json", "xml", "yaml")):
        text = decode_text(data)
        if text is not None:
            return text
    return f"[{len(data):,} bytes of {mime_type or 'binary data'}, which cannot be shown.]"


def _add_picture(image: bytes, pictures: list[Picture] | None) -> str:
    """Append the image if there is room, and return the text that stands for it. Raises ValueError."""
    if pictures is None or len(pictures) >= _MAX_PICTURES:
        return "[An image, left out.]"
    picture = shrink_to_fit(_drop_damaged_png_chunks(image), _MAX_IMAGE_PIXELS, _MAX_IMAGE_BYTES)
    pictures.append(picture)
    return "[An image of {} by {} pixels.]".format(*picture.size)


def _drop_damaged_png_chunks(image: bytes) -> bytes:
    """Remove optional chunks with a wrong checksum. Browsers skip them, but Pillow refuses the image."""
    if not image.startswith(b"\x89PNG"):
        return image
    kept = [image[:_PNG_SIGNATURE_BYTES]]
    start = _PNG_SIGNATURE_BYTES
    while start < len(image):
        data_bytes = int.from_bytes(image[start : start + 4])
        chunk = image[start : start + data_bytes + _PNG_CHUNK_OVERHEAD_BYTES]
        is_optional = chunk[4:5].islower()  # The type of an optional chunk begins in lower case.
        if not is_optional or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            kept.append(chunk)
        start += len(chunk)
    return b"".join(kept)
