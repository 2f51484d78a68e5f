"""Judges whether the value that is given to a name is a secret."""

import re
from dataclasses import dataclass

from tools.secrets.heuristics import (
    holds_secret,
    is_camel_case,
    is_certain_secret_name,
    is_placeholder,
    is_technical_term,
    looks_like_key,
    looks_random,
)
from tools.secrets.passwords import is_field_name, is_label, is_password, is_password_name, is_template

# Under these names, a value that looks like a key is one.
_KEY_NAME = r"(?i)(?:^|[_-])(?:auth|authorization|sig|key-data)$|secret"
# The same holds for a constant or an environment variable that has one of these words.
_UPPER_KEY_NAME = r"(?:KEYS?|TOKENS?|AUTH|PASS\w*|CREDENTIALS?)(?:_|$)"
# Names with "key", "pass" or "token" that hold no secret: `public_key`, `render_pass`, `pageToken`.
_PUBLIC_NAME = (
    r"(?i)pub(?:lic|lishable)?[_-]?key|(?:cache|commit|gpg|sort|idempotency|object)_?key"
    r"|(?:on|render|shadow|first|second)_pass(?!w|ph)"
    r"|(?:page|next|continuation|input|output|per|request|change|idempotency)_?token"
)
# `stripe_key` or `stripeKey`, but not a bare `key`.
_QUALIFIED_KEY_NAME = r"[a-z](?:[_-]key|Key)$"
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# Unquoted code: a variable or a path, a call or an index, a name before punctuation, or `a.b.c`.
_EXPRESSION = (
    r"[$<{(\[%*~/].*|\.\.?[/.].*|[\w.]+\)*[(\[].*|[A-Za-z_][\w.]*[,:)\]}][,;:)\]}]*|[A-Za-z_]+(?:\.\w+)+;?"
)
# Code that may have a long word of letters and digits in it, and is still no key.
_KEY_LIKE_EXPRESSION = r"[\w.]*[(\[{<].*|\$\{.*|[\w.]*(?:Key|Token)\W*"
# How a regex, a byte string, a float, a command or a reference to the environment begins, and these:
_HARMLESS_VALUE = (
    r"\\[xu0]|\(\?|\^?\[(?:\^?\w-\w|.*\][+*]$)|[\d.]+e-\d|os\.environ|[\w-]*\$\("
    r"|v?\d+\.\d+\.\d+(?:[+-]|$)|npm:"  # A package's version.
    r"|(?:required|nullable|sometimes)\|"  # A rule of validation.
    r"|\d{1,5}:"  # A line's number, after a file's name.
)
# In an unquoted value, these show that it is code.
_CODE_PUNCTUATION = r"[(){}\[\]]|[,;]\w*[:=.]"
_SHELL_VARIABLES = r"(?:\$[A-Za-z_]+\d?)+"
_AWS_KEY = r"[A-Za-z0-9+/]{40}"
_MIN_API_KEY_CHARS = 16


@dataclass(frozen=True)
class ValueAssignment:
    """A name that is given a literal value, in code, in settings or on a command line."""

    name: str
    sign: str  # All that stands between the name and the value, such as " = " or ": ".
    value: str
    quote: str  # Empty for a bare value. An XML element's text counts as quoted, by ">".
    before: str  # The few characters before the name.
    ends_line: bool

    @property
    def has_upper_name(self) -> bool:
        return self.name.lstrip("-n").isupper()  # A leading n is that of an escaped newline.


def assigns_secret(assignment: ValueAssignment) -> bool:
    """Whether the assigned value is a secret, judging by the name, the value and the syntax around them."""
    if _is_harmless(assignment):
        return False
    if _has_key_like_value(assignment):
        return _is_named_as_key(assignment)
    if _is_key_without_random_look(assignment):
        return True
    if not is_certain_secret_name(assignment.name) or _is_computed(assignment):
        return False

    if assignment.has_upper_name and assignment.sign == "=":  # As in a shell.
        return holds_secret(assignment.name, assignment.value.rstrip(";"))
    if _may_be_prose_or_list(assignment):
        return _is_secret_argument(assignment)
    if assignment.quote:
        return _is_secret_string(assignment)
    return _is_secret_word(assignment)


def is_key_of(name: str, value: str) -> bool:
    """Whether `value`, which only stands near `name`, is its key. This is stricter than `assigns_secret`."""
    if not looks_like_key(value) or re.search(_PUBLIC_NAME, name) or re.match(_HARMLESS_VALUE, value):
        return False
    has_scattered_digits = len(re.findall(r"\d+", value)) >= 3  # A class such as Ed25519Sha512Key has fewer.
    singular_name = name.removesuffix("S").removesuffix("s")
    return has_scattered_digits and is_certain_secret_name(singular_name)


def _is_harmless(assignment: ValueAssignment) -> bool:
    """Whether the name or the value rules out a secret, however random the value looks."""
    name = assignment.name
    value = assignment.value
    if is_placeholder(value) or re.search(_PUBLIC_NAME, name) or re.match(_HARMLESS_VALUE, value):
        return True
    # A name that ends in _pat more often holds a pattern than a personal access token.
    if name.lower().endswith("_pat") and not looks_like_key(value):
        return True
    if assignment.sign == ":" and assignment.before.endswith(":"):  # It is a part of an Amazon resource name.
        return True

    may_be_code = not assignment.quote and not assignment.has_upper_name
    return may_be_code and bool(re.search(_CODE_PUNCTUATION, value.rstrip(")]}")))


def _has_key_like_value(assignment: ValueAssignment) -> bool:
    is_expression = not assignment.quote and re.fullmatch(_KEY_LIKE_EXPRESSION, assignment.value)
    return looks_like_key(assignment.value) and not is_expression


def _is_named_as_key(assignment: ValueAssignment) -> bool:
    """Whether the name is that of a key. The value alone cannot tell: hashes and ids look like keys too."""
    name = assignment.name
    if is_certain_secret_name(name) or re.search(_KEY_NAME, name):
        return True

    is_constant = assignment.has_upper_name and (assignment.quote or assignment.sign == "=")
    if is_constant and re.search(_UPPER_KEY_NAME, name):
        return True
    if not assignment.quote or not re.search(_QUALIFIED_KEY_NAME, name):
        return False
    return _is_mixed_case_word(assignment.value)


def _is_mixed_case_word(value: str) -> bool:
    """Whether it is one word with letters of both cases, unlike a hash in hex or a path."""
    return bool(re.fullmatch(r"[\w+=-]+", value)) and not value.islower() and not value.isupper()


def _is_key_without_random_look(assignment: ValueAssignment) -> bool:
    """Whether it is an AWS secret key or a UUID under a key's name. Neither need have a long, random run."""
    if assignment.name.lower().endswith("secret_access_key") and re.fullmatch(_AWS_KEY, assignment.value):
        return True
    return assignment.name.endswith("_KEY") and bool(re.fullmatch(_UUID, assignment.value))


def _is_computed(assignment: ValueAssignment) -> bool:
    """Whether the value is code or a template, so that the secret itself is somewhere else."""
    if not assignment.quote:
        return bool(re.fullmatch(_EXPRESSION, assignment.value))

    is_shell_or_php = assignment.sign == "=" or assignment.before.endswith("$")
    if is_shell_or_php and assignment.quote == '"' and re.fullmatch(_SHELL_VARIABLES, assignment.value):
        return True
    return is_template(assignment.value)


def _may_be_prose_or_list(assignment: ValueAssignment) -> bool:
    """Whether nothing really assigns the value: only a space, a comma or an unclosed tag comes before it."""
    if assignment.sign == ">":
        return not assignment.quote
    return not assignment.sign.strip(" ,")


def _is_secret_argument(assignment: ValueAssignment) -> bool:
    """Whether it is a secret given as in `define('DB_PASSWORD', '…')`, `--token …` or `ENV TOKEN …`."""
    if assignment.has_upper_name and assignment.quote:
        is_plain_password = assignment.value.islower() and _is_plain_password(assignment)
        return is_plain_password or looks_random(assignment.value)

    is_option = assignment.name.startswith("--") or assignment.before.endswith("ENV ")
    return is_option and looks_random(assignment.value)


def _is_secret_string(assignment: ValueAssignment) -> bool:
    """Whether a quoted value under a secret's name is the secret, and not a label or a template."""
    value = assignment.value
    if _is_plain_password(assignment):
        return True
    if is_field_name(value) or is_label(value) or re.fullmatch(r"<[^>]*>|\{.*\}", value):
        return False

    has_long_word = re.fullmatch(r"[\w+/=-]*[A-Za-z]{20}[\w+/=-]*", value) and not is_camel_case(value)
    return bool(has_long_word) or looks_random(value.removeprefix("$"))


def _is_secret_word(assignment: ValueAssignment) -> bool:
    """Whether an unquoted value under a secret's name is the secret, and not a variable."""
    value = assignment.value
    is_identifier = re.fullmatch(r"[A-Za-z_][\w.]*;?", value)
    if not is_identifier:
        return looks_random(value)

    # It may be a variable. It is taken for a value where it ends a line of YAML or INI.
    if not assignment.ends_line or not re.fullmatch("[A-Za-z][A-Za-z0-9]*", value):
        return False
    is_numbered_variable = re.fullmatch(r"[a-z]*(?:password|secret|key|token)\d", value)
    if is_technical_term(value) or is_numbered_variable:
        return False
    if looks_random(value):
        return value.islower() or not re.search(r"(?i)pass|secret|key|token|credential", value)

    is_environment_in_yaml = assignment.has_upper_name and assignment.sign.strip() == ":"
    return is_environment_in_yaml and value.islower() and _is_plain_password(assignment)


def _is_plain_password(assignment: ValueAssignment) -> bool:
    """Whether it is a password under a password's name. Such a value need not look random."""
    is_api_key = re.search(r"api_?[Kk]ey$", assignment.name)
    # A short API key is a stand-in, for a server that needs none.
    if is_api_key and len(assignment.value) < _MIN_API_KEY_CHARS:
        return False
    return is_password_name(assignment.name) and is_password(assignment.value)
