"""Finds characters that a model would read and a person would not see."""

import re
import unicodedata

# Control, format, private-use and surrogate characters.
_INVISIBLE_CATEGORIES = ("Cc", "Cf", "Co", "Cs")
# Characters of other categories that show as nothing: fillers, variation selectors, tags and blank Braille.
_OTHER_INVISIBLE = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2065\u2800\u3164\ufe00-\ufe0f\uffa0\ufff0-\ufff8"
    "\U000e0000-\U000e0fff]"
)
# One joiner, non-joiner or emoji selector after a character beyond the European alphabets. These are allowed,
# because Persian, Indic scripts and emoji are spelt with them.
_JOINER_IN_WORD = re.compile("(?<=[^\0-\u058f\u200c\u200d\ufe0f])(?:\ufe0f\u200d?|[\u200c\u200d])")


def first_invisible_character(text: str) -> str:
    """Return the code point of the first invisible character, such as "U+200B", or "" if there is none."""
    for character in _JOINER_IN_WORD.sub("", text):
        if unicodedata.category(character) in _INVISIBLE_CATEGORIES or _OTHER_INVISIBLE.match(character):
            return f"U+{ord(character):04X}"
    return ""
