"""The codes that people copy or type: for pairing, and for naming an approval."""

import hashlib
import re
import secrets

_ALPHABET = "abcdefghjkmnpqrstuvwxyz23456789"  # with no two that look alike
_PAIRING = re.compile(rf"(?<![a-z0-9])[{_ALPHABET}]{{5}}(?:-[{_ALPHABET}]{{5}}){{2}}(?![a-z0-9])")
_SEARCHED_CHARS = 500


def new_pairing_code() -> str:
    """Of 74 bits, so guesses need no limit."""
    return "-".join("".join(secrets.choice(_ALPHABET) for _ in range(5)) for _ in range(3))


def code_in(text: str) -> str | None:
    """The pairing code near the start of a message."""
    match = _PAIRING.search(text[:_SEARCHED_CHARS].lower())
    return match[0] if match else None


def short_code(text: str) -> str:
    return "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in hashlib.sha256(text.encode()).digest()[:5])
