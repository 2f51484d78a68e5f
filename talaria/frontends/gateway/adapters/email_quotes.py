"""Extracts what the sender of a mail wrote, without the quotations and signature around it."""

import re

from talaria.frontends.gateway.commands import is_command, may_be_sentence

_MAX_ATTRIBUTION_CHARS = 300
_QUOTED_HEADER_LINES = 4
_COLONS = (":", "\uff1a")

# "Fwd:" and its German, French, Spanish and Portuguese forms.
_FORWARD_PREFIX = re.compile(r"(?i)(fwd?|wg|tr|rv|enc):")
# The standard "-- " separator, and the lines that phone apps add.
_SIGNATURE_START = re.compile(r"-- +|Sent from my \w+( \w+)?\.?|Get \[?Outlook for .*")
# "-----Original Message-----" in several languages.
_ORIGINAL_MESSAGE_LINE = re.compile(r"(?i)-{4,} ?[\w '\u2019]*(origin|ursprüng|oorspronk)[\w ]*-{4,}")
_RULE_OR_BLANK = re.compile(r"_{10,}|-{3,}|")
# "Name: value", where the name may be in bold.
_QUOTED_HEADER = re.compile(r"\**[^\W\d_][\w -]{0,19}[:\uff1a]\** ?\S.*")
_ADDRESS_HINT = re.compile(r"\w@\w")
# A year, or a date written in digits.
_DATE = r"(?:\b20\d\d(?!\d)|\d[./-]\d\d?[./-]\d)"
# "On <date or time>, <someone> wrote:", but not the sender's own "On 1/2/26 you wrote:".
_ENGLISH_ATTRIBUTION = re.compile(rf"On (?=.*(?:{_DATE}|\d:\d\d)).*(?<! you)(?<! I)(?<! we) wrote:")
# That, or "Talaria <address> wrote:" in any language, or a line with a date, a time, a sender and a colon.
_ATTRIBUTION = re.compile(
    rf"{_ENGLISH_ATTRIBUTION.pattern}|Talaria(?: <.*>)? \w+:"
    rf"|(?=.*{_DATE})(?=.*\d[:.]\d\d)(?=.*(?:@[\w.-]+>|Talaria)).*[:\uff1a]"
)


def extract_prompt(subject: str, body: str, *, is_reply: bool) -> str:
    """Return a mail's prompt. It includes a new mail's subject, unless the mail is surely a command."""
    if _FORWARD_PREFIX.match(subject):  # All of a forwarded mail is to be read, and none of it is a command.
        return f"Subject: {subject}\n\n{body}"

    text = _strip_quotes_and_signature(body, is_reply=is_reply)
    if is_reply or not subject:
        return text
    if is_command(text):  # The text must stay first, in case it is a skill's command.
        return f"{text}\n\nSubject: {subject}" if may_be_sentence(text) else text
    return f"Subject: {subject}\n\n{text}" if text else subject


def _strip_quotes_and_signature(body: str, *, is_reply: bool) -> str:
    """Remove the signature and, from a reply, the quotations. In a new mail those are meant to be read."""
    lines = re.split(r"\r\n|[\r\n]", body.replace("\xa0", " ").lstrip("\ufeff"))
    kept: list[str] = []
    in_code_block = False
    for index, line in enumerate(lines):
        if line.startswith("```"):
            in_code_block = not in_code_block

        if in_code_block:
            kept.append(line)
        elif _SIGNATURE_START.fullmatch(line):
            break
        elif is_reply and line.lstrip().startswith(">"):
            _drop_trailing_attribution(kept)
        elif is_reply and _begins_unmarked_quote(lines, index):
            while kept and _RULE_OR_BLANK.fullmatch(kept[-1].strip()):
                kept.pop()
            break
        else:
            kept.append(line)
    return "\n".join(kept).strip()


def _begins_unmarked_quote(lines: list[str], index: int) -> bool:
    """Return whether the original mail starts at this line, quoted without ">" as some programs do.

    Such a quotation begins with an attribution, an "Original Message" line, or a block of headers.
    """
    window = [line.strip()[:_MAX_ATTRIBUTION_CHARS] for line in lines[index : index + _QUOTED_HEADER_LINES]]
    first, *below = window
    if _ENGLISH_ATTRIBUTION.fullmatch(first):
        return not "".join(below).startswith(">")
    if _ORIGINAL_MESSAGE_LINE.fullmatch(first):
        return True

    is_header_block = len(window) == _QUOTED_HEADER_LINES and all(map(_QUOTED_HEADER.fullmatch, window))
    return is_header_block and ("From:" in first or bool(_ADDRESS_HINT.search(first)))


def _drop_trailing_attribution(lines: list[str]) -> None:
    """Remove a final "On Monday at 9:00, X wrote:", which may be wrapped and in any language.

    A line that may be the sender's own stays.
    """
    while lines and not lines[-1].strip():
        lines.pop()
    last = lines[-1].strip() if lines else ""
    if not last.endswith(_COLONS):
        return
    if _is_attribution(last):
        lines.pop()
        return

    above = lines[-2].strip() if len(lines) > 1 else ""
    may_be_wrapped = above and above[-1] not in ".?!:"
    if may_be_wrapped and _is_attribution(f"{above} {last}") and not is_command(above):
        del lines[-2:]


def _is_attribution(line: str) -> bool:
    return len(line) <= _MAX_ATTRIBUTION_CHARS and bool(_ATTRIBUTION.fullmatch(line))
