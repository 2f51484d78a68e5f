"""Reads a mail's text and files in a child process, so that a mail that is slow to parse can be timed out."""

import base64
import email
import faulthandler
import json
import sys

from agent.runtime.plugin_interfaces.chat_adapter import ChatError
from agent.services.chats import mime
from tools.process.launch import run_cancellable
from tools.process.python_command import python_command

_TIMEOUT_S = 30


async def read_body(raw: bytes) -> tuple[str, list[tuple[str, bytes]]]:
    """Return a mail's text, and each file's MIME type and bytes. Only images and audio have bytes."""
    parser = await run_cancellable(python_command("-m", __name__), stdin=raw)
    if parser.returncode:
        raise ChatError("The mail is malformed, or too intricate to read.")
    text, files = json.loads(parser.stdout)
    return text, [(mime_type, base64.b64decode(data)) for mime_type, data in files]


def _encode_files(raw: bytes) -> list[tuple[str, str]]:
    """List a mail's files as their MIME type and, for images and audio, their content in Base64."""
    files = []
    for part in email.message_from_bytes(raw, policy=mime.POLICY).walk():
        mime_type = part.get_content_type()
        data = part.get_payload(decode=True)
        is_body = mime_type in ("text/plain", "text/html") and part.get_content_disposition() != "attachment"
        if not isinstance(data, bytes) or is_body or mime_type.endswith("-signature"):
            continue

        is_media = mime_type.startswith(("image/", "audio/"))
        files.append((mime_type, base64.b64encode(data).decode() if is_media else ""))
    return files


if __name__ == "__main__":
    faulthandler.dump_traceback_later(_TIMEOUT_S, exit=True)
    raw_mail = sys.stdin.buffer.read()
    print(json.dumps([mime.read_email_body(raw_mail)[0], _encode_files(raw_mail)]))
