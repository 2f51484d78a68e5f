"""The headers of the mail that comes in, and the mail that goes out in answer."""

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
from talaria.frontends.gateway.adapters.common import well_formed
from talaria.frontends.gateway.adapters.email_trust import raw_headers

ADDRESS = r"[a-z0-9_][a-z0-9_.+'=&#-]{0,63}@[a-z0-9][a-z0-9.-]{0,252}"

_ID = re.compile(r"<[!-;=?-~]{1,900}>")
_OWN_ID = re.compile(r"<talaria\.([0-9a-f]{12})\.")
_ONCE = ("from", "to", "subject")  # a signature covers the lowest, and a reader takes the topmost
_MOST_SUBJECT_CHARS = 300
_POLICY = SMTP.clone(cte_type="7bit", refold_source="none")


class Thread(BaseModel):
    """What an answer needs in order to be shown under the mail that it answers."""

    subject: str = ""
    references: list[str] = []  # the first mail and the latest


@dataclass(frozen=True)
class Heading:
    message: Message
    id: str
    sender: str
    name: str
    to: list[str]
    conversation: str
    thread: Thread
    is_reply: bool


def parse_headers(raw: bytes) -> Heading | None:
    """None unless there is exactly one sender, with a plain address."""
    try:
        message = BytesHeaderParser(policy=mime.POLICY).parsebytes(raw)
        froms = raw_headers(message, "from")
        if (
            any(len(raw_headers(message, name)) > 1 for name in _ONCE)
            or len(froms[0]) > mime.MAX_HEADER_CHARS
        ):
            return None
        (author,), to = message["from"].addresses, message["to"].addresses if "to" in message else ()
        subject = _one_line(str(message.get("subject", "")))[:_MOST_SUBJECT_CHARS]
        name = _one_line(author.display_name)
    except Exception:  # noqa: BLE001 - the standard parser raises errors of many kinds on malformed headers
        return None
    sender = author.addr_spec.lower()
    # The address must stand there as it is, at the end, or the server may have checked another.
    is_literal = re.fullmatch(rf"(?ai)(.*<)?{re.escape(sender)}>?( ?\([^()<>@]*\))?", froms[0])
    if not re.fullmatch(ADDRESS, sender) or not is_literal:
        return None
    own, earlier = _ids(message, "message-id")[:1], _ids(message, "references") + _ids(message, "in-reply-to")
    tags = [match[1] for each in earlier if (match := _OWN_ID.match(each))]
    identity, first = own[0] if own else _digest(raw), [*earlier, *own][:1]
    tag = tags[-1] if tags else _digest((first or [identity])[0].encode())[:12]
    return Heading(
        message,
        identity,
        sender,
        name,
        [each.addr_spec.lower() for each in to],
        f"{sender}/{tag}",
        Thread(subject=subject, references=list(dict.fromkeys(first + own))),
        is_reply=bool(earlier) or subject.lower().startswith("re:"),
    )


def compose_reply(message: Outgoing, sender: str, thread: Thread) -> bytes:
    """Plain text. Its id names the conversation, so that any reply to it finds the way back."""
    recipient, _, tag = message.conversation.rpartition("/")
    subject = re.sub(r"=(?=\?)", "= ", thread.subject) or "Talaria"  # or it would be decoded once more
    mail = EmailMessage(_POLICY)
    mail["From"], mail["To"], mail["Date"] = f"Talaria <{sender}>", recipient, formatdate(usegmt=True)
    mail["Subject"] = subject if subject.lower().startswith("re:") else f"Re: {subject}"
    # Raw, since the standard library would fold a long id into encoded words.
    mail.set_raw("Message-ID", f"<talaria.{tag}.{_digest(message.id.encode())}@{sender.rpartition('@')[2]}>")
    if thread.references:
        mail.set_raw("In-Reply-To", thread.references[-1])
        mail.set_raw("References", "\n ".join(thread.references))
    mail["Auto-Submitted"], mail["X-Auto-Response-Suppress"] = "auto-replied", "All"
    text = "".join(f"`{span.text}`" if span.style == "code" else span.text for span in message.spans)
    mail.set_content(well_formed(text) or "The reply, spoken.", cte="quoted-printable")
    if message.speech is not None:
        mail.add_attachment(message.speech, "audio", "ogg", filename="reply.ogg")
    return mail.as_bytes()


def _ids(message: Message, name: str) -> list[str]:
    return _ID.findall(" ".join(raw_headers(message, name)))


def _one_line(text: str) -> str:
    """The parser leaves raw UTF-8 as escaped bytes."""
    whole = text.encode(errors="surrogateescape").decode(errors="replace")
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", whole).split())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]
