"""Provider keys. One resolver serves every front door: the environment first, then what setup stored."""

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


class Credentials:
    """Its methods block, since a keyring may.

    The file maps a provider to its key, or to null where the key is in the keyring. The keyring, which is
    slow and may prompt, is thus opened only when it is known to hold something.
    """

    def __init__(self, home: Home, environ: Mapping[str, str]) -> None:
        self.secrets: set[str] = set()  # every key handled so far, for masking
        self._asked_for: dict[str, str] = {}  # what `load_all` has tried the keyring for, with any warning
        self._path = home.credentials
        self._environ = environ
        self._prefers_stored = bool(home.profile)  # the environment is the same for every profile
        self._service = f"talaria ({home.config_folder})"

    def has_key(self, provider: str, variables: Sequence[str]) -> bool:
        return bool(self._from_environment(variables)) or provider in self._stored()

    def has_only_shared_key(self, provider: str, variables: Sequence[str]) -> bool:
        """Whether its one key is in a variable that may be meant for another program."""
        return self.has_key(provider, variables) and not self.has_key(provider, _unshared(variables))

    def keys(self, provider: str, variables: Sequence[str]) -> list[str]:
        """Several are given with commas between them."""
        key = self._from_environment(_unshared(variables))
        if (not key or self._prefers_stored) and provider in (stored := self._stored()):
            key = stored[provider] or self._from_keyring(provider)
        return self._noted(key or self._from_environment(variables))

    def keys_in_environment(self, variables: Sequence[str]) -> list[str]:
        return self._noted(self._from_environment(variables))

    def is_key_in_variable(self, variable: str, key: str) -> bool:
        return key in map(str.strip, self._environ.get(variable, "").split(","))

    def secret(self, entry: str, variable: str) -> str:
        """One that is no provider's key, and may hold commas. Empty if there is none."""
        secret = self._environ.get(variable, "").strip() or unquote("".join(self.keys(entry, ())))
        if secret:
            self.secrets.add(secret)
        return secret

    def store_secret(self, entry: str, secret: str) -> str:
        """Says where. It is quoted, because the store takes a comma for the end of a key."""
        return self.store(entry, quote(secret))

    def load_all(self) -> list[str]:
        """Add every stored key to `secrets`. Returns a warning for each that a locked keyring keeps back."""
        for provider, key in self._stored().items():
            if key is not None:
                self._noted(key)
            elif provider not in self._asked_for:
                try:
                    self._noted(self._from_keyring(provider))
                    self._asked_for[provider] = ""
                except ConfigError as error:
                    self._asked_for[provider] = f"{error} Until then it is masked only by its shape."
                    log.warning("%s", self._asked_for[provider])
        return list(filter(None, self._asked_for.values()))

    def store(self, provider: str, key: str) -> str:
        """Keep `key`, and say where."""
        import keyring  # slow to import

        try:
            keyring.set_password(self._service, provider, key)
            in_keyring = keyring.get_password(self._service, provider) == key
        except Exception as error:  # noqa: BLE001 - each keyring backend raises errors of its own
            log.info("No usable keyring: %s", error)
            in_keyring = False
        write_privately(self._path, json.dumps({**self._stored(), provider: None if in_keyring else key}))
        return "the system keyring" if in_keyring else f"{self._path}, which only you can read"

    def forget_all(self) -> None:
        """Remove the providers' keys. The secrets of webhooks and chat apps are no part of a sign-in.

        Raises ConfigError for the keys that the keyring keeps, once all the others are gone.
        """
        stored = self._stored()
        kept = {
            entry: secret for entry, secret in stored.items() if entry.startswith(("webhook:", "gateway:"))
        }
        in_keyring = {
            provider: None for provider, key in stored.items() if key is None and provider not in kept
        }
        self._keep_only({**kept, **in_keyring})  # first, since a keyring may wait for the user for ever

        faults = {
            provider: fault for provider in in_keyring if (fault := self._delete_from_keyring(provider))
        }
        self._keep_only({**kept, **dict.fromkeys(faults)})
        if faults:
            raise ConfigError(
                f"The system keyring still has the keys for {', '.join(faults)}, since it did not open "
                f"({next(iter(faults.values()))}). Every other stored key is removed. Unlock it, and log out "
                "again."
            )

    def _keep_only(self, entries: Mapping[str, str | None]) -> None:
        if entries:
            write_privately(self._path, json.dumps(entries))
        else:
            self._path.unlink(missing_ok=True)

    def _delete_from_keyring(self, provider: str) -> str:
        """Returns why that failed, if it did."""
        import keyring

        try:
            if keyring.get_password(self._service, provider) is not None:
                keyring.delete_password(self._service, provider)
        except Exception as error:  # noqa: BLE001 - each keyring backend raises errors of its own
            return str(error) or type(error).__name__
        return ""

    def _noted(self, key: str | None) -> list[str]:
        keys = [each.strip() for each in (key or "").split(",") if each.strip()]
        self.secrets.update(keys)
        return keys

    def _from_environment(self, variables: Sequence[str]) -> str | None:
        return next((key for name in variables if (key := self._environ.get(name, "").strip())), None)

    def _from_keyring(self, provider: str) -> str | None:
        import keyring

        try:
            return keyring.get_password(self._service, provider)
        except Exception as error:
            raise ConfigError(
                f"The key for {provider} is in the system keyring, which did not open ({error}). "
                "Unlock it, or run `talaria setup` again."
            ) from error

    def _stored(self) -> dict[str, str | None]:
        try:
            stored = json.loads(read_config_text(self._path) or "{}")
        except ValueError:
            stored = None
        if not isinstance(stored, dict) or not all(isinstance(key, str | None) for key in stored.values()):
            raise ConfigError(f"{self._path} is damaged. Delete it and run `talaria setup`.")
        return stored


def _unshared(variables: Sequence[str]) -> list[str]:
    return [name for name in variables if name not in SHARED_VARIABLES]


def write_privately(path: Path, text: str) -> None:
    """Replace `path` in one step with a file that only its owner can read."""
    path = path.resolve()
    try:
        durable_writes.write_file(path, text.encode())
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from error
