"""Reads forwarded email into one shape, from a raw message or from Mailgun's form."""

import codecs
import email
import email.policy
import logging
from collections.abc import Iterable
from email.message import MIMEPart
from email.utils import getaddresses, parseaddr
from typing import Any
from urllib.parse import parse_qsl

from python_multipart import create_form_parser
from python_multipart.multipart import Field, File

from talaria.serve.signatures import RefusedError
from tools.files.text import plain_text, with_newlines
from tools.web.convert import from_html

log = logging.getLogger(__name__)

_MOST_HTML_CHARS = 200_000
_MOST_HEADER_CHARS = 4_000
_MOST_FIELDS = 1_000


def from_message(raw: bytes) -> dict[str, Any]:
    """Attachments are only named. A message that cannot be parsed is kept as text."""
    try:
        policy = email.policy.default.clone(header_factory=_short_header)
        message = email.message_from_bytes(raw.removeprefix(codecs.BOM_UTF8), policy=policy)
        if not any(name in message for name in ("from", "to", "subject", "content-type")):
            return _as_text(raw)
        body = message.get_body(("plain", "html"))
        return _mail(
            str(message.get("from", "")),
            str(message.get("to", "")),
            str(message.get("subject", "")),
            "" if body is None else _text_of(body),
            (name for part in message.walk() if (name := part.get_filename())),
        )
    except Exception:  # the standard parser raises errors of many kinds on malformed headers
        log.warning("An email could not be parsed", exc_info=True)
        return _as_text(raw)


def from_mailgun(fields: dict[str, bytes], files: list[str]) -> dict[str, Any]:
    if raw := fields.get("body-mime"):
        return from_message(raw)
    sender, to, subject, text = (
        fields.get(name, b"").decode(errors="replace")
        for name in ("from", "recipient", "subject", "body-plain")
    )
    return _mail(sender, to, subject, text, files)


def read_form(content_type: str, body: bytes) -> tuple[dict[str, bytes], list[str]]:
    """Its fields, and the names of its files."""
    fields: list[tuple[str, bytes]] = []
    files: list[str] = []
    if not content_type.lower().startswith("multipart/"):
        return _plain_form(body), files

    def on_field(field: Field) -> None:
        fields.append(((field.field_name or b"").decode(errors="replace"), field.value or b""))
        _check_count(len(fields))

    def on_file(file: File) -> None:
        files.append((file.file_name or b"").decode(errors="replace"))
        _check_count(len(files))

    try:
        parser = create_form_parser(
            {"Content-Type": content_type.encode("latin-1")},
            on_field,
            on_file,
            {"MAX_MEMORY_FILE_SIZE": len(body)},
        )
        parser.write(body)
        parser.finalize()
    except ValueError as error:
        raise RefusedError(400, "The body is not a well-formed form.") from error
    return dict(fields), files


def _plain_form(body: bytes) -> dict[str, bytes]:
    _check_count(body.count(b"&"))
    pairs = parse_qsl(body.decode("latin-1"), encoding="latin-1")  # so that a raw message keeps its bytes
    return {name: value.encode("latin-1") for name, value in pairs}


def _check_count(fields: int) -> None:
    if fields > _MOST_FIELDS:
        raise RefusedError(400, f"The form has over {_MOST_FIELDS:,} fields.")


def _short_header(name: str, value: str) -> Any:
    """The parser's time grows with the square of a header's length."""
    return email.policy.default.header_factory(name, value[:_MOST_HEADER_CHARS])


def _as_text(raw: bytes) -> dict[str, Any]:
    return _mail("", "", "", _guessed(raw), ())


def _guessed(data: bytes) -> str:
    return plain_text(data) or data.decode(errors="replace")


def _text_of(part: MIMEPart) -> str:
    data = part.get_payload(decode=True)
    assert isinstance(data, bytes)
    try:
        text = data.decode(part.get_content_charset() or "ascii")
    except (LookupError, ValueError):  # many a mail program names the wrong one
        text = _guessed(data)
    if part.get_content_subtype() != "html":
        return text
    return from_html(text[:_MOST_HTML_CHARS], "") + "\n[Cut here.]" * (len(text) > _MOST_HTML_CHARS)


def _mail(sender: str, to: str, subject: str, text: str, files: Iterable[str]) -> dict[str, Any]:
    name, address = parseaddr(sender)
    return {
        "from": _whole(address),
        "from_name": _whole(name),
        "to": [_whole(address) for _, address in getaddresses([to]) if address],
        "subject": _whole(subject).strip(),
        "attachments": list(map(_whole, files)),
        "text": with_newlines(text).strip(),
    }


def _whole(header: str) -> str:
    """The parser leaves raw UTF-8 in some headers as escaped bytes."""
    return header.encode(errors="surrogateescape").decode(errors="replace")
