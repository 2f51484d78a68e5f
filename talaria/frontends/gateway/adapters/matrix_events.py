"""The content of Matrix messages, in and out. Anyone in a room can put any JSON in one."""

import html
import re
from collections.abc import Sequence
from itertools import dropwhile
from typing import Any
from urllib.parse import unquote

from agent.runtime.plugin_interfaces.chat_adapter import Span
from talaria.frontends.gateway.adapters.common import well_formed

Json = dict[str, Any]

_FILES = ("m.image", "m.audio", "m.video", "m.file")
_PILL = re.compile(r"""<a href=["']https://matrix\.to/#/([^"'?]{1,800})[^<>]{0,800}>([^<]{0,300})</a>""")
_TAGS = {"plain": "{}", "bold": "<strong>{}</strong>", "code": "<code>{}</code>"}


def text_content(spans: Sequence[Span]) -> Json:
    """With `m.mentions` present and empty, no name in the text notifies anyone, and nor does @room."""
    return {
        "msgtype": "m.text",  # a notice would not ring, and an approval should
        "body": well_formed("".join(span.text for span in spans)),
        "format": "org.matrix.custom.html",
        "formatted_body": well_formed("".join(map(_html, spans))),
        "m.mentions": {},
    }


def voice_note(url: str, size: int) -> Json:
    return {
        "msgtype": "m.audio",
        "body": "reply.ogg",
        "url": url,
        "info": {"mimetype": "audio/ogg", "size": size},
        "m.mentions": {},
    }


def is_prompt(content: Json) -> bool:
    """Not a bot's notice, an edit, or what is left of a deleted message."""
    is_edit = object_in(content, "m.relates_to").get("rel_type") == "m.replace"
    return content.get("msgtype") in ("m.text", *_FILES) and not is_edit


def is_file(content: Json) -> bool:
    return content.get("msgtype") in _FILES


def message_text(content: Json) -> str:
    """Without the quotation that older clients put before a reply, and without a file's name."""
    body = text_in(content, "body")
    if is_file(content) and text_in(content, "filename") in ("", body):
        return ""
    if "m.in_reply_to" in object_in(content, "m.relates_to") and re.match(r"> (\* )?<@", body):
        body = "\n".join(dropwhile(lambda line: line.startswith(">"), body.split("\n")))
    return body.strip()


def mentions(content: Json, user: str) -> bool:
    if message_text(content).startswith(user) and without_mention(content, user, "") != message_text(content):
        return True
    if "m.mentions" not in content:
        return bool(_pills(content, user))
    users = object_in(content, "m.mentions").get("user_ids")
    return isinstance(users, list) and user in users


def without_mention(content: Json, user: str, name: str) -> str:
    """A client writes a mention into the text as the name that it shows."""
    names = sorted(filter(None, {user, name, *_pills(content, user)}), key=len, reverse=True)
    anyone, words = "|".join(map(re.escape, names)), message_text(content)
    words, count = re.subn(rf"\A@?(?:{anyone})[:,]?(?:\s+|\Z)", "", words)
    return words if count else re.sub(rf"\s@?(?:{anyone})\Z", "", words).rstrip()


def object_in(parent: Json, key: str) -> Json:
    return value if isinstance(value := parent.get(key), dict) else {}


def text_in(parent: Json, key: str) -> str:
    return well_formed(value) if isinstance(value := parent.get(key), str) else ""


def _pills(content: Json, user: str) -> list[str]:
    markup = text_in(content, "formatted_body").rpartition("</mx-reply>")[2]
    return [html.unescape(name) for target, name in _PILL.findall(markup) if unquote(target) == user]


def _html(span: Span) -> str:
    text = html.escape(span.text, quote=False)
    if span.style == "block":
        return f"<pre><code>{text}</code></pre>"
    text = re.sub(r"(?<=\n) +", lambda indent: "&nbsp;" * len(indent[0]), text)
    return _TAGS[span.style].format(text.replace("\n", "<br>"))
