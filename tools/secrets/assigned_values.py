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

_KEY_NAME = r"(?i)(?:^|[_-])(?:auth|authorization|sig|key-data)$|secret"
_UPPER_KEY_NAME = r"(?:KEYS?|TOKENS?|AUTH|PASS\w*|CREDENTIALS?)(?:_|$)"
_PUBLIC_NAME = (
    r"(?i)pub(?:lic|lishable)?[_-]?key|(?:cache|commit|gpg|sort|idempotency|object)_?key"
    r"|(?:on|render|shadow|first|second)_pass(?!w|ph)"
    r"|(?:page|next|continuation|input|output|per|request|change|idempotency)_?token"
)
_NAMED_KEY = r"[a-z](?:[_-]key|Key)$"
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_EXPRESSION = (
    r"[$<{(\[%*~/].*|\.\.?[/.].*|[\w.]+\)*[(\[].*|[A-Za-z_][\w.]*[,:)\]}][,;:)\]}]*|[A-Za-z_]+(?:\.\w+)+;?"
)
# What may have a long, mixed word in it, and is still no key.
_LONG_EXPRESSION = r"[\w.]*[(\[{<].*|\$\{.*|[\w.]*(?:Key|Token)\W*"
# How a pattern, a byte string, a float or a reference to the environment begins.
_NO_SECRET = (
    r"\\[xu0]|\(\?|\^?\[(?:\^?\w-\w|.*\][+*]$)|[\d.]+e-\d|os\.environ|[\w-]*\$\("
    r"|v?\d+\.\d+\.\d+(?:[+-]|$)|npm:"  # a package's version
    r"|(?:required|nullable|sometimes)\|"  # a rule of validation
    r"|\d{1,5}:"  # a line's number after a file's name
)
_CODE = r"[(){}\[\]]|[,;]\w*[:=.]"  # in a word that has no quotes round it
_SHELL_VARIABLES = r"(?:\$[A-Za-z_]+\d?)+"
_AWS_KEY = r"[A-Za-z0-9+/]{40}"
_MIN_API_KEY_CHARS = 16


@dataclass(frozen=True)
class ValueAssignment:
    name: str
    sign: str  # all that stands between the name and the value, such as " = " or ": "
    value: str
    quote: str  # empty for a bare value. An XML element's text counts as quoted, by ">".
    before: str  # the few characters before the name
    ends_line: bool

    @property
    def has_upper_name(self) -> bool:
        return self.name.lstrip("-n").isupper()  # the n is that of an escaped newline


def assigns_secret(assignment: ValueAssignment) -> bool:
    if _is_harmless(assignment):
        return False
    if _looks_like_key(assignment):
        return _is_named_as_key(assignment)
    if _is_key_without_random_look(assignment):
        return True
    if not is_certain_secret_name(assignment.name) or _is_computed(assignment):
        return False

    if assignment.has_upper_name and assignment.sign == "=":  # as in a shell
        return holds_secret(assignment.name, assignment.value.rstrip(";"))
    if _may_be_prose_or_list(assignment):
        return _is_secret_argument(assignment)
    if assignment.quote:
        return _is_secret_string(assignment)
    return _is_secret_word(assignment)


def is_key_of(name: str, value: str) -> bool:
    """The stricter test for a value that only stands near its name."""
    if not looks_like_key(value) or re.search(_PUBLIC_NAME, name) or re.match(_NO_SECRET, value):
        return False
    has_key_digits = len(re.findall(r"\d+", value)) >= 3  # unlike a class such as Ed25519Sha512Key
    return has_key_digits and is_certain_secret_name(name.removesuffix("S").removesuffix("s"))


def _is_harmless(assignment: ValueAssignment) -> bool:
    name, value = assignment.name, assignment.value
    if is_placeholder(value) or re.search(_PUBLIC_NAME, name) or re.match(_NO_SECRET, value):
        return True
    if name.lower().endswith("_pat") and not looks_like_key(
        value
    ):  # more often a pattern than an access token
        return True
    if assignment.sign == ":" and assignment.before.endswith(":"):  # a part of an ARN
        return True

    may_be_code = not assignment.quote and not assignment.has_upper_name
    return may_be_code and bool(re.search(_CODE, value.rstrip(")]}")))


def _looks_like_key(assignment: ValueAssignment) -> bool:
    is_expression = not assignment.quote and re.fullmatch(_LONG_EXPRESSION, assignment.value)
    return looks_like_key(assignment.value) and not is_expression


def _is_named_as_key(assignment: ValueAssignment) -> bool:
    """Hashes and ids look like keys too, so the name decides."""
    name = assignment.name
    if is_certain_secret_name(name) or re.search(_KEY_NAME, name):
        return True

    is_constant = assignment.has_upper_name and (assignment.quote or assignment.sign == "=")
    if is_constant and re.search(_UPPER_KEY_NAME, name):
        return True
    return bool(assignment.quote and re.search(_NAMED_KEY, name)) and _is_mixed_case_word(assignment.value)


def _is_mixed_case_word(value: str) -> bool:
    """Unlike a hash in hex, or a path."""
    return bool(re.fullmatch(r"[\w+=-]+", value)) and not value.islower() and not value.isupper()


def _is_key_without_random_look(assignment: ValueAssignment) -> bool:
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
    if assignment.sign == ">":
        return not assignment.quote
    return not assignment.sign.strip(" ,")


def _is_secret_argument(assignment: ValueAssignment) -> bool:
    """As in `define('DB_PASSWORD', '…')`, `--token …` and `ENV TOKEN …`."""
    if assignment.has_upper_name and assignment.quote:
        is_plain_password = assignment.value.islower() and _is_plain_password(assignment)
        return is_plain_password or looks_random(assignment.value)

    is_option = assignment.name.startswith("--") or assignment.before.endswith("ENV ")
    return is_option and looks_random(assignment.value)


def _is_secret_string(assignment: ValueAssignment) -> bool:
    value = assignment.value
    if _is_plain_password(assignment):
        return True
    if is_field_name(value) or is_label(value) or re.fullmatch(r"<[^>]*>|\{.*\}", value):
        return False

    has_long_word = re.fullmatch(r"[\w+/=-]*[A-Za-z]{20}[\w+/=-]*", value) and not is_camel_case(value)
    return bool(has_long_word) or looks_random(value.removeprefix("$"))


def _is_secret_word(assignment: ValueAssignment) -> bool:
    value = assignment.value
    if not re.fullmatch(r"[A-Za-z_][\w.]*;?", value):
        return looks_random(value)

    # It may be a variable. It is taken for a value where it ends a line of YAML or INI.
    if not assignment.ends_line or not re.fullmatch("[A-Za-z][A-Za-z0-9]*", value):
        return False
    if is_technical_term(value) or re.fullmatch(r"[a-z]*(?:password|secret|key|token)\d", value):
        return False
    if looks_random(value):
        return value.islower() or not re.search(r"(?i)pass|secret|key|token|credential", value)

    is_variable_in_yaml = assignment.has_upper_name and assignment.sign.strip() == ":"
    return is_variable_in_yaml and value.islower() and _is_plain_password(assignment)


def _is_plain_password(assignment: ValueAssignment) -> bool:
    """Whether it is one, though it need not look random."""
    is_api_key = re.search(r"api_?[Kk]ey$", assignment.name)
    if is_api_key and len(assignment.value) < _MIN_API_KEY_CHARS:  # a stand-in for a server that needs none
        return False
    return is_password_name(assignment.name) and is_password(assignment.value)
