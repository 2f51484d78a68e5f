"""Proves that a request is from who has the secret, and that it is recent."""

import base64
import hashlib
import hmac
import os
import re
import time

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey


class RefusedError(Exception):
    """Its message goes to the sender, so it holds nothing of the request or the secret."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def check_hmac(secret: str, signed: bytes, signature: str, place: str) -> None:
    """HMAC-SHA256, in hex or Base64. `place` is where the signature was looked for."""
    digest = hmac.digest(os.fsencode(secret), signed, "sha256")
    given = signature.encode(errors="replace")
    in_hex, in_base64 = digest.hex().encode(), base64.b64encode(digest)
    if not (hmac.compare_digest(given.lower(), in_hex) or hmac.compare_digest(given, in_base64)):
        raise _unsigned(place, signature)


def check_ed25519(public_key: str, signed: bytes, signature: str, place: str) -> None:
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key)).verify(bytes.fromhex(signature), signed)
    except (InvalidSignature, ValueError) as error:
        raise _unsigned(place, signature) from error


def stamp_of(text: str, place: str) -> bytes:
    """A timestamp as it is signed. Its length is fixed, so no digit can move between it and what follows."""
    if not re.fullmatch(r"[0-9]{10}", text):
        raise RefusedError(401, f"{place} must hold the time of signing, in seconds since 1970.")
    return text.encode()


def check_age(stamp: bytes, most_s: int) -> None:
    if abs(time.time() - int(stamp)) > most_s:
        raise RefusedError(401, f"The time of signing is over {most_s} s from now. Check both clocks.")


def fingerprint(data: bytes | str) -> str:
    whole = data.encode(errors="surrogatepass") if isinstance(data, str) else data
    return hashlib.sha256(whole).hexdigest()[:32]


def _unsigned(place: str, signature: str) -> RefusedError:
    if not signature:
        return RefusedError(401, f"The request is not signed: {place} is missing.")
    return RefusedError(401, f"{place} does not fit the request. Check that both ends have the same secret.")
