"""The secret of a route: from the environment, or else from the credential store. This blocks."""

from collections.abc import Mapping
from urllib.parse import quote, unquote

from agent.credentials import Credentials


def secret_of(route: str, variable: str, environ: Mapping[str, str], credentials: Credentials) -> str:
    """Empty if it has none."""
    secret = environ.get(variable, "").strip() or unquote("".join(credentials.keys(_entry(route), ())))
    if secret:
        credentials.secrets.add(secret)
    return secret


def store_secret(route: str, secret: str, credentials: Credentials) -> str:
    """Says where. It is quoted, because the store takes a comma for the end of a key."""
    return credentials.store(_entry(route), quote(secret))


def _entry(route: str) -> str:
    return f"webhook:{route}"
