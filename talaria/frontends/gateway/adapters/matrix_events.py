"""Builds and reads the content of Matrix messages. Anyone in a room can put any JSON in one."""

import html
import re
from collections.abc import Sequence
from itertools import dropwhile
from typing import Any
from urllib.parse import unquote

from agent.runtime.plugin_interfaces.chat_adapter import Span
from talaria.frontends.gateway.adapters.common.text import replace_surrogates

Json = dict[str, Any]

_FILE_TYPES = ("m.image", "m.audio", "m.video", "m.file")
# A mention in a message's HTML. Group 1 is the URL-encoded user id, and group 2 is the name that is shown.
_MENTION_LINK = re.compile(
    r"""<a href=["']https://matrix\.to/#/([^"'?]{1,800})[^<>]{0,800}>([^<]{0,300})</a>"""
)
_HTML_FOR_STYLE = {"plain": "{}", "bold": "<strong>{}</strong>", "code": "<code>{}</code>"}


def text_content(spans: Sequence[Span]) -> Json:
    """Build a text message. Its empty `m.mentions` keeps names in the text, and @room, from notifying."""
    return {
        "msgtype": "m.text",  # An m.notice would not ring, and an approval should.
        "body": replace_surrogates("".join(span.text for span in spans)),
        "format": "org.matrix.custom.html",
        "formatted_body": replace_surrogates("".join(map(_span_to_html, spans))),
        "m.mentions": {},
    }


def voice_content(url: str, size: int) -> Json:
    return {
        "msgtype": "m.audio",
        "body": "reply.ogg",
        "url": url,
        "info": {"mimetype": "audio/ogg", "size": size},
        "m.mentions": {},
    }


def is_prompt(content: Json) -> bool:
    """Return whether this is a new text or file, and not a bot's notice, an edit or a deleted message."""
    is_edit = get_object(content, "m.relates_to").get("rel_type") == "m.replace"
    return content.get("msgtype") in ("m.text", *_FILE_TYPES) and not is_edit


def is_file(content: Json) -> bool:
    return content.get("msgtype") in _FILE_TYPES


def message_text(content: Json) -> str:
    """Return what the user wrote, without a file's name or the quotation that may precede a reply."""
    body = get_text(content, "body")
    if is_file(content) and get_text(content, "filename") in ("", body):
        return ""  # The body is the file's name, and not a caption.

    is_reply = "m.in_reply_to" in get_object(content, "m.relates_to")
    if is_reply and body.startswith(("> <@", "> * <@")):
        body = "\n".join(dropwhile(lambda line: line.startswith(">"), body.split("\n")))
    return body.strip()


def mentions(content: Json, user: str) -> bool:
    """Return whether a message addresses `user`: by a leading id, in `m.mentions`, or else by a link."""
    text = message_text(content)
    if text.startswith(user) and without_mention(content, user, "") != text:
        return True
    if "m.mentions" not in content:
        return bool(_linked_names(content, user))
    mentioned_ids = get_object(content, "m.mentions").get("user_ids")
    return isinstance(mentioned_ids, list) and user in mentioned_ids


def without_mention(content: Json, user: str, display_name: str) -> str:
    """Return a message's text without the mention of `user` at its start, or else at its end.

    A client writes a mention into the text as the name that it shows.
    """
    names = {user, display_name, *_linked_names(content, user)} - {""}
    any_name = "|".join(re.escape(name) for name in sorted(names, key=len, reverse=True))
    text, removed = re.subn(rf"\A@?(?:{any_name})[:,]?(?:\s+|\Z)", "", message_text(content))
    if removed:
        return text
    return re.sub(rf"\s@?(?:{any_name})\Z", "", text).rstrip()


def get_object(parent: Json, key: str) -> Json:
    """Return the JSON object at `key`, or an empty one if there is anything else."""
    value = parent.get(key)
    return value if isinstance(value, dict) else {}


def get_text(parent: Json, key: str) -> str:
    """Return the string at `key`, or an empty one if there is anything else."""
    value = parent.get(key)
    return replace_surrogates(value) if isinstance(value, str) else ""


def _linked_names(content: Json, user: str) -> list[str]:
    """Return the names under which a message's HTML links to `user`, outside any quoted reply."""
    markup = get_text(content, "formatted_body").rpartition("</mx-reply>")[2]
    return [html.unescape(name) for target, name in _MENTION_LINK.findall(markup) if unquote(target) == user]


def _span_to_html(span: Span) -> str:
    text = html.escape(span.text, quote=False)
    if span.style == "block":
        return f"<pre><code>{text}</code></pre>"
    # HTML would collapse the indentation at the start of a line.
    text = re.sub(r"(?<=\n) +", lambda indent: "&nbsp;" * len(indent[0]), text)
    return _HTML_FOR_STYLE[span.style].format(text.replace("\n", "<br>"))
