"""Checks that a mail is from whom it says, and from a person. Anyone can write any From header."""

import re
from dataclasses import dataclass
from email.message import Message

from agent.services.chats.mime import MAX_HEADER_CHARS

# A quoted string, an escaped character, or any single character.
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|\\.|.', re.DOTALL)
_KEY_VALUE = re.compile(r"([\w./-]+)\s*=\s*(\S*)")
# The properties that name the domain which each method has checked, in order of preference.
_DOMAIN_PROPERTIES = {"dmarc": ["header.from"], "dkim": ["header.d", "header.i"], "spf": ["smtp.mailfrom"]}
_AUTOMATIC_MAIL_HEADERS = ("list-id", "list-post", "list-unsubscribe", "x-autoreply", "x-autorespond")


@dataclass(frozen=True)
class _AuthenticationResult:
    method: str  # Such as "dkim".
    result: str  # Such as "pass".
    domain: str  # It is empty if the header names no domain for the method, or several.


def raw_headers(message: Message, name: str) -> list[str]:
    """Return a header's values, topmost first. They are not decoded: an encoded word can spell anything."""
    return [" ".join(value.split()) for key, value in message.raw_items() if key.lower() == name]


def authentication_problem(message: Message, sender: str, authserv_id: str) -> str:
    """Return why the receiving server does not vouch for the sender's domain, or "" if it does (RFC 8601).

    Only the topmost Authentication-Results header counts. Any below it may have come with the mail.
    """
    headers = raw_headers(message, "authentication-results")
    if not headers:
        return "It has no Authentication-Results header."
    clauses = _split_clauses(headers[0])
    if not clauses:
        return "Its Authentication-Results header is malformed."
    server = next(iter(clauses[0].split()), "")
    if server != authserv_id:
        return f"Its topmost Authentication-Results header is by {server[:80]!a}, not by `authserv_id`."

    checks = [check for check in map(_parse_result, clauses[1:]) if check]
    sender_domain = sender.rpartition("@")[2]
    dmarc_failed = any(check.method == "dmarc" and check.result == "fail" for check in checks)
    domain_passed = any(check.result == "pass" and check.domain == sender_domain for check in checks)
    if dmarc_failed or not domain_passed:
        return "Neither DMARC, DKIM nor SPF passed for its domain, or DMARC failed."
    return ""


def is_automatic(message: Message, sender: str) -> bool:
    """Detect a bounce, a list's mail or an automatic reply, which must never be answered (RFC 3834)."""

    def first_words(header_name: str) -> set[str]:
        return {re.split(r"[;( ]", value.lower())[0] for value in raw_headers(message, header_name)}

    return bool(
        first_words("auto-submitted") - {"no"}
        or first_words("precedence") & {"bulk", "junk", "list", "auto_reply"}
        or "<>" in first_words("return-path")
        or "multipart/report" in first_words("content-type")
        or any(name in message for name in _AUTOMATIC_MAIL_HEADERS)
        or sender.startswith("mailer-daemon@")
    )


def _split_clauses(header: str) -> list[str]:
    """Split a header at its semicolons, in lower case. Return [] if it is too long, or leaves anything open.

    Comments are dropped, since in them a server repeats what the sender told it.
    """
    if len(header) > MAX_HEADER_CHARS:
        return []

    clauses = [""]
    comment_depth = 0
    for token in _TOKEN.findall(header.lower()):
        if token == "(":
            comment_depth += 1
        elif token == ")":
            comment_depth -= 1
        if comment_depth < 0 or token == '"':  # A bracket or a quote has no partner.
            return []

        if comment_depth or token == ")":
            clauses[-1] += " "
        elif token == ";":
            clauses.append("")
        elif len(token) == 1:
            clauses[-1] += token
        else:  # A quoted string stays one word, with nothing in it that could pass for a result.
            clauses[-1] += re.sub(r"[^\w.@-]", "_", token.strip('"'))
    return [] if comment_depth else clauses


def _parse_result(clause: str) -> _AuthenticationResult | None:
    """Parse a clause such as "dkim=pass header.d=example.org"."""
    first_pair = _KEY_VALUE.match(clause.strip())
    if not first_pair:
        return None
    method = first_pair[1].partition("/")[0]  # A version may follow the slash.
    return _AuthenticationResult(method, first_pair[2], _checked_domain(method, clause))


def _checked_domain(method: str, clause: str) -> str:
    """Return the domain that a clause's result is about, or "" if it names none or several."""
    pairs = _KEY_VALUE.findall(clause)
    for property_name in _DOMAIN_PROPERTIES.get(method, ()):
        values = [value for key, value in pairs if key == property_name]
        if values:
            return values[0].rpartition("@")[2] if len(values) == 1 else ""
    return ""
