"""Rewrites the many ways to say a time into one form: lower case, digits, and a space between tokens.

For example, "Each Monday at half past 9 a.m." becomes "every mon at 9:30am".
"""

import re
import unicodedata
from collections.abc import Callable

WEEKDAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTH_NAMES = "january february march april may june july august september october november december"
WEEKDAYS = [name[:3] for name in WEEKDAY_NAMES]
MONTHS: list[str] = [name[:3] for name in _MONTH_NAMES.split()]

WEEKDAY = f"(?:{'|'.join(WEEKDAYS)})"
MONTH = f"(?:{'|'.join(MONTHS)})"
UNIT = "(?:second|minute|hour|day|week|month|year)"
NUMBER = r"\d{1,6}(?:\.\d{1,3})?"
PART_OF_DAY = "(?:morning|afternoon|evening|night)"

_NUMBERS_TO_19 = (
    "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
_ORDINALS = (
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth "
    "fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
)
_TENS = {"twenty": 20, "thirty": 30, "forty": 40, "fifty": 50, "sixty": 60, "ninety": 90}
_UNIT_SPELLINGS = {
    "second": "s|secs?|seconds?",
    "minute": "m|mins?|minutes?",
    "hour": "h|hrs?|hours?",
    "day": "d|days?",
    "week": "w|wks?|weeks?",
    "month": "mos?|months?",
    "year": "y|yrs?|years?",
}
_ANY_UNIT = "|".join(_UNIT_SPELLINGS.values())
_WORD_REPLACEMENTS = {
    **{word: str(number) for number, word in enumerate(_NUMBERS_TO_19.split(), 1)},
    **{word: f"{number}th" for number, word in enumerate(_ORDINALS.split(), 1) if word != "second"},
    **{word: str(number) for word, number in _TENS.items()},
    **{name: name[:3] for name in (*WEEKDAY_NAMES, *_MONTH_NAMES.split())},
    **{f"{name}s": f"{name[:3]}s" for name in WEEKDAY_NAMES},
    "tues": "tue",
    "weds": "wed",
    "thur": "thu",
    "thurs": "thu",
    "sept": "sep",
    "thirtieth": "30th",
    "each": "every",
    "everyday": "every day",
    "daily": "every day",
    "nightly": "every night",
    "hourly": "every hour hourly",
    "weekly": "every week",
    "fortnightly": "every fortnight",
    "monthly": "every month",
    "quarterly": "every quarter",
    "yearly": "every year",
    "annually": "every year",
    "alternate": "every other",
    "tonight": "this night",
    "weeknight": "weekday night",
    "weeknights": "weekdays night",
    "midday": "noon",
    "tmrw": "tomorrow",
    "final": "last",
    "through": "to",
    "thru": "to",
    "till": "to",
    "until": "to",
    "excluding": "except",
}
# The words from "one" to "nine", and from "first" to "ninth".
_DIGIT_WORD = "|".join(
    word for word, number in _WORD_REPLACEMENTS.items() if re.fullmatch("[1-9](th)?", number)
)

_Rewrite = tuple[str, str | Callable[[re.Match[str]], str]]


def _unit_name(spelling: str) -> str:
    """The unit that a spelling such as "hrs" stands for."""
    return next(unit for unit, pattern in _UNIT_SPELLINGS.items() if re.fullmatch(pattern, spelling))


# These are applied in order, and each may rely on those before it.
_REWRITES: tuple[_Rewrite, ...] = (
    # Punctuation and symbols: dashes, "a.m.", full stops, commas, "&", "@" and a leading "+".
    (r"[\u2010-\u2015]", "-"),
    (r"(?<=\d) ?([ap])\.? ?m\b\.?", r"\1m"),
    (r"(?<=[a-z])\.|[.!]+$|[()]", " "),
    (r"(?<!\d),|,(?!\d{1,3}\b(?!:))|(?<=[a-z])/(?=[a-z])", " , "),  # Not in 1,5 or 1,000.
    (r"&", " and "),
    (r"\bbut(?: not)?\b", "except"),
    (r"@", " at "),
    (r"^\+", "in "),
    # Words that add nothing.
    (r"^(?:please )?run |\b(?:local|my) time\b", ""),
    # "at 9h30" and "9:30:00" lose their special forms.
    (r"\bat (\d\d?)h(\d\d)?\b", lambda m: f"at {m[1]:0>2}:{m[2] or '00'}"),
    (r"\b(\d\d?:\d\d):00(?!\d)", r"\1"),
    # Numbers and single words: "1st" becomes "1th", "twenty-one" becomes "21", "daily" becomes "every day".
    (r"\b(\d+)(?:st|nd|rd)\b", r"\1th"),
    (rf"\b({'|'.join(_TENS)})[- ]second(?= of\b)", lambda m: f"{_TENS[m[1]] + 2}th"),
    (
        rf"\b({'|'.join(_TENS)})[- ]({_DIGIT_WORD})\b",
        lambda m: f"{_TENS[m[1]] // 10}{_WORD_REPLACEMENTS[m[2]]}",
    ),
    (r"\b[a-z]+\b", lambda m: _WORD_REPLACEMENTS.get(m[0], m[0])),
    # "9 am" becomes "9am", "at 930pm" becomes "at 9:30pm", and "3-mar-2030" loses its dashes.
    (r"(?<=\d) ([ap]m)\b", r"\1"),
    (r"\bat (\d\d?) ?([0-5]\d[ap]m)\b", r"at \1:\2"),
    (rf"\b(\d\d?)-({MONTH})-(\d{{4}})\b", r"\1 \2 \3"),
    # Ranges and units: "mon-fri" becomes "mon to fri", and "2hrs" becomes "2 hour".
    (rf"\b({WEEKDAY}s?|\d\d?(?:[:.]\d\d)?[ap]m|\d\d?:\d\d|noon) ?- ?(?=\w)", r"\1 to "),
    (rf"(?<=\d) ?({_ANY_UNIT})(?![a-z])", lambda m: f" {_unit_name(m[1])} "),
    # "once a" means "every", and so does "twice a" when both times or days are named.
    (r"\bonce (?:a|an|per|every)\b", "every"),
    (r"\btwice (?:a|per|every)(?= day(?: ,)? at \S+ and )", "every"),
    (r"\btwice (?:a|per|every)(?= (?:week|month)(?: ,)? on (?:the )?\S+ and )", "every"),
    # Amounts in words: "half an hour" becomes "30 minute", and "a day and a half" becomes "1.5 day".
    (r"\bon the half[- ]hour\b", "half past"),
    (r"\b(?:a )?half[- ](?:an )?hour\b", "30 minute"),
    (r"\b(?:a )?quarter[- ](?:of an )?hour\b", "15 minute"),
    (rf"\ban? (?={UNIT}\b|fortnight\b)|(?<=every )(?={UNIT} and a half)", "1 "),
    (rf"\b(\d+) (?:({UNIT}) and a half|and a half ({UNIT})s?)\b", r"\1.5 \2\3"),
    (r"\b(?:(\d{1,3}) )?fortnights?\b", lambda m: f"{int(m[1] or 1) * 2} week"),
    # "second" is an ordinal, not a unit, in "second mon" and "the second".
    (rf"(?<!\d )\bsecond(?= (?:of|and|,|{UNIT}|{WEEKDAY}|{MONTH}))|(?<=the )second\b", "2th"),
    # Repeats: "business day" becomes "weekday", and "every other week" becomes "every 2 week".
    (r"\b(?:business|working|work|week) ?(days?)\b", r"week\1"),
    (r"\bevery (?:single day|day of the week)\b", "every day"),
    (rf"\bevery other (?={UNIT}\b)", "every 2 "),
    (rf"\bevery other (?={WEEKDAY}s?\b|weekends?\b)", "every 2 week "),
    (rf"\bevery (\d+)th (?={UNIT}\b(?! of| in))", r"every \1 "),
    (rf"\bevery (?={PART_OF_DAY}\b)", "every day "),
    (rf"\bthis (?={PART_OF_DAY}\b)", "today "),
    # Clock times: "half past 9am" becomes "9:30am", and "9 o'clock" becomes "at 9".
    (r"\bhalf past (\d\d?)(?=[ap]m\b)", r"\1:30"),
    (r"\b(?:a )?quarter past (\d\d?)(?=[ap]m\b)", r"\1:15"),
    (r"\b(?:a )?quarter past\b", "15 past"),
    (r"\b12(?::00)? ?(noon|midnight)\b", r"\1"),
    (rf"(?<!\S)(?:at )?(\d\d?)(?: ?o['\u2019]?clock\b|(?= (?:in the|at) {PART_OF_DAY}\b))", r"at \1"),
    # The first and the last day of a period.
    (r"\b(?:start|beginning) of\b", "1th of"),
    (r"\bend of\b", "last day of"),
)


def normalize(text: str) -> str:
    """Rewrite `text` so that ordinals end in "th", units are singular, and day and month names are short."""
    text = " ".join(unicodedata.normalize("NFKC", text).lower().split())
    for pattern, replacement in _REWRITES:
        text = " ".join(re.sub(pattern, replacement, text, flags=re.ASCII).split())
    return text
