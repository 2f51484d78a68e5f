"""Finds secrets in text and masks them: `mask` for logs and errors, a `Masker` for what may hold code."""

import asyncio
import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Literal
from urllib.parse import quote, unquote

if TYPE_CHECKING:
    from agent.host import Host

# How much of a text is from a .env file, beside the lines that begin with its name, as in a search.
Share = Literal["all", "some", "none"]

_MASK = "[masked]"

# The patterns stay text, which `re` compiles at first use, since every start imports this file.
_SHORTEST_SECRET = 8
# Of a word, in text that may be escaped, in a URL or coloured.
_START = r"(?:\b|(?<=\\[nrt])|(?<=%[0-9A-F]{2})|(?<=\[[mK])|(?<=[\[;]\dm)|(?<=[\[;]\d\dm))"
_URL_PASSWORD = r"""(?!\d+[?#,'])[^/\s"]{1,2000}(?=@)"""  # and no port
_SHAPES = (
    rf"{_START}(?:sk-(?!ecdsa-|ssh-)|gsk_|xai-|gh[pousr]_|github_pat_|xox[abprs]-|hf_|AKIA|AIza)[\w-]{{16,}}"
    r"|(?<=[Bb]earer )[\w.~+/=-]{8,}"
    rf"|(?<=://)[^/\s:@]{{1,200}}:{_URL_PASSWORD}"
    r"|(?<=[?&]key=)[\w-]{8,}"
)
_MORE_SHAPES = (
    rf"{_START}(?:(?:[sr]k_(?:live|test)_|whsec_|glpat-|hch-|tvly-|xapp-|ya29\.|pypi-Ag)[\w-]{{16,}}"
    r"|AGE-SECRET-KEY-1\w{50,}|npm_[A-Za-z0-9]{36}|ASIA[A-Z0-9]{16}\b|SG\.[\w-]{22}\.[\w-]{43}"
    r"|(?<!-)eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*)"
    rf"|(?<=://)(?::{_URL_PASSWORD}|[\w-]{{20,200}}(?=@))"
    r"""|(?:(?<= -u )|(?<= --user ))[\w.@-]{1,200}:(?=[^\s"']{0,200}\d)[^\s"'$]{8,}"""
    r"""|(?<=[Cc]ookie: )[\w.-]{1,80}=[\w%.+/=-]{16}[^\n"'\\]*"""
    r"|(?:(?<=[Aa]uthorization: [Tt]oken )|(?<=[Aa]uthorization: Bot ))[\w.-]{16,}"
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
    r"(?i)(?:secret|token|passw(?:or)?d|passphrase|credential|(?<=[_-])(?:pass|pwd|pat)|^(?-i:pass|Pwd)"
    r"|(?:api|secret|access|account|private|auth|signing|encryption|master|license)[_-]?key)"
    r"(?:_(?:base|prod|production|staging|dev|test)|s?_\d+)?$"
)
_LIKELY_NAME = r"(?i)(?:^|[_-])(?:(?:api)?keys?|token|auth|cookie)(?:[_-]|$)|secret|passw|credential"
_FAIRLY_SURE_NAME = r"(?i)(?:^|[_-])(?:auth|authorization|sig|key-data)$|secret"
_PASSWORD_NAME = r"(?i)(?:passw(?:or)?d|passphrase|secret|(?:api|secret)[_-]?key)$"
# It takes only the name, so that a harmless value is searched too.
_ASSIGNMENT = (
    r"(?<![\w-])(?P<name>(?=[\w-]{0,80}?(?i:key|token|secret|pass|pwd|_pat|credential|auth|sig))[\w-]{1,80}+)"
    r"""(?=(?:\\?["']\]?)?(?P<sign>"""
    r"(?:: ?[\w&|\[\] ]{1,30}?)?[ \t]{1,40}(?::=|=>|=)[ \t]{0,40}+|:= ?|=> ?|= (?=\S)|=|>|[ \t]?:[ \t]{0,40}+"
    r"""|[\s\d,]{1,60}+"?[Vv]alue"?[:=] ?|(?<=["']), ?| {1,20}+)"""
    r"""(?:[br]?(?P<quote>\\?["'`]))?"""
    r"""(?P<value>(?(quote)(?:(?!(?P=quote))\\?.){1,200}+|[^\s"'`\\&=][^\s"'`\\&]{0,200}+)))"""
)
_REST_OF_WORD = r"""(?:[^\s"'`\\&]|&(?![&\s]|[\w.\[\]-]{1,80}=))*+"""
_TEMPLATE = r"[<{].*|[$%].{0,3}|\$[A-Za-z_({].*|%[(\w].*[s%]|.*(?:\{[\w.]*\}|<\w+>).*|\[[A-Za-z]+\].*"
_EXPRESSION = (
    r"[$<{(\[%*~/].*|\.\.?[/.].*|[\w.]+\)*[(\[].*|[A-Za-z_][\w.]*[,:)\]}][,;:)\]}]*|[A-Za-z_]+(?:\.\w+)+;?"
)
# What may have a long, mixed word in it, and is still no key.
_LONG_EXPRESSION = r"[\w.]*[(\[{<].*|\$\{.*|[\w.]*(?:Key|Token)\W*"
_STOCK = (
    r"(?i)true|false|yes|no|on|off|none|null|\d{1,5}|password|postgres|changeme|required|optional|disabled"
    r"|str|string|bytes|bool|boolean|text"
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
        kept, place = [], 0
        for start, end in _assigned(text):
            kept.append(text[place:start])
            place = end
        return _MASK.join([*kept, text[place:]])

    def beside(self, name: str, text: str) -> str:
        """For `text` that is the value of a field called `name`."""
        field = f"{name}: {json.dumps(text[:100])}"
        return _MASK if next(_assigned(field), None) == (len(name) + 3, len(field) - 1) else self(text)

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
    named += [
        ("secret", host.environ.get(hook.variable(name), "")) for name, hook in settings.webhooks.items()
    ]
    for server in settings.mcp_servers.values():
        named += [*server.env.items(), *server.headers.items()]
        named += [("secret", server.oauth.client_secret or "")] if server.oauth else []
    values = [value.strip() for name, value in named if _holds_secret(name, value.strip())]
    several = [each.strip() for value in values for each in value.split(",") if _is_random(each.strip())]
    stored = [*host.credentials.secrets]
    return Masker([*stored, *map(unquote, stored), *values, *several])  # a webhook's is stored quoted


def assigned_secrets(text: str) -> Iterator[str]:
    """The values that `text` gives to names of secrets, and that could be nothing else where they recur."""
    return filter(_is_random, (text[start:end] for start, end in _assigned(text)))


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


def _is_key(value: str) -> bool:
    """Whether it is too long and too mixed to be a name."""
    runs = re.findall(r"[A-Za-z0-9]{16,}", value)
    return any(re.search(r"\d[A-Za-z]+\d", run) for run in runs) and not re.search(r"\s|://", value)


def _holds_secret(name: str, value: str) -> bool:
    if re.search(_SURE_NAME, name):
        return not re.fullmatch(rf"{_STOCK}|~?(?:/[\w.-]{{1,20}})+|\$\{{.*", value)
    return bool(re.search(_LIKELY_NAME, name)) and _is_random(value)


def _assigned(text: str) -> Iterator[tuple[int, int]]:
    """Where the literals stand that are given to secrets' names. Each is judged by its start."""
    end = 0
    for match in re.finditer(_ASSIGNMENT, text):
        if match.start() < end or not _assigns_secret(match):
            continue
        start, mark = match.start("value"), re.escape(match["quote"] or "")
        rest = rf"(?:(?!{mark})\\?.)*+" if mark else r"[^\s<]*" if match["sign"] == ">" else _REST_OF_WORD
        value = re.compile(rest).match(text, start)
        assert value
        end = start + len(value[0] if mark else value[0].rstrip(",;)]}") or value[0])
        yield start, end


def _assigns_secret(match: re.Match[str]) -> bool:
    name, sign, value, mark = match.group("name", "sign", "value", "quote")
    is_quoted, is_sure = bool(mark), bool(re.search(_SURE_NAME, name))
    is_upper = name.lstrip("-n").isupper()  # the n is that of an escape
    after = match.string[match.end("value") : match.end("value") + 2]
    if mark and len(value) < 200 and not after.startswith(mark):  # that mark ended a string
        return False
    if sign == ">" and "</" in value:
        value, is_quoted = value.partition("</")[0], True
    if _is_key(value) and (is_quoted or not re.fullmatch(_LONG_EXPRESSION, value)):
        return (
            is_sure or (is_upper and (is_quoted or sign == "=")) or bool(re.search(_FAIRLY_SURE_NAME, name))
        )
    if not is_sure or re.fullmatch(_TEMPLATE if is_quoted else _EXPRESSION, value):
        return False
    if is_upper and sign == "=":  # as in a shell
        return _holds_secret(name, value.rstrip(";"))
    if not sign.strip(" ,") or (sign == ">" and not is_quoted):  # as likely to be prose or a list
        return (name.startswith("--") or (is_upper and is_quoted)) and _is_random(value)
    if is_quoted:
        return _is_random(value) or _is_password(name, value)
    if sign.strip() == ":" and after[:1] in "\r\n" and re.fullmatch("[a-z][a-z0-9]*", value):  # as in YAML
        return _is_random(value) or (is_upper and _is_password(name, value))
    return _is_random(value) and not re.fullmatch(r"[A-Za-z_][\w.]*;?", value)


def _is_password(name: str, value: str) -> bool:
    """Whether a plain word is one, and neither a label nor the name of a field."""
    is_word = re.fullmatch(r"[!-~]{4,}", value) and not re.search(r"(?i)pass|secret|key|^\W+$", value)
    return bool(is_word and re.search(_PASSWORD_NAME, name)) and _holds_secret(name, value)
