"""Spells out the characters that a reader cannot see. Every approval and proposal is shown through here."""

import re
from typing import Any

from sessions.ledger.values import Card, Diff

# Marks, fillers and a Braille pattern that Python counts as printable, and that look like nothing.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_EMOJI = (
    "[\xa9\xae\u203c\u2049\u2122\u2139\u2194-\u21aa\u231a-\u23ff\u24c2\u25aa-\u27bf\u2934\u2935\u2b05-\u2b55"
    "\u3030\u303d\u3297\u3299\U0001f000-\U0001faff]"
)
# Arabic, Syriac, N'Ko, the scripts of India, Myanmar, Khmer and Mongolian, without their invisible marks.
_JOINING_SCRIPT = (
    "[\u0620-\u06dc\u06de-\u06ff\u0710-\u08e1\u0900-\u0dff\u1000-\u109f\u1780-\u17b3\u1820-\u18aa]"
)
_IDEOGRAPH = "[\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af]"
_EAST_ASIAN = "[\u3001-\u30ff\u3400-\u9fff\uac00-\ud7a3\uff01-\uff9f]"
_FLAGS = "|".join("".join(chr(0xE0000 + ord(c)) for c in name) for name in ("gbeng", "gbsct", "gbwls"))

# What is invisible by itself, but belongs to the spelling of an emoji or a word where it stands.
_ORDINARY = (
    f"(?<={_EMOJI})\ufe0f?\u200d(?={_EMOJI})",
    f"(?<={_EMOJI})[\ufe0e\ufe0f]",
    "(?<=[0-9#*])\ufe0f(?=\u20e3)",
    f"(?<=\U0001f3f4)(?:{_FLAGS})\U000e007f",
    f"(?<={_JOINING_SCRIPT})[\u200c\u200d](?![!-~])",
    f"(?<={_IDEOGRAPH})[\ufe00-\ufe02\U000e0100-\U000e011f]",
    "(?<=[\u1820-\u18aa])[\u180b-\u180f]",
    f"(?<={_EAST_ASIAN})\u3000",
    "[\u0600-\u0605\u06dd]",  # These format characters are drawn.
    "[\U0001f000-\U0001faff]",  # These emoji may be newer than Python's tables.
)
# Any character beyond plain ASCII. The group matches if it is one of the ordinary cases above.
_CANDIDATE = f"(?=[^ -~\t\n])(?:({'|'.join(_ORDINARY)})|.)"
_ESCAPE = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})")


def spell_out(text: str) -> str:
    r"""`text` with each control, format or blank character written as an escape, such as `\u200b`."""
    if text.isascii() and text.isprintable():
        return text
    return re.sub(_CANDIDATE, _spell_match, text)  # It is compiled at first use, for a quick start.


def visible(text: str) -> str:
    """As `spell_out`, for text whose lines may end as they do on Windows."""
    return spell_out(text.replace("\r\n", "\n"))


def visible_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {visible(key): visible_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [visible_json(item) for item in value]
    return _spell_lines(value) if isinstance(value, str) else value


def visible_card(card: Card) -> Card:
    """A copy of `card` that is only to be shown: its paths and its command are no longer the real ones."""
    return Card(
        title=spell_out(card.title),
        kind=card.kind,
        locations=tuple(
            location.model_copy(update={"path": spell_out(location.path)}) for location in card.locations
        ),
        diffs=tuple(map(_visible_diff, card.diffs)),
        command=card.command and spell_out(card.command),
        cwd=card.cwd and spell_out(card.cwd),
        code=card.code and visible(card.code),
    )


def _visible_diff(diff: Diff) -> Diff:
    """Spell out both sides. An escape in the file gets a second backslash if it could pass for ours."""
    both_sides = f"{diff.old or ''}\n{diff.new or ''}"
    added_escapes: set[str] = set()
    if "\\" in both_sides:
        added_escapes = set(_ESCAPE.findall(spell_out(both_sides.replace("\\", ""))))

    def disambiguate(match: re.Match[str]) -> str:
        return f"\\{match[0]}" if match[0] in added_escapes else match[0]

    def spell(text: str | None) -> str | None:
        return None if text is None else _spell_lines(_ESCAPE.sub(disambiguate, text))

    return Diff(path=spell_out(diff.path), old=spell(diff.old), new=spell(diff.new), skipped=diff.skipped)


def _spell_lines(text: str) -> str:
    """As `spell_out`, but CRLF stays as it is, so that a diff still shows changed line endings."""
    return "\r\n".join(map(spell_out, text.split("\r\n")))


def _spell_match(match: re.Match[str]) -> str:
    character = match[0]
    if match[1] or (character.isprintable() and not _BLANK.match(character)):
        return character
    return ascii(character)[1:-1]
