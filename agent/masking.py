"""Finds secrets in text and masks them: `mask` for logs and errors, a `Masker` for what may hold code."""

import asyncio
import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Literal
from urllib.parse import quote

if TYPE_CHECKING:
    from agent.host import Host

# How much of a text is from a .env file, beside the lines that begin with its name, as in a search.
Share = Literal["all", "some", "none"]

_MASK = "[masked]"

# The patterns stay text, which `re` compiles at first use, since every start imports this file.
_SHORTEST_SECRET = 8
_START = r"(?:\b|(?<=\\[nrt]))"  # of a word, in text that may be escaped
_SHAPES = (
    rf"{_START}(?:sk-|gsk_|xai-|gh[pousr]_|github_pat_|xox[abprs]-|hf_|AKIA|AIza)[\w-]{{16,}}"
    r"|(?<=[Bb]earer )[\w.~+/=-]{8,}"
    r"|(?<=://)[^/\s:@]{1,200}:[^/\s@]{1,200}(?=@)"
    r"|(?<=[?&]key=)[\w-]{8,}"
)
_MORE_SHAPES = (
    rf"{_START}(?:(?:[sr]k_(?:live|test)_|whsec_|glpat-|hch-|tvly-|xapp-|ya29\.|pypi-Ag)[\w-]{{16,}}"
    r"|npm_[A-Za-z0-9]{36}|ASIA[A-Z0-9]{16}\b|SG\.[\w-]{22}\.[\w-]{43}"
    r"|(?<!-)eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*)"
    r"|(?<=://):[^/\s@]{1,200}(?=@)"
    r"|(?<=[Aa]uthorization: Basic )[A-Za-z0-9+/=]{8,}"
    r"|(?<=hooks\.slack\.com/services/)[\w/]{20,}|(?<=discord\.com/api/webhooks/)[\w/-]{20,}"
)
# What only looks like one of those: hf_hub_download_file, "Bearer authentication", {user}:{password}.
_WORDS = r"(?:[a-z]{1,14}[_.-])*[a-z]{1,14}\.?|[A-Z]+(?:_[A-Z]+)+|[^:]*:(?:\$\{?\w+\}?|\{.*\}|<.*>|%.*s|\*+)"

_EDGE = r"-----{} [A-Z0-9 ]{{0,20}}PRIVATE KEY(?: BLOCK)?-----"
_BEGIN, _END = _EDGE.format("BEGIN"), _EDGE.format("END")
_KEY_BLOCK = rf"{_BEGIN}((?:(?!-----[BE])[^(){{}}$;])*+){_END}"
_KEY_LINE = r"(?<![A-Za-z0-9+/])(?=[a-z0-9+/]*[A-Z])[A-Za-z0-9+/]{60,}=*"

_SURE_NAME = (
    r"(?i)(?:secret|token|passw(?:or)?d|passphrase|credential|(?<=[_-])(?:pass|pwd|pat)"
    r"|(?:api|secret|access|private|auth|signing|encryption|master|license)[_-]?key)(?:_base|s?_\d+)?$"
)
_LIKELY_NAME = r"(?i)(?:^|[_-])(?:(?:api)?keys?|token|auth|cookie)(?:[_-]|$)|secret|passw|credential"
_ASSIGNMENT = (
    r"(?<![\w-])(?P<name>(?=[\w-]{0,80}?(?i:key|token|secret|pass|pwd|_pat|credential))[\w-]{1,80}+)"
    r"""\\?["']?(?P<sign>=| ?: ?| {0,20}:?= )(?P<quote>\\?["'])?"""
    r"""(?P<value>(?(quote)(?:(?!(?P=quote)).){1,500}+(?=(?P=quote))|[^\s"'`\\&=][^\s"'`\\&]{0,500}+))"""
)
_EXPRESSION = r"[$<{(\[%*~/].*|\.\.?[/.].*|[\w.]+[(\[].*|[A-Za-z_][\w.]*[,;:)\]}]+|[A-Za-z_]+(?:\.\w+)+"
_STOCK = (
    r"(?i)true|false|yes|no|on|off|none|null|\d{1,5}|password|postgres|changeme|required|optional|disabled"
)
_DOTENV_NAME = (
    r"(?i)(?:(?<![\w.])\.env(?:rc|(?:\.[\w-]++)++)?|(?<=\w)(?<!process)(?<!meta)(?<!self)\.env)"
    r"(?![\w/(\[-]|\.\w)(?<!example)(?<!sample)(?<!template)(?<!dist)(?<!defaults)"
)
# After a line's number from read_file, its place from a search, or its mark in a diff.
_DOTENV_LINE = (
    r"(?m)^\ufeff?(?: *\d+\t|(?P<file>[^\s:=]{1,300}):(?:\d+:)?|\d+:|[+-])?\ufeff?[ \t]*+"
    r"""(?:# ?)?(?:export +)?(?P<name>[A-Za-z_][\w.-]*+)(?P<sign> *+= *+)"""
    r"""(?P<value>"(?:[^"\\]|\\.){0,8000}+"|'[^']{0,8000}+'|[^\s=].*+)"""
)


def mask(text: str, secrets: Collection[str]) -> str:
    """`text` without the known `secrets`, or anything in the shape of a key."""
    return re.sub(_SHAPES, _MASK, _without(text, _longest_first(secrets)))


class Masker:
    """Masks more kinds of secret than `mask` does, and spares the code and prose that only look like one."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = frozenset(secrets)
        self._spellings = _longest_first({each for secret in self._secrets for each in _spellings(secret)})

    def __call__(self, text: str) -> str:
        if "PRIVATE KEY" in text:
            text = _without_private_keys(text)
        text = _without(text, self._spellings)
        text = re.sub(
            f"{_SHAPES}|{_MORE_SHAPES}", lambda m: m[0] if re.fullmatch(_WORDS, m[0]) else _MASK, text
        )
        return re.sub(_ASSIGNMENT, lambda m: _without_value(m) if _assigns_secret(m) else m[0], text)

    def knowing(self, secrets: Iterable[str]) -> "Masker":
        return Masker([*self._secrets, *secrets])


async def masker_for(host: "Host") -> Masker:
    """One that knows the stored keys, and the secrets of the environment and settings. Raises ConfigError."""
    await asyncio.to_thread(host.credentials.load_all)
    settings = (await host.settings()).settings
    named = [*host.environ.items()]
    named += [
        ("api_key", host.environ.get(each.key_variable or "", "")) for each in settings.providers.values()
    ]
    for server in settings.mcp_servers.values():
        named += [*server.env.items(), *server.headers.items()]
        named += [("secret", server.oauth.client_secret or "")] if server.oauth else []
    values = [value.strip() for name, value in named if _holds_secret(name, value.strip())]
    several = [each.strip() for value in values for each in value.split(",") if _is_random(each.strip())]
    return Masker([*host.credentials.secrets, *values, *several])


def assigned_secrets(text: str) -> Iterator[str]:
    """The values that `text` gives to names of secrets, and that could be nothing else where they recur."""
    for match in re.finditer(_ASSIGNMENT, text):
        if _assigns_secret(match) and _is_random(match["value"]):
            yield match["value"]


def names_dotenv(text: str) -> bool:
    return re.search(_DOTENV_NAME, text) is not None


def mask_dotenv(text: str, secrets: set[str], share: Share) -> str:
    """`text` without the values of a .env file, whatever their names. Adds those like keys to `secrets`."""

    def is_of_dotenv(line: re.Match[str]) -> bool:
        if line["file"]:
            return names_dotenv(line["file"])
        return share == "all" or (share == "some" and line["name"].isupper() and line["sign"] == "=")

    def masked(line: re.Match[str]) -> str:
        value = re.sub(r"""(?s)(["'])(.*)\1$|(.*?)(?:\s#.*)?$""", r"\2\3", line["value"], count=1).strip()
        if not is_of_dotenv(line) or re.fullmatch(_STOCK, value):
            return line[0]
        if _holds_secret(line["name"], value) or (_is_random(value) and re.search(r"[^\W_]{16}", value)):
            secrets.add(value)
        secrets.update(filter(_is_random, re.findall(r"://[^/\s:@]*:([^/\s@]+)@", value)))
        return _without_value(line) if value else line[0]

    return re.sub(_DOTENV_LINE, masked, text) if share != "none" or names_dotenv(text) else text


def _longest_first(secrets: Collection[str]) -> list[str]:
    return sorted((each for each in secrets if len(each) >= _SHORTEST_SECRET), key=len, reverse=True)


def _without(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, _MASK)
    return text


def _spellings(secret: str) -> set[str]:
    """As it is, in a URL, and in JSON, which may itself be in JSON."""
    if len(secret) < _SHORTEST_SECRET:
        return set()
    escaped = {json.dumps(secret, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}
    escaped |= {each.replace("/", r"\/") for each in escaped}
    twice = {json.dumps(each, ensure_ascii=False)[1:-1] for each in escaped}
    return {secret, quote(secret, safe="", errors="replace"), *escaped, *twice}


def _without_private_keys(text: str) -> str:
    text = re.sub(_KEY_BLOCK, lambda m: _MASK if re.search("[A-Za-z0-9+/]{12}", m[1]) else m[0], text)
    is_cut = re.search(f"{_BEGIN}|{_END}", text)
    return re.sub(_KEY_LINE, _MASK, text) if is_cut else text


def _without_value(match: re.Match[str]) -> str:
    return match.string[match.start() : match.start("value")] + _MASK


def _is_random(value: str) -> bool:
    """Whether it has letters and digits, and is neither a sentence nor a place."""
    return bool(re.fullmatch(r"(?=\D*\d)(?=[^A-Za-z]*[A-Za-z])(?![/~.$]|\w+://|\w:\\)\S{8,}", value))


def _holds_secret(name: str, value: str) -> bool:
    if re.search(_SURE_NAME, name):
        return not re.fullmatch(rf"{_STOCK}|~?(?:/[\w.-]{{1,20}})+|\$\{{.*", value)
    return bool(re.search(_LIKELY_NAME, name)) and _is_random(value)


def _assigns_secret(match: re.Match[str]) -> bool:
    name, value, is_sure = match["name"], match["value"], re.search(_SURE_NAME, match["name"])
    if re.fullmatch(r"[$<{%].*|.*\$?\{\w*\}.*|\[masked\].*" if match["quote"] else _EXPRESSION, value):
        return False
    is_long = _is_random(value) and bool(re.search(r"[^\W_]{16}", value) and re.search(r"\d\D+\d", value))
    if name.lstrip("-n").isupper() and match["sign"] == "=":  # as in a shell; the n is that of an escape
        return _holds_secret(name, value) if is_sure else is_long
    if not is_sure:
        return is_long and name.isupper() and bool(match["quote"])
    could_be_name = not match["quote"] and re.fullmatch(r"[A-Za-z_][\w.]*", value)
    return is_long if could_be_name else _is_random(value)
