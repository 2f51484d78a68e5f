"""Finds and stores the providers' API keys, and the secrets of webhooks and chat apps."""

import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote, unquote

from agent.base.config_files import read_config_text
from agent.base.errors import ConfigError
from agent.config.home import Home
from tools.base import durable_writes

log = logging.getLogger(__name__)

# These are often set for other programs, so a key that was stored for Talaria comes before them.
SHARED_VARIABLES = ("ANTHROPIC_AUTH_TOKEN", "GOOGLE_API_KEY")

# The stored entries whose names begin like this are not providers' keys.
_OTHER_SECRET_PREFIXES = ("webhook:", "gateway:")


class Credentials:
    """Looks for a key in the environment, and then among those that were stored. Its methods block.

    The credentials file maps a provider to its key, or to null if the key is in the system keyring. So the
    keyring, which is slow and may prompt, is opened only when it is known to hold something.

    `variables` always names the environment variables that may hold the provider's key, the best first.
    """

    def __init__(self, home: Home, environ: Mapping[str, str]) -> None:
        self.secrets: set[str] = set()  # Every key that was handled so far, so that it can be masked.
        # The providers that `load_all` has asked the keyring for, each with a warning, or "" if that worked.
        self._keyring_warnings: dict[str, str] = {}
        self._path = home.credentials
        self._environ = environ
        # All profiles share the environment, so in a named profile its own key comes first.
        self._prefers_stored = bool(home.profile)
        self._keyring_service = f"talaria ({home.config_folder})"

    def has_key(self, provider: str, variables: Sequence[str]) -> bool:
        """Whether there is a key for `provider`. This does not open the keyring."""
        return bool(self._read_environment(variables)) or provider in self._read_file()

    def has_only_shared_key(self, provider: str, variables: Sequence[str]) -> bool:
        """Whether the provider's only key is in a variable that may be meant for another program."""
        return self.has_key(provider, variables) and not self.has_key(provider, _without_shared(variables))

    def keys(self, provider: str, variables: Sequence[str]) -> list[str]:
        """Return the provider's keys. A variable or a stored entry may hold several, with commas between."""
        value = self._read_environment(_without_shared(variables))
        if not value or self._prefers_stored:
            stored = self._read_file()
            if provider in stored:
                value = stored[provider] or self._read_keyring(provider)
        return self._split_and_remember(value or self._read_environment(variables))

    def keys_in_environment(self, variables: Sequence[str]) -> list[str]:
        return self._split_and_remember(self._read_environment(variables))

    def is_key_in_variable(self, variable: str, key: str) -> bool:
        return key in map(str.strip, self._environ.get(variable, "").split(","))

    def secret(self, entry: str, variable: str) -> str:
        """Return a secret that is not a provider's key, from `variable` or else the stored `entry`, or "".

        Unlike a key, it may contain commas.
        """
        secret = self._environ.get(variable, "").strip() or unquote("".join(self.keys(entry, ())))
        if secret:
            self.secrets.add(secret)
        return secret

    def store_secret(self, entry: str, secret: str) -> str:
        """Store a secret that is not a provider's key, and return words for where it is kept."""
        return self.store(entry, quote(secret))  # Unquoted, a comma would be taken for the end of a key.

    def load_all(self) -> list[str]:
        """Add every stored key to `secrets`. Returns a warning for each that a locked keyring keeps back."""
        for provider, key in self._read_file().items():
            if key is not None:
                self._split_and_remember(key)
            elif provider not in self._keyring_warnings:
                self._keyring_warnings[provider] = self._load_from_keyring(provider)
        return [warning for warning in self._keyring_warnings.values() if warning]

    def store(self, provider: str, key: str) -> str:
        """Store `key` in the keyring, or in the file if there is none. Returns words for where it is kept."""
        import keyring  # It is slow to import.

        try:
            keyring.set_password(self._keyring_service, provider, key)
            is_in_keyring = keyring.get_password(self._keyring_service, provider) == key
        except Exception as error:  # noqa: BLE001 - Each keyring backend raises errors of its own.
            log.info("No usable keyring: %s", error)
            is_in_keyring = False

        self._write_file({**self._read_file(), provider: None if is_in_keyring else key})
        return "the system keyring" if is_in_keyring else f"{self._path}, which only you can read"

    def forget_all(self) -> None:
        """Log out: remove the providers' keys, but keep the secrets of webhooks and chat apps.

        If the keyring does not give up a key, this raises ConfigError once all the others are gone.
        """
        kept: dict[str, str | None] = {}
        in_keyring = []
        for entry, value in self._read_file().items():
            if entry.startswith(_OTHER_SECRET_PREFIXES):
                kept[entry] = value
            elif value is None:
                in_keyring.append(entry)
        # The keys in the file go first, because a keyring may wait for the user for ever.
        self._write_file({**kept, **dict.fromkeys(in_keyring)})

        failures = {}
        for provider in in_keyring:
            if reason := self._delete_from_keyring(provider):
                failures[provider] = reason
        self._write_file({**kept, **dict.fromkeys(failures)})

        if failures:
            first_reason = next(iter(failures.values()))
            raise ConfigError(
                f"The system keyring still has the keys for {', '.join(failures)}, since it did not open "
                f"({first_reason}). Every other stored key is removed. Unlock it, and log out again."
            )

    def _split_and_remember(self, value: str | None) -> list[str]:
        """Split `value` at its commas, and add the keys to those that are masked."""
        keys = [key.strip() for key in (value or "").split(",") if key.strip()]
        self.secrets.update(keys)
        return keys

    def _read_environment(self, variables: Sequence[str]) -> str | None:
        """Return the value of the first of `variables` that is not blank."""
        for variable in variables:
            if value := self._environ.get(variable, "").strip():
                return value
        return None

    def _read_keyring(self, provider: str) -> str | None:
        import keyring

        try:
            return keyring.get_password(self._keyring_service, provider)
        except Exception as error:
            raise ConfigError(
                f"The key for {provider} is in the system keyring, which did not open ({error}). "
                "Unlock it, or run `talaria setup` again."
            ) from error

    def _load_from_keyring(self, provider: str) -> str:
        """Add the provider's key to `secrets`. Returns a warning if the keyring does not open, or else ""."""
        try:
            self._split_and_remember(self._read_keyring(provider))
        except ConfigError as error:
            warning = f"{error} Until then it is masked only by its shape."
            log.warning("%s", warning)
            return warning
        return ""

    def _delete_from_keyring(self, provider: str) -> str:
        """Delete the provider's key. Returns why that failed, or "" if it worked."""
        import keyring

        try:
            if keyring.get_password(self._keyring_service, provider) is not None:
                keyring.delete_password(self._keyring_service, provider)
        except Exception as error:  # noqa: BLE001 - Each keyring backend raises errors of its own.
            return str(error) or type(error).__name__
        return ""

    def _read_file(self) -> dict[str, str | None]:
        """Return the entries of the credentials file. None stands for a key that is in the keyring."""
        try:
            stored = json.loads(read_config_text(self._path) or "{}")
        except ValueError:
            stored = None
        if not isinstance(stored, dict) or not all(isinstance(key, str | None) for key in stored.values()):
            raise ConfigError(f"{self._path} is damaged. Delete it and run `talaria setup`.")
        return stored

    def _write_file(self, entries: Mapping[str, str | None]) -> None:
        """Replace the credentials file, or delete it if there are no entries."""
        if entries:
            write_privately(self._path, json.dumps(entries))
        else:
            self._path.unlink(missing_ok=True)


def _without_shared(variables: Sequence[str]) -> list[str]:
    return [name for name in variables if name not in SHARED_VARIABLES]


def write_privately(path: Path, text: str) -> None:
    """Replace `path` in one step with a file that only its owner can read."""
    path = path.resolve()
    try:
        durable_writes.write_file(path, text.encode())
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from error
