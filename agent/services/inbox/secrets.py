"""Reads and stores the secret with which a webhook route checks its senders. Both block."""

from agent.config.credentials import Credentials


def read_route_secret(route: str, variable: str, credentials: Credentials) -> str:
    """The secret in the environment `variable`, or else in the credential store. Empty if there is none."""
    return credentials.secret(_credential_name(route), variable)


def store_route_secret(route: str, secret: str, credentials: Credentials) -> str:
    """Store the secret, and return a description of where it was put."""
    return credentials.store_secret(_credential_name(route), secret)


def _credential_name(route: str) -> str:
    return f"webhook:{route}"
