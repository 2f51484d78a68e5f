"""Verifies that a webhook request is from someone who has the secret, and that it is recent."""

import base64
import hashlib
import hmac
import os
import re
import time

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey


class WebhookRefusedError(Exception):
    """A refusal with an HTTP status. The sender sees its message, so that quotes no request or secret."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def check_hmac(secret: str, signed: bytes, signature: str, location: str) -> None:
    """Verify an HMAC-SHA256 signature in hex or Base64. `location` names its header or field, for errors."""
    digest = hmac.digest(os.fsencode(secret), signed, "sha256")
    offered = signature.encode(errors="replace")
    in_hex = digest.hex().encode()
    in_base64 = base64.b64encode(digest)
    if not (hmac.compare_digest(offered.lower(), in_hex) or hmac.compare_digest(offered, in_base64)):
        raise _signature_error(location, signature)


def check_ed25519(public_key: str, signed: bytes, signature: str, location: str) -> None:
    """Verify an Ed25519 signature. The key and the signature are both in hex."""
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
        key.verify(bytes.fromhex(signature), signed)
    except (InvalidSignature, ValueError) as error:
        raise _signature_error(location, signature) from error


def parse_timestamp(text: str, location: str) -> bytes:
    """Validate a Unix timestamp, and return the bytes of it that are signed.

    Its length is fixed, so that no digit can move between it and the signed data that follows.
    """
    if not re.fullmatch(r"[0-9]{10}", text):
        raise WebhookRefusedError(401, f"{location} must hold the time of signing, in seconds since 1970.")
    return text.encode()


def check_age(timestamp: bytes, max_age_s: int) -> None:
    if abs(time.time() - int(timestamp)) > max_age_s:
        raise WebhookRefusedError(
            401, f"The time of signing is over {max_age_s} s from now. Check both clocks."
        )


def fingerprint(data: bytes | str) -> str:
    """Hash `data` to a key by which a repeated request is recognised."""
    encoded = data.encode(errors="surrogatepass") if isinstance(data, str) else data
    return hashlib.sha256(encoded).hexdigest()[:32]


def _signature_error(location: str, signature: str) -> WebhookRefusedError:
    if not signature:
        return WebhookRefusedError(401, f"The request is not signed: {location} is missing.")
    return WebhookRefusedError(
        401, f"{location} does not fit the request. Check that both ends have the same secret."
    )
