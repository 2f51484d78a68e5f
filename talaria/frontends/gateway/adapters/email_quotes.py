"""What the sender of a mail wrote, without what their mail program put around it."""

import re

from talaria.frontends.gateway.commands import is_command, may_be_sentence

_FORWARD = re.compile(r"(?i)(fwd?|wg|tr|rv|enc):")
_LONGEST_LINE = 300  # of those that introduce a quotation
_SIGNATURE = re.compile(r"-- +|Sent from my \w+( \w+)?\.?|Get \[?Outlook for .*")
_ORIGINAL = re.compile(r"(?i)-{4,} ?[\w '\u2019]*(origin|ursprüng|oorspronk)[\w ]*-{4,}")
_RULE = re.compile(r"_{10,}|-{3,}|")
_HEADER = re.compile(r"\**[^\W\d_][\w -]{0,19}[:\uff1a]\** ?\S.*")
_WHO = re.compile(r"\w@\w")
_DATE = r"(?:\b20\d\d(?!\d)|\d[./-]\d\d?[./-]\d)"
_WROTE = re.compile(rf"On (?=.*(?:{_DATE}|\d:\d\d)).*(?<! you)(?<! I)(?<! we) wrote:")
_INTRODUCTION = re.compile(
    rf"{_WROTE.pattern}|Talaria(?: <.*>)? \w+:"
    rf"|(?=.*{_DATE})(?=.*\d[:.]\d\d)(?=.*(?:@[\w.-]+>|Talaria)).*[:\uff1a]"
)


def extract_prompt(subject: str, body: str, *, is_reply: bool) -> str:
    """The subject of a new mail is part of it, unless the mail is surely a command."""
    if _FORWARD.match(subject):  # all of it is to be read, and none of it is a command
        return f"Subject: {subject}\n\n{body}"
    words = _own_words(body, is_reply=is_reply)
    if is_reply or not subject:
        return words
    if is_command(words):  # it must stay first, in case it is a skill's
        return f"{words}\n\nSubject: {subject}" if may_be_sentence(words) else words
    return f"Subject: {subject}\n\n{words}" if words else subject


def _own_words(text: str, *, is_reply: bool) -> str:
    """Only a reply loses its quotations: in a new mail they were put there to be read."""
    lines, kept = re.split(r"\r\n|[\r\n]", text.replace("\xa0", " ").lstrip("\ufeff")), list[str]()
    is_fenced = False
    for index, line in enumerate(lines):
        is_fenced ^= line.startswith("```")
        if is_fenced:
            kept.append(line)
        elif _SIGNATURE.fullmatch(line):
            break
        elif is_reply and line.lstrip().startswith(">"):
            _drop_introduction(kept)
        elif is_reply and _begins_original(lines, index):
            while kept and _RULE.fullmatch(kept[-1].strip()):
                kept.pop()
            break
        else:
            kept.append(line)
    return "\n".join(kept).strip()


def _begins_original(lines: list[str], index: int) -> bool:
    """Some programs quote with no marks, below a line or some headers."""
    line, *below = (each.strip()[:_LONGEST_LINE] for each in lines[index : index + 4])
    if _WROTE.fullmatch(line):
        return not "".join(below).startswith(">")
    headers = [line, *below]
    is_headed = len(headers) == 4 and all(map(_HEADER.fullmatch, headers))
    return bool(_ORIGINAL.fullmatch(line) or (is_headed and (_WHO.search(line) or "From:" in line)))


def _drop_introduction(kept: list[str]) -> None:
    """As in "On Monday at 9:00, X wrote:", which may be wrapped and in any language. In doubt it stays."""
    while kept and not kept[-1].strip():
        kept.pop()
    if not kept or not (last := kept[-1].strip()).endswith((":", "\uff1a")):
        return
    above = kept[-2].strip() if len(kept) > 1 else ""
    if _introduces(last):
        kept.pop()
    elif above and above[-1] not in ".?!:" and _introduces(f"{above} {last}") and not is_command(above):
        del kept[-2:]


def _introduces(line: str) -> bool:
    return len(line) <= _LONGEST_LINE and bool(_INTRODUCTION.fullmatch(line))
