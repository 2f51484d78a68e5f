"""Finds characters that a model would read and a person would not see."""

import re
import unicodedata

_UNSEEN = re.compile(  # beside the control and format characters
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2065\u2800\u3164\ufe00-\ufe0f\uffa0\ufff0-\ufff8"
    "\U000e0000-\U000e0fff]"
)


# Persian, Indic scripts and emoji are spelt with these.
_JOINER = re.compile("(?<=[^\0-\u058f\u200c\u200d\ufe0f])(?:\ufe0f\u200d?|[\u200c\u200d])")


def first_invisible_character(text: str) -> str:
    """The code of the first character that a model would read and a person would not see, if there is one."""
    for character in _JOINER.sub("", text):
        if unicodedata.category(character) in ("Cc", "Cf", "Co", "Cs") or _UNSEEN.match(character):
            return f"U+{ord(character):04X}"
    return ""
