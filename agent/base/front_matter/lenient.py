"""Reads front matter one key at a time, so that it need not be valid YAML.

Skills, command files and Cursor's rules often are not, as with `globs: *.py` or a colon in a description.
"""

import re
import textwrap
from dataclasses import dataclass

_MAX_YAML_CHARS = 8_000

# A key, perhaps in quotes, and its colon at the start of a line. The scheme of a URL is not a key.
_KEY = re.compile(r"""(?m)^["']?([A-Za-z_][\w.-]*)["']?[ \t]*:(?!//)""")
# The `|` or `>` with which YAML begins a text of several lines.
_BLOCK_INDICATOR = re.compile(r"\A\s*[|>][+-]?[ \t]*\n")
_COMMENT_LINE = re.compile(r"\n[ \t]*#.*")
# Control characters, marks that reorder text, surrogates and invisible tag characters.
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e0fff]")


@dataclass(frozen=True)
class KeyLines:
    key: str  # In lower case, with `-` for `_`.
    text: str  # The key's own line as it was written, and all lines up to the next key.


def split_by_key(source: str) -> list[KeyLines]:
    """Cut front matter into one piece for each key. What comes before the first key is left out."""
    source = textwrap.dedent(source)
    matches = list(_KEY.finditer(source))
    ends = [match.start() for match in matches[1:]] + [len(source)]
    return [
        KeyLines(key=match[1].lower().replace("_", "-"), text=source[match.start() : end])
        for match, end in zip(matches, ends, strict=False)
    ]


def text_before_keys(source: str) -> str:
    """Return what stands above the first key, which is usually comments."""
    return _KEY.split(textwrap.dedent(source), maxsplit=1)[0]


def raw_values(source: str) -> dict[str, str]:
    """Map each key to all the text that follows its colon. If a key is repeated, the last one counts."""
    return {lines.key: _KEY.sub("", lines.text, count=1) for lines in split_by_key(source)}


def read_text(raw_value: str) -> str:
    """Return a value as one line of text. A quoted value or a block is read as YAML, if it is valid."""
    if raw_value.lstrip().startswith(("'", '"', "|", ">")):
        parsed = _parse_yaml_string(raw_value)
        if parsed is not None:
            return to_one_line(parsed)
    return read_literal_text(raw_value)


def read_literal_text(raw_value: str) -> str:
    """Return a value as one line, with any quotes, colons and hashes in it. Comment lines are dropped."""
    text = _BLOCK_INDICATOR.sub("", raw_value)
    return to_one_line(_COMMENT_LINE.sub("", text))


def read_word(raw_value: str) -> str:
    """Return a short value, such as a name or `true`, without the comment that may follow it."""
    return read_text(raw_value).partition(" #")[0].strip()


def to_one_line(text: str) -> str:
    """Replace each run of white space and unprintable characters with one space."""
    return " ".join(_UNPRINTABLE.sub(" ", text).split())


def _parse_yaml_string(raw_value: str) -> str | None:
    """Return None if the value is not a valid YAML string, as with a quote inside quotes."""
    import yaml  # It is slow to import.

    try:
        value = yaml.load(f"key: {raw_value[:_MAX_YAML_CHARS]}", yaml.BaseLoader)["key"]
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError):
        return None
    return value if isinstance(value, str) else None
