"""Reads forwarded email into one shape, from a raw message or from Mailgun's form."""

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
from talaria.frontends.serve.webhooks.signatures import RefusedError
from tools.base.line_endings import with_newlines
from tools.process.launch import run_blocking
from tools.process.python_command import python_command

log = logging.getLogger(__name__)

PARSE_TIMEOUT_S = 10.0

_MOST_FIELDS = 1_000


def from_message(raw: bytes) -> dict[str, Any]:
    """Attachments are only named. What cannot be parsed is kept as text."""
    raw = raw.removeprefix(codecs.BOM_UTF8)
    try:
        headers = BytesHeaderParser(policy=mime.POLICY).parsebytes(raw)
        if any(name in headers for name in ("from", "to", "subject", "content-type")):
            sender, to, subject = (str(headers.get(name, "")) for name in ("from", "to", "subject"))
            return _mail(sender, to, subject, *_parts(raw))
    except Exception:  # the standard parser raises errors of many kinds on malformed headers
        log.warning("An email's headers could not be parsed", exc_info=True)
    return _mail("", "", "", mime.decode_guessing_encoding(raw), ())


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


def _parts(raw: bytes) -> tuple[str, list[str]]:
    command = python_command("-m", mime.__name__, str(PARSE_TIMEOUT_S))
    try:
        ran = run_blocking(command, stdin=raw, timeout_s=PARSE_TIMEOUT_S, new_session=True)
        ran.check_returncode()
    except (OSError, subprocess.SubprocessError) as error:
        log.warning("An email's body could not be parsed: %s", error)
        return mime.decode_guessing_encoding(raw), []
    text, files = json.loads(ran.stdout)
    return text, files


def _mail(sender: str, to: str, subject: str, text: str, files: Iterable[str]) -> dict[str, Any]:
    name, address = next(iter(_addresses(sender)), ("", ""))
    return {
        "from": _whole(address),
        "from_name": _whole(name),
        "to": [_whole(address) for _, address in _addresses(to)],
        "subject": _whole(subject[: mime.MAX_HEADER_CHARS]).strip(),
        "attachments": list(map(_whole, files)),
        "text": with_newlines(text).strip(),
    }


def _addresses(header: str) -> list[tuple[str, str]]:
    """A name with an unquoted comma reads as two addresses, of which the first has no @."""
    try:
        return [each for each in getaddresses([header[: mime.MAX_HEADER_CHARS]]) if "@" in each[1]]
    except RecursionError:  # comments within comments
        return []


def _whole(header: str) -> str:
    """The parser leaves raw UTF-8 in some headers as escaped bytes."""
    return header.encode(errors="surrogateescape").decode(errors="replace")
