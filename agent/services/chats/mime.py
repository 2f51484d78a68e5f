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

_MAX_HTML_CHARS = 200_000


def _make_truncated_header(name: str, value: str) -> Any:
    """Parse only the start of a header, because the parser's time grows with the square of its length."""
    return email.policy.default.header_factory(name, value[:MAX_HEADER_CHARS])


POLICY = email.policy.default.clone(header_factory=_make_truncated_header)


def read_email_body(raw: bytes) -> tuple[str, list[str]]:
    """Return the email's text, and the file names of its attachments."""
    message = email.message_from_bytes(raw, policy=POLICY)
    text = _extract_text(message)
    file_names = (part.get_filename() for part in message.walk())
    return text, [name for name in file_names if name]


def decode_guessing_encoding(data: bytes) -> str:
    return decode_text(data) or data.decode(errors="replace")


def _extract_text(part: Message) -> str:
    """The readable text of a MIME part and of those inside it. Of alternatives, plain text is preferred."""
    content_type = part.get_content_type()
    if not part.is_multipart():
        # A "multipart" that has no boundary is read as text.
        is_text = content_type in ("text/plain", "text/html") or content_type.startswith("multipart/")
        if not is_text or part.get_content_disposition() == "attachment":
            return ""
        return _decode_text_part(part).strip()

    children = [child for child in part.get_payload() if isinstance(child, Message)]
    if content_type == "multipart/alternative":
        children.sort(key=lambda child: child.get_content_type() != "text/plain")
        return next(filter(None, map(_extract_text, children)), "")

    texts = [_extract_text(child) for child in children]
    if content_type == "message/rfc822":  # It is a forwarded email.
        headers = [f"{name}: {children[0].get(name, '')}" for name in ("From", "Subject")]
        texts.insert(0, "\n".join(headers))
    return "\n\n".join(filter(None, texts))


def _decode_text_part(part: Message) -> str:
    """Decode a part that holds text, and convert it to Markdown if it is HTML."""
    data = part.get_payload(decode=True)
    assert isinstance(data, bytes)
    try:
        text = data.decode(part.get_content_charset() or "ascii")
    except (LookupError, ValueError):  # Many mail programs name the wrong charset.
        text = decode_guessing_encoding(data)
    if part.get_content_subtype() != "html":
        return text

    # The Markdown can be longer than the HTML, where that is deeply nested.
    markdown = html_to_markdown(text[:_MAX_HTML_CHARS], "")
    if max(len(text), len(markdown)) > _MAX_HTML_CHARS:
        return markdown[:_MAX_HTML_CHARS] + "\n[Cut here.]"
    return markdown


if __name__ == "__main__":
    # The parent ends this process after its timeout. This later one is in case the parent has been killed.
    parent_timeout_s = float(sys.argv[1])
    faulthandler.dump_traceback_later(2 * parent_timeout_s, exit=True)
    print(json.dumps(read_email_body(sys.stdin.buffer.read())))
