"""Whether a mail is from whom it says, and from a person. Anyone can write any From header."""

import re
from email.message import Message

from agent.services.chats.mime import MAX_HEADER_CHARS

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|\\.|.', re.DOTALL)
_PAIR = re.compile(r"([\w./-]+)\s*=\s*(\S*)")
_ROBOT_HEADERS = ("list-id", "list-post", "list-unsubscribe", "x-autoreply", "x-autorespond")


def raw_headers(message: Message, name: str) -> list[str]:
    """From the top, and not decoded, since an encoded word can spell anything."""
    return [" ".join(value.split()) for key, value in message.raw_items() if key.lower() == name]


def authentication_problem(message: Message, sender: str, authserv_id: str) -> str:
    """Why the receiving server does not vouch for the sender's domain, or nothing (RFC 8601).

    Only the topmost header counts. Any below it may have come with the mail.
    """
    if not (headers := raw_headers(message, "authentication-results")):
        return "It has no Authentication-Results header."
    if not (clauses := _clauses(headers[0])):
        return "Its Authentication-Results header is malformed."
    if (server := next(iter(clauses[0].split()), "")) != authserv_id:
        return f"Its topmost Authentication-Results header is by {server[:80]!a}, not by `authserv_id`."
    verdicts = [verdict for clause in clauses[1:] if (verdict := _verdict(clause))]
    has_failed = any(verdict[:2] == ("dmarc", "fail") for verdict in verdicts)
    if has_failed or ("pass", sender.rpartition("@")[2]) not in (verdict[1:] for verdict in verdicts):
        return "Neither DMARC, DKIM nor SPF passed for its domain, or DMARC failed."
    return ""


def is_automatic(message: Message, sender: str) -> bool:
    """A bounce, a list's mail or an automatic reply, which must never be answered (RFC 3834)."""

    def words(name: str) -> set[str]:
        return {re.split(r"[;( ]", value.lower())[0] for value in raw_headers(message, name)}

    return bool(
        words("auto-submitted") - {"no"}
        or words("precedence") & {"bulk", "junk", "list", "auto_reply"}
        or "<>" in words("return-path")
        or "multipart/report" in words("content-type")
        or any(name in message for name in _ROBOT_HEADERS)
        or sender.startswith("mailer-daemon@")
    )


def _clauses(header: str) -> list[str]:
    """Without comments, where a server repeats what the sender told it. Empty if anything is left open."""
    clauses, depth = [""], 0
    for token in _TOKEN.findall(header.lower()) if len(header) <= MAX_HEADER_CHARS else '"':
        depth += (token == "(") - (token == ")")
        if depth < 0 or token == '"':
            return []
        if depth or token == ")":
            clauses[-1] += " "
        elif token == ";":
            clauses.append("")
        else:  # a quoted string stays one word, with nothing in it that could pass for a result
            clauses[-1] += token if len(token) == 1 else re.sub(r"[^\w.@-]", "_", token.strip('"'))
    return [] if depth else clauses


def _verdict(clause: str) -> tuple[str, str, str] | None:
    """The method, its result, and the domain that it is about."""
    if not (first := _PAIR.match(clause.strip())):
        return None
    method, pairs = first[1].partition("/")[0], _PAIR.findall(clause)
    names = {"dmarc": ["header.from"], "dkim": ["header.d", "header.i"], "spf": ["smtp.mailfrom"]}
    for name in names.get(method, ()):
        if values := [value for key, value in pairs if key == name]:
            return method, first[2], values[0].rpartition("@")[2] if len(values) == 1 else ""
    return method, first[2], ""
