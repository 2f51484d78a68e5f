"""Parses the headers of incoming mail, and composes the replies."""

import hashlib
import re
from dataclasses import dataclass
from email.message import EmailMessage, Message
from email.parser import BytesHeaderParser
from email.policy import SMTP
from email.utils import formatdate

from pydantic import BaseModel

from agent.runtime.plugin_interfaces.chat_adapter import Outgoing
from agent.services.chats import mime
from talaria.frontends.gateway.adapters.common.text import replace_surrogates
from talaria.frontends.gateway.adapters.email_trust import raw_headers

ADDRESS_PATTERN = r"[a-z0-9_][a-z0-9_.+'=&#-]{0,63}@[a-z0-9][a-z0-9.-]{0,252}"

# Printable ASCII other than angle brackets, inside angle brackets.
_MESSAGE_ID = re.compile(r"<[!-;=?-~]{1,900}>")
# The start of an id that `compose_reply` made. Group 1 is the tag of the conversation.
_TALARIA_MESSAGE_ID = re.compile(r"<talaria\.([0-9a-f]{12})\.")
_TAG_CHARS = 12
# If one of these is repeated, a signature covers the lowest while a reader takes the topmost.
_SINGLE_HEADERS = ("from", "to", "subject")
_MAX_SUBJECT_CHARS = 300
_OUTGOING_POLICY = SMTP.clone(cte_type="7bit", refold_source="none")


class MailThread(BaseModel):
    """What an answer needs in order to be shown under the mail that it answers."""

    subject: str = ""
    references: list[str] = []  # The ids of the thread's first mail and its latest.


@dataclass(frozen=True)
class MailHeaders:
    message: Message  # It holds only the headers.
    id: str
    sender: str
    name: str
    to: list[str]
    conversation: str
    thread: MailThread
    is_reply: bool


def parse_headers(raw: bytes) -> MailHeaders | None:
    """Parse a mail's headers. Return None unless they name exactly one sender, with a plain address."""
    try:
        message = BytesHeaderParser(policy=mime.POLICY).parsebytes(raw)
        raw_from = raw_headers(message, "from")[0]
        has_repeated_header = any(len(raw_headers(message, name)) > 1 for name in _SINGLE_HEADERS)
        if has_repeated_header or len(raw_from) > mime.MAX_HEADER_CHARS:
            return None
        (author,) = message["from"].addresses
        recipients = message["to"].addresses if "to" in message else ()
        subject = _to_one_line(str(message.get("subject", "")))[:_MAX_SUBJECT_CHARS]
        name = _to_one_line(author.display_name)
    except Exception:  # noqa: BLE001 - the standard parser raises errors of many kinds on malformed headers
        return None

    sender = author.addr_spec.lower()
    if not re.fullmatch(ADDRESS_PATTERN, sender) or not _ends_with_address(raw_from, sender):
        return None

    declared_ids = _message_ids(message, "message-id")[:1]
    earlier_ids = _message_ids(message, "references") + _message_ids(message, "in-reply-to")
    mail_id = declared_ids[0] if declared_ids else _digest(raw)
    references = list(dict.fromkeys(earlier_ids[:1] + declared_ids))
    return MailHeaders(
        message=message,
        id=mail_id,
        sender=sender,
        name=name,
        to=[recipient.addr_spec.lower() for recipient in recipients],
        conversation=f"{sender}/{_conversation_tag(mail_id, earlier_ids)}",
        thread=MailThread(subject=subject, references=references),
        is_reply=bool(earlier_ids) or subject.lower().startswith("re:"),
    )


def compose_reply(message: Outgoing, sender: str, thread: MailThread) -> bytes:
    """Build a plain-text mail. Its id names the conversation, so that any reply to it finds the way back."""
    recipient, _, tag = message.conversation.rpartition("/")
    # "=?" begins an encoded word, so without a space between them the subject would be decoded once more.
    subject = thread.subject.replace("=?", "= ?") or "Talaria"
    domain = sender.rpartition("@")[2]

    mail = EmailMessage(_OUTGOING_POLICY)
    mail["From"] = f"Talaria <{sender}>"
    mail["To"] = recipient
    mail["Date"] = formatdate(usegmt=True)
    mail["Subject"] = subject if subject.lower().startswith("re:") else f"Re: {subject}"
    # The ids are set raw, since the standard library would fold a long one into encoded words.
    mail.set_raw("Message-ID", f"<talaria.{tag}.{_digest(message.id.encode())}@{domain}>")
    if thread.references:
        mail.set_raw("In-Reply-To", thread.references[-1])
        mail.set_raw("References", "\n ".join(thread.references))
    mail["Auto-Submitted"] = "auto-replied"
    mail["X-Auto-Response-Suppress"] = "All"

    text = "".join(f"`{span.text}`" if span.style == "code" else span.text for span in message.spans)
    mail.set_content(replace_surrogates(text) or "The reply, spoken.", cte="quoted-printable")
    if message.speech is not None:
        mail.add_attachment(message.speech, "audio", "ogg", filename="reply.ogg")
    return mail.as_bytes()


def _ends_with_address(raw_from: str, address: str) -> bool:
    """Return whether the From header ends with `address` as it is, apart from a bracket or a comment.

    If it does not, the receiving server may have checked another address than the one that was parsed here.
    """
    return bool(re.fullmatch(rf"(?ai)(.*<)?{re.escape(address)}>?( ?\([^()<>@]*\))?", raw_from))


def _conversation_tag(mail_id: str, earlier_ids: list[str]) -> str:
    """Return the tag in the thread's latest mail from Talaria, or else a hash of its first mail's id."""
    for earlier_id in reversed(earlier_ids):
        if match := _TALARIA_MESSAGE_ID.match(earlier_id):
            return match[1]
    first_id = earlier_ids[0] if earlier_ids else mail_id
    return _digest(first_id.encode())[:_TAG_CHARS]


def _message_ids(message: Message, header_name: str) -> list[str]:
    return _MESSAGE_ID.findall(" ".join(raw_headers(message, header_name)))


def _to_one_line(text: str) -> str:
    """Decode the raw UTF-8 that the parser leaves as escaped bytes, and blank out control characters."""
    decoded = text.encode(errors="surrogateescape").decode(errors="replace")
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", decoded).split())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]
