"""The secret of a route: from the environment, or else from the credential store. This blocks."""

from agent.config.credentials import Credentials


def read_route_secret(route: str, variable: str, credentials: Credentials) -> str:
    """Empty if it has none."""
    return credentials.secret(_entry(route), variable)


def store_route_secret(route: str, secret: str, credentials: Credentials) -> str:
    """Says where."""
    return credentials.store_secret(_entry(route), secret)


def _entry(route: str) -> str:
    return f"webhook:{route}"
