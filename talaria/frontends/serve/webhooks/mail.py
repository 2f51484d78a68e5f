"""Converts forwarded email to an inbox payload, from a raw message or from Mailgun's form."""

import codecs
import json
import logging
import subprocess
from collections.abc import Iterable
from email.parser import BytesHeaderParser
from email.utils import getaddresses
from typing import Any
from urllib.parse import parse_qsl

from python_multipart import create_form_parser
from python_multipart.multipart import Field, File

from agent.services.chats import mime
from talaria.frontends.serve.webhooks.signatures import WebhookRefusedError
from tools.base.line_endings import with_newlines
from tools.process.launch import run_blocking
from tools.process.python_command import python_command

log = logging.getLogger(__name__)

PARSE_TIMEOUT_S = 10.0

_MAX_FORM_FIELDS = 1_000


def from_message(raw: bytes) -> dict[str, Any]:
    """Convert a raw mail to a payload. Attachments are only named, and what cannot be parsed stays text."""
    raw = raw.removeprefix(codecs.BOM_UTF8)
    try:
        headers = BytesHeaderParser(policy=mime.POLICY).parsebytes(raw)
        if any(name in headers for name in ("from", "to", "subject", "content-type")):
            sender, to, subject = (str(headers.get(name, "")) for name in ("from", "to", "subject"))
            return _make_payload(sender, to, subject, *_read_text_and_file_names(raw))
    except Exception:  # The standard parser raises errors of many kinds on malformed headers.
        log.warning("An email's headers could not be parsed", exc_info=True)
    return _make_payload("", "", "", mime.decode_guessing_encoding(raw), ())


def from_mailgun(fields: dict[str, bytes], files: list[str]) -> dict[str, Any]:
    """Convert Mailgun's form to a payload. It holds either the raw mail, or its parts as fields."""
    if raw := fields.get("body-mime"):
        return from_message(raw)
    sender, to, subject, text = (
        fields.get(name, b"").decode(errors="replace")
        for name in ("from", "recipient", "subject", "body-plain")
    )
    return _make_payload(sender, to, subject, text, files)


def read_form(content_type: str, body: bytes) -> tuple[dict[str, bytes], list[str]]:
    """Parse a multipart or URL-encoded form, and return its fields and the names of its files."""
    fields: list[tuple[str, bytes]] = []
    files: list[str] = []
    if not content_type.lower().startswith("multipart/"):
        return _parse_urlencoded(body), files

    def on_field(field: Field) -> None:
        name = (field.field_name or b"").decode(errors="replace")
        fields.append((name, field.value or b""))
        _check_field_count(len(fields))

    def on_file(file: File) -> None:
        files.append((file.file_name or b"").decode(errors="replace"))
        _check_field_count(len(files))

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
        raise WebhookRefusedError(400, "The body is not a well-formed form.") from error
    return dict(fields), files


def _parse_urlencoded(body: bytes) -> dict[str, bytes]:
    _check_field_count(body.count(b"&"))
    pairs = parse_qsl(body.decode("latin-1"), encoding="latin-1")  # Latin-1 keeps a raw mail's bytes intact.
    return {name: value.encode("latin-1") for name, value in pairs}


def _check_field_count(fields: int) -> None:
    if fields > _MAX_FORM_FIELDS:
        raise WebhookRefusedError(400, f"The form has over {_MAX_FORM_FIELDS:,} fields.")


def _read_text_and_file_names(raw: bytes) -> tuple[str, list[str]]:
    """Parse a mail's body in a child process with a time limit. If that fails, the raw mail is the text."""
    command = python_command("-m", mime.__name__, str(PARSE_TIMEOUT_S))
    try:
        process = run_blocking(command, stdin=raw, timeout_s=PARSE_TIMEOUT_S, new_session=True)
        process.check_returncode()
    except (OSError, subprocess.SubprocessError) as error:
        log.warning("An email's body could not be parsed: %s", error)
        return mime.decode_guessing_encoding(raw), []
    text, files = json.loads(process.stdout)
    return text, files


def _make_payload(sender: str, to: str, subject: str, text: str, files: Iterable[str]) -> dict[str, Any]:
    """Build the payload that the inbox stores for a mail. `sender` and `to` are whole header values."""
    name, address = next(iter(_parse_addresses(sender)), ("", ""))
    return {
        "from": _decode_raw_utf8(address),
        "from_name": _decode_raw_utf8(name),
        "to": [_decode_raw_utf8(address) for _, address in _parse_addresses(to)],
        "subject": _decode_raw_utf8(subject[: mime.MAX_HEADER_CHARS]).strip(),
        "attachments": list(map(_decode_raw_utf8, files)),
        "text": with_newlines(text).strip(),
    }


def _parse_addresses(header: str) -> list[tuple[str, str]]:
    """Return the (name, address) pairs in a header."""
    try:
        pairs = getaddresses([header[: mime.MAX_HEADER_CHARS]])
    except RecursionError:  # Deeply nested comments cause this.
        return []
    # A name with an unquoted comma reads as two addresses, of which the first has no @.
    return [(name, address) for name, address in pairs if "@" in address]


def _decode_raw_utf8(header: str) -> str:
    """Decode the raw UTF-8 that the parser leaves in some headers as escaped bytes."""
    return header.encode(errors="surrogateescape").decode(errors="replace")
