"""Parses and rewrites a SKILL.md or a command file."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from agent.base.errors import ConfigError
from agent.base.front_matter import lenient
from agent.base.front_matter.block import FrontMatter, has_opening_line, split_front_matter
from tools.base.encoding_detection import decode_text

MAIN_FILE_NAME = "SKILL.md"
MAX_FILE_BYTES = 256_000

_MAX_NAME_CHARS = 64
_MAX_DESCRIPTION_CHARS = 1024
_MAX_HINT_CHARS = 100
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True)
class SkillDocument:
    name: str  # It is empty if the front matter gives none.
    description: str
    body: str
    hint: str  # What to type after the slash command.
    needs: str  # What the skill needs of the machine, in its author's words.
    is_for_model: bool  # Whether the model may load it by itself.
    is_for_user: bool  # Whether it is a slash command.


def parse_document(data: bytes) -> SkillDocument:
    """Parse a file's contents. Raises ConfigError, to whose message the caller adds the file's name."""
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"it has over {MAX_FILE_BYTES:,} bytes; move some of it to other files")
    text = decode_text(data)
    if text is None:
        raise ConfigError("it is not a text file")

    front_matter = _split(text.encode(errors="replace").decode())  # The round trip replaces surrogates.
    values = lenient.raw_values(front_matter.source)
    description = lenient.read_text(values.get("description", "")) or _first_line(front_matter.body)
    if not description:
        raise ConfigError("it has neither a description nor any text")

    return SkillDocument(
        name=normalize_name(lenient.read_word(values.get("name", ""))),
        description=shorten(description, _MAX_DESCRIPTION_CHARS),
        body=front_matter.body,
        hint=shorten(lenient.read_text(values.get("argument-hint", "")), _MAX_HINT_CHARS),
        needs=shorten(lenient.read_text(values.get("compatibility", "")), _MAX_DESCRIPTION_CHARS),
        is_for_model=not _read_boolean(values, "disable-model-invocation", default=False),
        is_for_user=_read_boolean(values, "user-invocable", default=True),
    )


def rewrite_document(text: str, name: str, description: str | None, body: str | None) -> str:
    """Return `text` with a new description and body. None keeps the old one, and all other keys are kept.

    `name` is written only if `text` has no keys yet.
    """
    old = _split(text)
    keys = lenient.split_by_key(old.source) or [lenient.KeyLines("name", f"name: {name}\n")]

    if description is not None:
        quoted = json.dumps(lenient.to_one_line(description), ensure_ascii=False)
        new_lines = lenient.KeyLines("description", f"description: {quoted}\n")
        keys = [new_lines if lines.key == "description" else lines for lines in keys]
        if new_lines not in keys:
            keys.append(new_lines)

    source = lenient.text_before_keys(old.source) + "".join(lines.text for lines in keys)
    new_body = old.body if body is None else body
    return f"---\n{source}---\n\n{new_body.strip()}\n"


def is_main_file(name: str) -> bool:
    """Whether `name` is SKILL.md, in any letter case."""
    return name.lower() == MAIN_FILE_NAME.lower()


def normalize_name(text: str) -> str:
    """Make a name that can follow a slash and name a folder: "My Skill!" becomes "my-skill"."""
    hyphenated = re.sub(r"\W+", "-", text.lower()).strip("-")
    return hyphenated[:_MAX_NAME_CHARS].rstrip("-")


def shorten(text: str, max_chars: int) -> str:
    if len(text) <= max_chars:
        return text
    return f"{text[: max_chars - 1].rstrip()}…"


def _split(text: str) -> FrontMatter:
    """Split off the front matter, which is empty if there is none. Raises ConfigError if it is not closed."""
    if front_matter := split_front_matter(text):
        return front_matter
    if has_opening_line(text):
        raise ConfigError("its front matter has no closing line of ---")
    return FrontMatter(source="", lines_before=0, body=text.strip())


def _first_line(body: str) -> str:
    """Return the first line that has a word in it, without the hashes of a heading."""
    for line in body.split("\n"):
        if re.search(r"\w", line):
            return lenient.to_one_line(line).lstrip("# ")
    return ""


def _read_boolean(raw_values: Mapping[str, str], key: str, *, default: bool) -> bool:
    word = lenient.read_word(raw_values.get(key, "")).lower()
    if not word:
        return default
    if word not in _BOOLEANS:
        raise ConfigError(f"its key {key} must be true or false")
    return _BOOLEANS[word]
