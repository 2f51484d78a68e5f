"""Reads the values out of a file of secrets, whatever its format."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from tools.secrets.heuristics import (
    has_random_run,
    holds_secret,
    is_certain_secret_name,
    is_placeholder,
    is_stock_value,
    is_switch,
    looks_random,
)

# A line of .env, INI, TOML or YAML, which may be commented out.
_LINE = (
    r"(?m)^[ \t]*+(?P<comment># ?)?(?:export +|- +)?(?P<name>[A-Za-z_][\w.-]*+)(?: *+= *+|: ++)"
    r"""(?:"(?P<double>(?:[^"\\]|\\.){0,8000}+)"|'(?P<single>[^']{0,8000}+)'|(?P<bare>[^\s=].*+))"""
)
_JSON_FIELD = r'"(?P<name>[\w.-]{1,80}+)" *+: *+"(?P<value>(?:[^"\\\n]|\\.){1,8000}+)"'
_NETRC_PASSWORD = r"(?<!\S)password[ \t]+(\S+)"
# A line of .pgpass: `host:port:database:user:password`.
_PGPASS_PASSWORD = r"(?m)^(?:[^:\n#]*+:){4}(.+)"
# A line that is one word, as in a file that holds nothing but a token.
_LONE_VALUE = r"(?m)^(?![#;\[{<-]|\w++ *[=:])(\S{8,}+)$"
# A name whose value is usually no secret, such as `DB_HOST` or `LOG_LEVEL`.
_ORDINARY_NAME = (
    r"(?i)(?:^|[_.-])(?:host(?:name)?s?|port|name|user(?:name)?|env|environment|mode|level|region|zone|type"
    r"|ur[il]|endpoint|domain|origins?|path|dir|file|bucket|model|provider|driver|connection|db|database"
    r"|schema|version|locale|lang|tz|timezone|email|from|title|prefix|module|app|project|image|tag|id"
    r"|queue|topic|backend|engine|format|strategy|algorithm|class|kind|namespace|apiversion|branch|theme)$"
)
_PATH_OR_URL = r"[~.]{0,2}/.*|\w+://.*"
_DATE = r"\d{4}-\d\d-\d\d"
# The scheme, the user and the rest of a URL: all but its password.
_URL_WORDS = r"""(\w{1,20}+)://(\w{0,80}+):[^\s/]{0,200}@([^\s"']{0,200}+)"""
# `api_key`, `clientSecret` and their like, which any code may use as a name.
_USUAL_IDENTIFIER = r"(?i)(?:api|secret|access|auth|client|private)_?(?:key|token|secret)"
_MIN_SECRET_CHARS = 8
_MIN_LONE_WORD_CHARS = 12


@dataclass(frozen=True)
class SecretFileSetting:
    name: str
    value: str
    is_distinctive: bool  # If true, it can be masked wherever it occurs, and not only after its name.


def settings_in(text: str, ordinary_words: Collection[str] = ()) -> Iterator[SecretFileSetting]:
    """Yield the file's settings, except switches and stock values.

    A value that is one of `ordinary_words`, such as the project's name, does not count as distinctive.
    """
    common = common_words(text, ordinary_words)
    for name, value in pairs_in(text):
        if is_switch(value) or (is_stock_value(value) and not is_certain_secret_name(name)):
            continue
        is_distinctive = not is_common(value, common) and _is_distinctive(name, value)
        yield SecretFileSetting(name, value, is_distinctive)


def common_words(text: str, ordinary_words: Collection[str]) -> set[str]:
    """Return `ordinary_words` and the words that `text` uses for something that is no secret, in lower case.

    In `RABBITMQ_PASSWORD=rabbitmq`, the name shows that the password is such a word.
    """
    words = set(ordinary_words)
    for name, value in pairs_in(text):
        if re.search(_ORDINARY_NAME, name):
            words.add(value)
        words.update([name, *name.split("_")])
    for parts in re.findall(_URL_WORDS, text):
        words.update(re.findall(r"\w+", " ".join(parts)))
    return {word.lower() for word in words}


def is_common(value: str, common: Collection[str]) -> bool:
    """Whether ordinary code has it too, so that it must not be masked wherever it stands."""
    if is_stock_value(value) or re.fullmatch(_USUAL_IDENTIFIER, value):
        return True
    return value.lower() in common and not looks_random(value)


def pairs_in(text: str) -> Iterator[tuple[str, str]]:
    """Yield each name and its value. A value of several lines is given line by line.

    The BEGIN and END lines of a private key are left out.
    """
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    for line in re.finditer(_LINE, text):
        if line["comment"] and not line["name"].isupper():  # The comment is prose, not a disabled setting.
            continue
        bare_without_comment = re.split(r"\s#", line["bare"] or "")[0]
        value = line["double"] or line["single"] or bare_without_comment
        for part in re.split(r"\n|\\n", value):
            if not part.startswith("-----"):
                yield line["name"], part.strip()

    for field in re.finditer(_JSON_FIELD, text):
        if "-----" not in field["value"]:
            yield field["name"], field["value"]

    for pattern in (_NETRC_PASSWORD, _PGPASS_PASSWORD, _LONE_VALUE):
        for value in re.findall(pattern, text):
            yield "password", value


def _is_distinctive(name: str, value: str) -> bool:
    """Whether the value is unusual enough to be masked wherever it occurs."""
    if is_stock_value(value) or is_placeholder(value) or value.startswith("${"):
        return False
    if has_random_run(value):
        return True
    if holds_secret(name, value):
        return len(value) >= _MIN_SECRET_CHARS or not (value.isalpha() or value.isdigit())
    if re.search(_ORDINARY_NAME, name) or re.fullmatch(_PATH_OR_URL, value) or re.fullmatch(_DATE, value):
        return False
    is_word = value.isalpha() or re.fullmatch(r"[\d.]+", value)
    min_chars = _MIN_LONE_WORD_CHARS if is_word else _MIN_SECRET_CHARS
    return len(value) >= min_chars
