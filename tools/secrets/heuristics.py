"""What a name, or the look of a value, says about whether the value is a secret.

The patterns in this package are left as text, which `re` compiles at first use. Compiling them on import
would slow down every start.
"""

import re

# A name such as `dbpass` or `requirepass`.
SHORT_PASSWORD_NAME = r"(?:db|store|key|smtp|mail|ftp|admin|root|sql|redis|require)(?:pass|pwd)"
# A name that ends in a word for a secret: `DB_PASSWORD`, `apiKey`, `SECRET_KEY_BASE`, `TOKEN_2`.
_CERTAIN_SECRET_NAME = (
    r"(?i)(?:secret|token|passw(?:or)?d|passphrase|credential|(?<=[_-])(?:pass|pwd?|pat)|^(?-i:pass|Pwd)"
    rf"|{SHORT_PASSWORD_NAME}"
    r"|(?:api|secret|access|account|private|auth|signing|encryption|master|license)[_-]?key)"
    r"(?:_(?:base|prod|production|staging|dev|test)|s?_\d+)?$"
)
# A name that has such a word anywhere: `KEY_ID`, `auth_header`, `secret_name`.
_LIKELY_SECRET_NAME = (
    r"(?i)(?:^|[_-])(?:(?:api)?keys?|token|auth|authorization|cookie)(?:[_-]|$)|secret|passw|credential"
)
_SECRET_VARIABLE = r"(?i)(?:^|_)(?:API)?KEY(?:_|$)|TOKEN$|SECRET|PASSW(?:OR)?D|CREDENTIAL"
# On or off, in any spelling, or nothing at all.
_SWITCH = r"(?i)true|false|yes|no|on|off|none|null|nil|[01]|"
# A small number, a usual default, or the name of an environment or of a type.
_STOCK_WORD = (
    r"(?i)\d{1,5}|password|postgres|change_?me|required|optional|disabled|str|string|bytes|bool|boolean|text"
    r"|development|production|staging|dev|test|testing|local|localhost|127\.0\.0\.1|0\.0\.0\.0|debug|info"
    r"|secret|token|example|dummy|fake|foo|bar|baz|admin|root|user|pass|default|unknown|empty|value|string\?|x+|\W+"
    r"|hashed|nullable|integer|varchar|undefined"
)
# `your-key-here`, `xxxxxx`, `***` or `...`.
_PLACEHOLDER = r"(?i)(?<![a-z])(?:your|placeholder|redacted)|x{6}|\*{3}|\.{3}|…"
# `Uint8Array`, `base64url` or `sha256sum`.
_TECHNICAL_TERM = r"(?i)(?:big)?(?:u?int|float|bytes|base|sha|utf|md|oauth|ed|x)\d+[a-z]{3,}"
# `/run/secrets/db` or `${DB_PASSWORD}`.
_PATH_OR_REFERENCE = r"~?(?:/[\w.-]{1,20})+|\$\{.*"
_RANDOM = (
    r"(?=\D*\d)(?=[^A-Za-z]*[A-Za-z])"  # It has a digit and a letter,
    r"(?![/~.$]|\w+://|\w:\\)"  # is no path, variable or URL,
    r"\S{8,}"  # and is one word of some length.
)


def is_certain_secret_name(name: str) -> bool:
    """Whether a value under this name is a secret, even if it does not look random."""
    return re.search(_CERTAIN_SECRET_NAME, name) is not None


def is_secret_name(name: str) -> bool:
    """Whether a value under this name may be a secret."""
    return is_certain_secret_name(name) or re.search(_LIKELY_SECRET_NAME, name) is not None


def is_secret_variable(name: str) -> bool:
    """Whether the name alone is reason enough to ask before a command prints the variable."""
    return re.search(_SECRET_VARIABLE, name) is not None


def is_switch(value: str) -> bool:
    return re.fullmatch(_SWITCH, value) is not None


def is_stock_value(value: str) -> bool:
    """Whether it is a switch, a small number, or one of the words that every project uses."""
    return is_switch(value) or re.fullmatch(_STOCK_WORD, value) is not None


def is_placeholder(value: str) -> bool:
    """Whether it shows where a secret would go, as `your-key-here` does."""
    return re.search(_PLACEHOLDER, value) is not None and not looks_like_key(value)


def is_camel_case(value: str) -> bool:
    return re.fullmatch(r"[a-z]*+(?:[A-Z][a-z]++)+", value) is not None


def is_technical_term(value: str) -> bool:
    """Whether its digits are those of a name such as `Uint8Array` or `sha256sum`."""
    return re.fullmatch(_TECHNICAL_TERM, value) is not None


def looks_random(value: str) -> bool:
    """Whether it is a word of 8 or more characters, with letters and digits, that is no path or URL."""
    return re.fullmatch(_RANDOM, value) is not None


def has_random_run(value: str, length: int = 16) -> bool:
    """Whether it has `length` letters and digits in a row, with letters between digits, unlike a name."""
    runs = re.findall(rf"[A-Za-z0-9]{{{length},}}", value)
    return any(re.search(r"\d[A-Za-z]++\d", run) for run in runs)


def looks_like_key(value: str) -> bool:
    """Whether it has a long, random run of letters and digits, and is neither a sentence nor a URL."""
    return has_random_run(value) and not re.search(r"\s|://", value)


def holds_secret(name: str, value: str) -> bool:
    """Whether the variable or setting called `name` has a secret as its value."""
    if is_certain_secret_name(name):
        return not is_stock_value(value) and not re.fullmatch(_PATH_OR_REFERENCE, value)
    return is_secret_name(name) and looks_random(value)
