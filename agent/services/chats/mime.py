"""Reads the body of a raw email: from standard input, to JSON on standard output.

Anyone can write an email, and its parsers can be made to spin, so this runs as a process of its own.
"""

import email
import email.policy
import faulthandler
import json
import sys
from email.message import Message
from typing import Any

from tools.base.encoding_detection import decode_text
from tools.web.convert import html_to_markdown

MAX_HEADER_CHARS = 4_000

_MOST_HTML_CHARS = 200_000


def _short_header(name: str, value: str) -> Any:
    """The parser's time grows with the square of a header's length."""
    return email.policy.default.header_factory(name, value[:MAX_HEADER_CHARS])


POLICY = email.policy.default.clone(header_factory=_short_header)


def read_email_body(raw: bytes) -> tuple[str, list[str]]:
    """Its words, and the names of its attachments."""
    message = email.message_from_bytes(raw, policy=POLICY)
    return _words(message), [name for part in message.walk() if (name := part.get_filename())]


def decode_guessing_encoding(data: bytes) -> str:
    return decode_text(data) or data.decode(errors="replace")


def _words(part: Message) -> str:
    kind = part.get_content_type()
    if not part.is_multipart():
        is_text = kind in ("text/plain", "text/html") or kind.startswith("multipart/")  # with no boundary
        return _text_of(part).strip() if is_text and part.get_content_disposition() != "attachment" else ""
    inner = [each for each in part.get_payload() if isinstance(each, Message)]
    if kind == "multipart/alternative":
        inner.sort(key=lambda each: each.get_content_type() != "text/plain")
        return next(filter(None, map(_words, inner)), "")
    texts = list(map(_words, inner))
    if kind == "message/rfc822":
        texts.insert(0, "\n".join(f"{name}: {inner[0].get(name, '')}" for name in ("From", "Subject")))
    return "\n\n".join(filter(None, texts))


def _text_of(part: Message) -> str:
    data = part.get_payload(decode=True)
    assert isinstance(data, bytes)
    try:
        text = data.decode(part.get_content_charset() or "ascii")
    except (LookupError, ValueError):  # many a mail program names the wrong one
        text = decode_guessing_encoding(data)
    if part.get_content_subtype() != "html":
        return text
    words = html_to_markdown(
        text[:_MOST_HTML_CHARS], ""
    )  # longer than the HTML, where that is deeply indented
    return words[:_MOST_HTML_CHARS] + "\n[Cut here.]" * (max(len(text), len(words)) > _MOST_HTML_CHARS)


if __name__ == "__main__":
    faulthandler.dump_traceback_later(2 * float(sys.argv[1]), exit=True)  # in case the server is killed
    print(json.dumps(read_email_body(sys.stdin.buffer.read())))
