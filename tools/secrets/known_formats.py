"""Finds the secrets that have a known format: tokens, private keys, and passwords in URLs or commands."""

import re
from collections.abc import Iterator

from tools.secrets.heuristics import has_random_run, is_camel_case, is_placeholder, looks_like_key
from tools.secrets.passwords import is_template
from tools.secrets.private_keys import find_private_keys
from tools.secrets.spans import Span

# A provider's prefix and a body, or one of a few other formats. The lengths are under the real ones, so
# that a token is still found where output was cut in it.
_TOKEN = (
    r"(?:sk-(?!ecdsa-|ssh-)|sk_live_|sk_test_|rk_live_|rk_test_|whsec_|gsk_|xai-|hf_|hch-|tvly-|pplx-|nvapi-"
    r"|gh[pousr]_|github_pat_|gl(?:pat|ptt|dt|rt|cbt|oas|soat)-|glsa_|glc_|npm_|pypi-Ag|rubygems_|dckr_pat_"
    r"|xox[abeprs]-|xapp-|AIza|ya29\.|GOCSPX-|do[opr]_v1_|shp(?:at|ca|pa|ss)_|sq0(?:atp|csp)-|lin_api_|ntn_"
    r"|sbp_|sb_secret_|sntry[su]_|hv[sb]\.|dp\.(?:pt|st|sa)\.|PMAK-|NRAK-|ATATT3|figd_|pul-|r8_|lsv2_|tskey-"
    r"|xkeysib-|pscale_(?:tkn|pw)_|AGE-SECRET-KEY-1)(?P<body>[\w-]{10,}+)"
    r"|A[KS]IA[A-Z0-9]{16,}+|dapi[0-9a-f]{32}|SG\.[\w-]{22}\.[\w-]{43}"  # AWS, Databricks and SendGrid
    # A Discord bot's token:
    r"|[MNO](?<![\w-].)[\w-]{23,27}\.[\w-]{6}\.(?=[\w-]{0,37}\d)[\w-]{27,38}(?![\w-])"
    r"|1//0[\w-]{40,}+"  # Google's refresh token
    r"|eyJ(?<![\w-]eyJ)[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+"  # A JSON Web Token
)
# An escape in a string or a URL, or a colour code. It ends in a letter or digit, but a word may follow.
_ESCAPE_BEFORE = r"(?:\\[nrt]|%[0-9A-F]{2}|\[[\d;]*[mK])\Z"
# The start of a hash in URL-safe base64, which has a token's prefix inside it now and then.
_HASH_BEFORE = r"sha\d+[=-][\w-]*\Z"
_CHARS_BEFORE = 60
_MIN_TOKEN_BODY_CHARS = 16
# `hub_download`, `auth-v2` or `API_TOKEN`.
_IDENTIFIER = r"(?:[a-z]{1,14}\d{0,3}[_.-])*[a-z]{1,14}\d{0,3}[_.-]?|[A-Z]+(?:_[A-Z]+)+"
# A variable, a field of a template, or a piece of a string that is being joined.
_REFERENCE = r"\$[A-Za-z_]+|\$?\{.*\}|<[A-Za-z_-]*|<.*>\]*|\[.*\]|\].*|%.*s|#\{.*|.*['`] ?\+.*"
_STOCK_PASSWORD = r"(?i)pass(?:word|wd)?|pwd|token|postgres|x-oauth-basic|x+|\W+"

# `://user@` or `://user:password@`. A port or an image's digest is no password, but one that is cut off is.
_URL_LOGIN = (
    r"""://(?P<user>[^/\s:@"]{0,200}+)"""
    r"""(?::(?!\d+[?#,'\[])(?P<password>[^/\s"]{1,2000}(?=@(?!sha256:))|[^/\s"@\[]{1,200}+(?=\n?\[cut))|(?=@))"""
)
# Tokens after "Bearer", "Authorization" and the like. Each pattern begins with fixed text, which `re` finds
# many times faster than it tries a choice. That is why some lack their first letter, which may be a capital.
_TOKEN_IN_CONTEXT = (
    r"earer (?<=[Bb]earer )(?P<value>[\w.~+/=-]{8,})",
    r"""uthorization["']?\]? ?[:=,] ?["']?(?i:token|bot|basic) (?P<value>[\w.+/=-]{8,})""",
    r"AUTHORIZATION: (?i:basic) (?P<value>[\w.+/=-]{8,})",
    r"Key=(?:(?<=AccountKey=)|(?<=SharedAccessKey=))(?P<value>[A-Za-z0-9+/]{40,}+=*)",  # Azure
    r"_auth(?<![\w.(]_auth)(?:Token)?=(?P<value>[\w+/=.-]{8,}+)(?![,()\[])",  # .npmrc
    r"key=(?<=[?&]key=)(?P<value>[\w-]{8,})",
    # curl's login, a Cookie header, and prose such as "the password is ...":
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


def find_known_formats(text: str) -> Iterator[Span]:
    """Yield the span of each secret that its format or its surroundings give away. They may overlap."""
    yield from _find_tokens(text)
    yield from _find_url_logins(text)
    yield from find_private_keys(text)
    for pattern in _TOKEN_IN_CONTEXT:
        for match in re.finditer(pattern, text):
            if not _is_ordinary_text(match["value"]):
                yield match.span("value")
    for pattern in _PASSWORD_IN_CONTEXT:
        for match in re.finditer(pattern, text):
            if _is_real_password(match["value"]):
                yield match.span("value")


def _is_ordinary_text(value: str) -> bool:
    """Whether it is a name or a placeholder, as in `hf_hub_download` or "Bearer authentication"."""
    if is_placeholder(value) or is_camel_case(value) or value.startswith("os.environ"):
        return True
    return re.fullmatch(_IDENTIFIER, value[:200].removesuffix("=")) is not None and not has_random_run(value)


def _find_tokens(text: str) -> Iterator[Span]:
    """Find the tokens that begin with a provider's prefix, such as `ghp_`."""
    for match in re.finditer(_TOKEN, text):
        before = text[max(match.start() - _CHARS_BEFORE, 0) : match.start()]
        is_inside_word = before[-1:].isalnum() and not re.search(_ESCAPE_BEFORE, before)
        if is_inside_word or re.search(_HASH_BEFORE, before):
            continue
        if not match["body"] or _is_token_body(match["body"]):
            yield match.span()


def _is_token_body(body: str) -> bool:
    """Whether what follows a token's prefix is random, unlike the rest of the name `sk-learn-examples`."""
    if re.search("[A-Za-z0-9]{20}", body) or has_random_run(body, 10):
        return True

    has_plain_word = re.search(r"(?:^|[_-])[A-Z]?[a-z]{4,}[_-]", body)
    has_number_or_long_run = re.search(r"\d{3}|[^\W_]{14}", body)
    is_words = has_plain_word and not has_number_or_long_run
    return len(body) >= _MIN_TOKEN_BODY_CHARS and not is_words and not _is_ordinary_text(body)


def _find_url_logins(text: str) -> Iterator[Span]:
    """Find the password in `scheme://user:password@host`, and the user too if that is a token."""
    for match in re.finditer(_URL_LOGIN, text):
        user, password = match.group("user", "password")
        is_lone_token = not password and re.fullmatch(r"[\w-]{20,}", user) and not _is_ordinary_text(user)
        if looks_like_key(user) or is_lone_token:
            yield match.span("user")
        if password and _is_real_password(password):
            yield match.span("password")


def _is_real_password(value: str) -> bool:
    """Whether it is no placeholder, stock word or reference to a variable."""
    if is_placeholder(value) or re.fullmatch(_STOCK_PASSWORD, value) or re.fullmatch(_REFERENCE, value):
        return False
    return not (value.startswith("$") and is_template(value))
