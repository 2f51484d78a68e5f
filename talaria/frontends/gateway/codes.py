"""The codes that people copy or type: for pairing, and for naming an approval."""

import hashlib
import re
import secrets

_ALPHABET = "abcdefghjkmnpqrstuvwxyz23456789"  # No two of these characters look alike.
_GROUP_LENGTH = 5
_PAIRING_GROUPS = 3
_GROUP = f"[{_ALPHABET}]{{{_GROUP_LENGTH}}}"
# Three groups joined by hyphens, which are not part of a longer word.
_PAIRING_CODE = re.compile(rf"(?<![a-z0-9]){_GROUP}-{_GROUP}-{_GROUP}(?![a-z0-9])")
_SEARCHED_CHARS = 500


def new_pairing_code() -> str:
    """Return a random code such as "abcde-fghjk-mnpqr". It has 74 bits, so guesses need no rate limit."""
    return "-".join(_random_group() for _ in range(_PAIRING_GROUPS))


def find_pairing_code(text: str) -> str | None:
    """Return the pairing code near the start of a message, if there is one."""
    match = _PAIRING_CODE.search(text[:_SEARCHED_CHARS].lower())
    return match[0] if match else None


def short_code(text: str) -> str:
    """Hash `text` to a few characters that are easy to type."""
    digest = hashlib.sha256(text.encode()).digest()
    return "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in digest[:_GROUP_LENGTH])


def _random_group() -> str:
    return "".join(secrets.choice(_ALPHABET) for _ in range(_GROUP_LENGTH))
