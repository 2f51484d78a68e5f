"""Reads a mail's words and files. Like talaria.serve.mime, it runs as a process of its own."""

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
    """Each file comes with its MIME type. Only images and audio come with their bytes."""
    parser = await run_cancellable(python_command("-m", __name__), stdin=raw)
    if parser.returncode:
        raise ChatError("The mail is malformed, or too intricate to read.")
    text, files = json.loads(parser.stdout)
    return text, [(mime_type, base64.b64decode(data)) for mime_type, data in files]


def _files(raw: bytes) -> list[tuple[str, str]]:
    files = []
    for part in email.message_from_bytes(raw, policy=mime.POLICY).walk():
        kind, data = part.get_content_type(), part.get_payload(decode=True)
        is_words = kind in ("text/plain", "text/html") and part.get_content_disposition() != "attachment"
        if isinstance(data, bytes) and not is_words and not kind.endswith("-signature"):
            files.append(
                (kind, base64.b64encode(data).decode() if kind.startswith(("image/", "audio/")) else "")
            )
    return files


if __name__ == "__main__":
    faulthandler.dump_traceback_later(_TIMEOUT_S, exit=True)
    given = sys.stdin.buffer.read()
    print(json.dumps([mime.read_email_body(given)[0], _files(given)]))
