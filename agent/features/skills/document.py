"""A SKILL.md or a command file. Many have front matter that is not YAML, so each key is read on its own."""

import json
import re
import textwrap
from dataclasses import dataclass

from agent.base.errors import ConfigError
from tools.base.encoding_detection import decode_text

MAIN_FILE_NAME = "SKILL.md"
MAX_FILE_BYTES = 256_000

_FRONT = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_KEY = re.compile(r"""(?m)^["']?([A-Za-z_][\w.-]*)["']?[ \t]*:(?!//)""")
_NO_TEXT = re.compile("[\0-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e0fff]")
_MOST_NAME, _MOST_DESCRIPTION, _MOST_HINT, _MOST_YAML = 64, 1024, 100, 8_000
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True)
class SkillDocument:
    name: str  # empty if it gives none
    description: str
    body: str
    hint: str
    needs: str  # of the machine, in its author's words
    is_for_model: bool
    is_for_user: bool


def parse_document(data: bytes) -> SkillDocument:
    """Raises ConfigError, to which the caller adds the file's name."""
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"it has over {MAX_FILE_BYTES:,} bytes; move some of it to other files")
    if (text := decode_text(data)) is None:
        raise ConfigError("it is not a text file")
    front, body = _split(text.encode(errors="replace").decode())
    fields = {key: _KEY.sub("", lines, count=1) for key, lines in _blocks(front)}
    first_line = next((line for line in body.split("\n") if re.search(r"\w", line)), "")
    if not (description := _value(fields.get("description", "")) or _one_line(first_line).lstrip("# ")):
        raise ConfigError("it has neither a description nor any text")
    return SkillDocument(
        name=normalize_name(_word(fields.get("name", ""))),
        description=shorten(description, _MOST_DESCRIPTION),
        body=body,
        hint=shorten(_value(fields.get("argument-hint", "")), _MOST_HINT),
        needs=shorten(_value(fields.get("compatibility", "")), _MOST_DESCRIPTION),
        is_for_model=not _truth(fields, "disable-model-invocation", usual=False),
        is_for_user=_truth(fields, "user-invocable", usual=True),
    )


def rewrite_document(text: str, name: str, description: str | None, body: str | None) -> str:
    """`text` with the parts that are given, and with all its other keys."""
    front, old_body = _split(text)
    blocks = _blocks(front) or [("name", f"name: {name}\n")]
    if description is not None:
        line = ("description", f"description: {json.dumps(_one_line(description), ensure_ascii=False)}\n")
        blocks = [line if key == "description" else (key, lines) for key, lines in blocks]
        blocks += [line] * (line not in blocks)
    comments = _KEY.split(front, maxsplit=1)[0]
    front = comments + "".join(lines for _, lines in blocks)
    return f"---\n{front}---\n\n{(old_body if body is None else body).strip()}\n"


def is_main_file(name: str) -> bool:
    return name.lower() == MAIN_FILE_NAME.lower()


def normalize_name(text: str) -> str:
    """What can follow a slash, and name a folder."""
    return re.sub(r"\W+", "-", text.lower()).strip("-")[:_MOST_NAME].rstrip("-")


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1].rstrip()}…"


def _split(text: str) -> tuple[str, str]:
    if front := _FRONT.match(text):
        return textwrap.dedent(front[1]), text[front.end() :].strip()
    if re.match(r"\s*---[ \t]*\n", text):
        raise ConfigError("its front matter has no closing line of ---")
    return "", text.strip()


def _blocks(front: str) -> list[tuple[str, str]]:
    """Each key, with all its lines."""
    keys = list(_KEY.finditer(front))
    ends = [*(key.start() for key in keys[1:]), len(front)]
    return [
        (key[1].lower().replace("_", "-"), front[key.start() : end])
        for key, end in zip(keys, ends, strict=False)
    ]


def _value(source: str) -> str:
    """Unquoted text counts as it stands, though YAML would stop at a colon or a hash in it."""
    if source.lstrip().startswith(("'", '"', "|", ">")) and (read := _as_yaml(source)) is not None:
        return _one_line(read)
    source = re.sub(r"\A\s*[|>][+-]?[ \t]*\n", "", source)
    return _one_line(re.sub(r"\n[ \t]*#.*", "", source))


def _as_yaml(source: str) -> str | None:
    import yaml  # slow to import

    try:
        value = yaml.load(f"key: {source[:_MOST_YAML]}", yaml.BaseLoader)["key"]
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError):
        return None  # as with a quote inside quotes
    return value if isinstance(value, str) else None


def _word(source: str) -> str:
    return _value(source).partition(" #")[0].strip()


def _one_line(text: str) -> str:
    return " ".join(_NO_TEXT.sub(" ", text).split())


def _truth(fields: dict[str, str], key: str, *, usual: bool) -> bool:
    if (word := _word(fields.get(key, "")).lower()) and word not in _TRUTHS:
        raise ConfigError(f"its key {key} must be true or false")
    return _TRUTHS.get(word, usual)
