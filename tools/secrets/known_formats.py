"""Finds the secrets that are told by their own look: tokens, private keys, and passwords in URLs."""

import re
from collections.abc import Iterator

from tools.secrets.heuristics import has_random_run, is_camel_case, is_placeholder, looks_like_key
from tools.secrets.passwords import is_template
from tools.secrets.spans import Span

# The lengths are under the real ones, so that a token is still found where output was cut in it.
_TOKEN = (
    r"(?:sk-(?!ecdsa-|ssh-)|sk_live_|sk_test_|rk_live_|rk_test_|whsec_|gsk_|xai-|hf_|hch-|tvly-|pplx-|nvapi-"
    r"|gh[pousr]_|github_pat_|gl(?:pat|ptt|dt|rt|cbt|oas|soat)-|glsa_|glc_|npm_|pypi-Ag|rubygems_|dckr_pat_"
    r"|xox[abeprs]-|xapp-|AIza|ya29\.|GOCSPX-|do[opr]_v1_|shp(?:at|ca|pa|ss)_|sq0(?:atp|csp)-|lin_api_|ntn_"
    r"|sbp_|sb_secret_|sntry[su]_|hv[sb]\.|dp\.(?:pt|st|sa)\.|PMAK-|NRAK-|ATATT3|figd_|pul-|r8_|lsv2_|tskey-"
    r"|xkeysib-|pscale_(?:tkn|pw)_|AGE-SECRET-KEY-1)(?P<body>[\w-]{10,}+)"
    r"|A[KS]IA[A-Z0-9]{16,}+|dapi[0-9a-f]{32}|SG\.[\w-]{22}\.[\w-]{43}"
    # A Discord bot's token:
    r"|[MNO](?<![\w-].)[\w-]{23,27}\.[\w-]{6}\.(?=[\w-]{0,37}\d)[\w-]{27,38}(?![\w-])"
    r"|1//0[\w-]{40,}+"  # Google's refresh token
    r"|eyJ(?<![\w-]eyJ)[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+"
)
# What may stand before a word in text that is escaped, in a URL or coloured.
_ESCAPE = r"(?:\\[nrt]|%[0-9A-F]{2}|\[[\d;]*[mK])\Z"
_HASH = r"sha\d+[=-][\w-]*\Z"  # in base64 for URLs, which has a token's prefix now and then
_CHARS_BEFORE = 60
_NAME = r"(?:[a-z]{1,14}\d{0,3}[_.-])*[a-z]{1,14}\d{0,3}[_.-]?|[A-Z]+(?:_[A-Z]+)+"
_REFERENCE = r"\$[A-Za-z_]+|\$?\{.*\}|<[A-Za-z_-]*|<.*>\]*|\[.*\]|\].*|%.*s|#\{.*|.*['`] ?\+.*"
_STOCK_PASSWORD = r"(?i)pass(?:word|wd)?|pwd|token|postgres|x-oauth-basic|x+|\W+"

_URL_LOGIN = (
    r"""://(?P<user>[^/\s:@"]{0,200}+)"""
    r"""(?::(?!\d+[?#,'\[])(?P<password>[^/\s"]{1,2000}(?=@(?!sha256:))|[^/\s"@\[]{1,200}+(?=\n?\[cut))|(?=@))"""
)
# Each begins with fixed text, which `re` finds many times faster than it tries a choice.
_IN_CONTEXT = (
    r"earer (?<=[Bb]earer )(?P<value>[\w.~+/=-]{8,})",
    r"""uthorization["']?\]? ?[:=,] ?["']?(?i:token|bot|basic) (?P<value>[\w.+/=-]{8,})""",
    r"AUTHORIZATION: (?i:basic) (?P<value>[\w.+/=-]{8,})",
    r"Key=(?:(?<=AccountKey=)|(?<=SharedAccessKey=))(?P<value>[A-Za-z0-9+/]{40,}+=*)",  # Azure
    r"_auth(?<![\w.(]_auth)(?:Token)?=(?P<value>[\w+/=.-]{8,}+)(?![,()\[])",  # .npmrc
    r"key=(?<=[?&]key=)(?P<value>[\w-]{8,})",
    r""" -(?:u|-user) [\w.@-]{1,200}:(?=[^\s"']{0,200}\d)(?P<value>[^\s"'$]{8,})""",
    r"""ookie: (?P<value>[\w.-]{1,80}=(?![A-Z]+_[A-Z]+_)[\w%.+/=-]{16}[^\n"'\\]*)""",
    r""" is (?:(?<=assword is )|(?<=ecret is )|(?<=oken is )|(?<=API key is ))["'`]?"""
    r"(?P<value>(?=[^\s\d]{0,80}\d)(?=[^\sa-z]{0,80}[a-z])[\w+!@#%^&*=-]{8,})",
    r"hooks\.slack\.com/services/(?P<value>[\w/]{20,})",
    r"discord\.com/api/webhooks/(?P<value>[\w/-]{20,})",
    r":AA(?<=\d{8}:AA)(?P<value>[\w-]{32,34})(?![\w-])",  # a Telegram bot's token
)
# Here even a plain word is a password.
_PASSWORD_IN_CONTEXT = (
    r"""://[\w.+-]{1,80}+@[\w.-]{1,80}+:(?P<value>[^/\s"'@,]{1,200}+)@""",  # the user is an email address
    r"://[\w.-]{1,80}+:(?!\d+/|port/)(?P<value>[\w+=-]{1,80}+/[\w+/=-]{1,80}+)(?<!/)@\w",  # it has a slash
    r""":(?<=\w:)(?P<value>[^\s"'@:]{4,80}+)@tcp\(""",  # Go's driver for MySQL
    r"""mysql(?:dump|admin)?(?: [^\s;|&]{1,80}+){0,8}? -p["']?(?P<value>[^\s"'`]{6,80}+)""",
    r"""sshpass -p ?["']?(?P<value>[^\s"'`]{4,80}+)""",
    # Python's requests:
    r"""[Aa]uth(?: ?= ?)?\(["'][\w.@+-]{1,80}+["'], ?["'](?P<value>[^\s"']{6,80}+)["']\)""",
    r"""(?m:^|\t)(?:requirepass|masterauth) ["']?(?P<value>[^\s"']{6,200}+)["']?\r?(?m:$)""",  # Redis
    # WordPress:
    r"""define\( ?'(?:AUTH|SECURE_AUTH|LOGGED_IN|NONCE)_(?:KEY|SALT)', ++'(?P<value>[^'\n]{64})'""",
    r"IDENTIFIED (?:WITH \w{1,40} )?BY '(?P<value>[^\s'][^\n']{3,80}+)'",
    r" PASSWORD '(?P<value>[^\s'][^\n']{3,80}+)'",
    r"""jdbc:oracle:\w{1,8}:\w{1,80}+/(?P<value>[^\s"'@]{1,80}+)@""",
)

_PEM_EDGE = r"-----(?P<edge>BEGIN|END) (?P<label>[A-Z0-9 ]{1,40})-----"
_PEM_BODY = r"[^(){}$;]*+"  # code that only names the edges has one of these between them
_BASE64_RUN = r"(?:(?<=\\[nr])|(?<![A-Za-z0-9+/\\]))[A-Za-z0-9+/]++={0,2}"
_KEY_LINE = (
    r"""(?m)(?:^|(?<=[\t :"']))\+?(?P<value>[A-Za-z0-9+/]{64}(?:[A-Za-z0-9+/]{6})?)(?:\\n["']?)?\r?$"""
)


def find_known_formats(text: str) -> Iterator[Span]:
    yield from _tokens(text)
    yield from _url_logins(text)
    yield from _private_keys(text)
    for pattern in _IN_CONTEXT:
        for match in re.finditer(pattern, text):
            if not _is_ordinary(match["value"]):
                yield match.span("value")
    for pattern in _PASSWORD_IN_CONTEXT:
        for match in re.finditer(pattern, text):
            if _is_real_password(match["value"]):
                yield match.span("value")


def _is_ordinary(value: str) -> bool:
    """Whether it only stands where a secret could, as in hf_hub_download or "Bearer authentication"."""
    if is_placeholder(value) or is_camel_case(value) or value.startswith("os.environ"):
        return True
    return re.fullmatch(_NAME, value[:200].removesuffix("=")) is not None and not has_random_run(value)


def _tokens(text: str) -> Iterator[Span]:
    pattern = re.compile(_TOKEN)
    position = 0
    while match := pattern.search(text, position):
        position = match.end()
        before = text[max(match.start() - _CHARS_BEFORE, 0) : match.start()]
        if before[-1:].isalnum() and not re.search(_ESCAPE, before):
            continue
        if re.search(_HASH, before):
            continue
        if not match["body"] or _is_token_body(match["body"]):
            yield match.span()


def _is_token_body(body: str) -> bool:
    if re.search("[A-Za-z0-9]{20}", body) or has_random_run(body, 10):
        return True
    is_words = re.search(r"(?:^|[_-])[A-Z]?[a-z]{4,}[_-]", body) and not re.search(r"\d{3}|[^\W_]{14}", body)
    return len(body) >= 16 and not is_words and not _is_ordinary(body)


def _url_logins(text: str) -> Iterator[Span]:
    for match in re.finditer(_URL_LOGIN, text):
        user, password = match.group("user", "password")
        if looks_like_key(user) or (
            not password and re.fullmatch(r"[\w-]{20,}", user) and not _is_ordinary(user)
        ):
            yield match.span("user")
        if password and _is_real_password(password):
            yield match.span("password")


def _is_real_password(value: str) -> bool:
    if is_placeholder(value) or re.fullmatch(_STOCK_PASSWORD, value) or re.fullmatch(_REFERENCE, value):
        return False
    return not (value.startswith("$") and is_template(value))


def _private_keys(text: str) -> Iterator[Span]:
    """Each line by itself, so that it has the same mask in a file, a numbered listing and a diff."""
    start = 0
    opened = ""
    for edge in re.finditer(_PEM_EDGE, text):
        closed = edge["label"] if edge["edge"] == "END" else ""
        yield from _key_lines(text, start, edge.start(), opened, closed)
        start = edge.end()
        opened = "" if closed else edge["label"]
    yield from _key_lines(text, start, len(text), opened, "")


def _key_lines(text: str, start: int, end: int, opened: str, closed: str) -> Iterator[Span]:
    """Those between two edges, whose labels are given. An edge that was cut off has none."""
    label = opened or closed
    if not label:  # a search or a window of a file shows a key's lines without its edges
        for line in re.compile(_KEY_LINE).finditer(text, start, end):
            if _is_base64(line["value"]) and not is_camel_case(line["value"]):
                yield line.span("value")
    elif "PRIVATE KEY" in label:
        is_whole = bool(opened and closed and re.compile(_PEM_BODY).fullmatch(text, start, end))
        follows_line = False
        for run in re.compile(_BASE64_RUN).finditer(text, start, end):
            is_long = len(run[0]) >= (16 if is_whole else 40) and _is_base64(run[0])
            is_line = is_long or run[0].startswith("MII")  # as most keys do
            is_last_line = follows_line and len(run[0].lstrip("+")) >= 4 and not run[0].isdigit()
            if is_line or (is_whole and is_last_line):
                yield _without_diff_mark(run)
            if len(run[0]) > 1 and not run[0].isdigit():  # else it is a line's number, or its mark in a diff
                follows_line = is_line


def _without_diff_mark(run: re.Match[str]) -> Span:
    has_mark = run[0].startswith("+") and len(run[0]) % 2 == 1
    return (run.start() + 1 if has_mark else run.start()), run.end()


def _is_base64(run: str) -> bool:
    """Whether it has both cases, unlike a hash in hex."""
    return run != run.lower() and run != run.upper()
