"""ACP content blocks to and from the parts of a prompt."""

import base64
import hashlib
import re
import sys
from collections.abc import Sequence
from urllib.parse import unquote, urlsplit

from acp_server.protocol import schema
from acp_server.protocol.json_rpc import Json
from agent.base.errors import BadRequestError
from sessions.ledger.values import Image, Part, Resource, Speech, Text
from tools.base.encoding_detection import decode_text

_LONGEST_URI = 100_000  # no system has a path that long, even with its characters escaped
_LINES = re.compile(r"L?(\d{1,9})(?:C\d+)?(?:[-:,]L?(\d{1,9})(?:C\d+)?)?")


def prompt_parts(blocks: Sequence[object]) -> list[Part]:
    return [_part(block, f"prompt.{index}") for index, block in enumerate(blocks)]


def block_of(part: Part) -> Json:
    match part:
        case Text():
            return text_block(part.text)
        case Image():
            return {"type": "image", "mimeType": part.mime_type, "data": part.data}
        case Speech():
            return text_block(part.words)
        case Resource(text=None):
            return {"type": "resource_link", "uri": part.uri, "name": part.name}
        case Resource():
            return {"type": "resource", "resource": {"uri": part.uri, "text": part.text}}


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def client_prompt(prompt: schema.SystemPrompt | None) -> Json:
    """The session options that a client's system prompt sets."""
    if prompt is None:
        return {}
    if prompt.mode not in ("append", "override"):
        raise BadRequestError(f"systemPrompt.mode: {prompt.mode!r} is neither append nor override.")
    texts = [block.text for block in prompt.content if isinstance(block, schema.TextContentBlock)]
    if not texts or len(texts) < len(prompt.content):
        raise BadRequestError("systemPrompt.content: it must be one or more text blocks.")
    return {"client_prompt": "\n\n".join(texts), "client_prompt_overrides": prompt.mode == "override"}


def locate_uri(uri: str) -> tuple[str | None, tuple[int, int] | None]:
    """The local path and the range of lines that a URI names, where it names them."""
    if len(uri) > _LONGEST_URI or "\0" in uri or "%00" in uri:
        return None, None
    if not uri.lower().startswith("file:"):
        return (uri if re.match(r"/|[A-Za-z]:[\\/]", uri) else None), None
    address, _, fragment = uri.rpartition("#")
    lines = _LINES.fullmatch(fragment) if address else None
    try:
        # Clients do not always escape a # in a name, so only a range of lines counts as a fragment.
        parts = urlsplit(address if lines else uri, allow_fragments=False)
    except ValueError:
        return None, None
    path = unquote(parts.path)
    if parts.netloc.lower() not in ("", "localhost"):
        path = f"//{parts.netloc}{path}" if not parts.netloc.endswith(":") else parts.netloc + path
    elif sys.platform == "win32" and re.match(r"/[A-Za-z]:", path):
        path = path[1:]
    if not lines:
        return path, None
    first, last = sorted(max(int(number), 1) for number in (lines[1], lines[2] or lines[1]))
    return path, (first, last)


def _part(block: object, field: str) -> Part:
    match block:
        case schema.TextContentBlock():
            return Text(text=block.text)
        case schema.ImageContentBlock(type="image"):
            return _image(block.mime_type, block.data, f"{field}.data")
        case schema.ImageContentBlock(type="audio"):
            data = _filled(block.data, f"{field}.data")
            return Speech(mime_type=block.mime_type[:100], digest=hashlib.sha256(data).hexdigest(), data=data)
        case schema.ResourceContentBlock():
            return _resource(block.uri, block.name, None)
        case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as resource):
            return _resource(resource.uri, None, resource.text)
        case schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents() as resource):
            if (resource.mime_type or "").lower().startswith("image/"):
                return _image(resource.mime_type or "", resource.blob, f"{field}.resource.blob")
            data = _base64(resource.blob, f"{field}.resource.blob")
            text = None if data.startswith(b"%PDF") else decode_text(data)
            return _resource(
                resource.uri, None, f"[{len(data):,} bytes of binary data]" if text is None else text
            )
    raise BadRequestError(
        f"{field}.type: this kind of content is not supported. Send text, images, audio or resources."
    )


def _resource(uri: str, name: str | None, text: str | None) -> Resource:
    path, lines = locate_uri(uri)
    return Resource(
        uri=uri,
        name=name or (path or uri).replace("\\", "/").rpartition("/")[2],
        text=text,
        path=path,
        lines=lines,
    )


def _image(mime_type: str, data: str, field: str) -> Image:
    if not re.fullmatch(r"image/[\w.+-]+", mime_type.lower()):
        raise BadRequestError(f"{field}: its mimeType {mime_type!r} is not that of an image.")
    return Image(mime_type=mime_type.lower(), data=base64.b64encode(_filled(data, field)).decode())


def _filled(data: str, field: str) -> bytes:
    if not (decoded := _base64(data, field)):
        raise BadRequestError(f"{field}: it is empty.")
    return decoded


def _base64(data: str, field: str) -> bytes:
    compact = "".join(data.split())
    try:
        return base64.b64decode(compact + "=" * (-len(compact) % 4), validate=True)
    except ValueError as error:
        raise BadRequestError(f"{field}: it is not base64.") from error
