"""Tells a detector the values of the secrets in the settings, the workspace and the user's home."""

import os
import stat
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from agent.config.home import Home
from agent.config.settings import Settings
from tools.base.encoding_detection import decode_text
from tools.base.errors import ToolError
from tools.secrets.detector import SecretDetector
from tools.workspace.folder_scan import is_skipped_by_scan
from tools.workspace.interface import Workspace
from tools.workspace.path_kinds import PathClassifier

MAX_FILE_BYTES = 128 * 1024
_MAX_FOLDERS = 2_000
_CLOCK_TICK_NS = 2 * 10**9  # what has changed within the last one may change again, and keep its time
_AT_HOME = (
    ".aws/credentials",
    ".cache/huggingface/token",
    ".cargo/credentials.toml",
    ".config/gh/hosts.yml",
    ".docker/config.json",
    ".env",
    ".git-credentials",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    ".vault-token",
)
# These have ordinary settings too, which must not be masked wherever they recur.
_MIXED_FILES = (".tfstate", ".npmrc", ".pypirc", "config.json", "hosts.yml", "credentials")


def add_secrets_from_settings(
    detector: SecretDetector, settings: Settings, environ: Mapping[str, str]
) -> None:
    variables = [provider.key_variable or "" for provider in settings.providers.values()]
    variables += [hook.variable(name) for name, hook in settings.webhooks.items()]
    detector.add_variables(("secret", environ.get(name, "")) for name in variables)
    for server in settings.mcp_servers.values():
        detector.add_variables([*server.env.items(), *server.headers.items()])
        if server.oauth and server.oauth.client_secret:
            detector.add([server.oauth.client_secret])


@dataclass(frozen=True)
class _Listing:
    changed_ns: int
    folders: list[Path]
    secret_files: list[Path]


class SecretFiles:
    """Finds files of secrets and reads them, each again only once it has changed."""

    def __init__(self, detector: SecretDetector, home: Home) -> None:
        self._detector = detector
        self._home = home
        self._listings: dict[Path, _Listing] = {}
        self._versions_read: dict[Path, int] = {}
        self._patterns: tuple[str, ...] = ()
        self._ordinary_words: set[str] = set()

    def scan(self, roots: Iterable[Path], user_home: Path, places: PathClassifier) -> None:
        """This blocks."""
        if places.secret_patterns != self._patterns:
            self._patterns = places.secret_patterns
            self._listings = {}
        roots = list(roots)
        found = list(self._find(roots, places))
        for root in roots:
            self._ordinary_words.update(root.parts)
            if listing := self._listings.get(root):
                self._ordinary_words.update(folder.name for folder in listing.folders)
        for path in (*found, self._home.credentials, *(user_home / name for name in _AT_HOME)):
            self._read_if_changed(path)

    async def scan_remote(self, workspace: Workspace, places: PathClassifier) -> None:
        """Only the working folder itself, since each look is a round trip."""
        folder = workspace.folders.cwd
        for name in filter(places.is_secret_name, await _names_in(workspace, folder)):
            try:
                data = await workspace.read(folder / name, 0, MAX_FILE_BYTES)
            except (OSError, ToolError):  # a folder, or not the user's to read
                continue
            self.add(name, decode_text(data) or "")

    def add(self, name: str, text: str) -> None:
        if name.endswith(_MIXED_FILES):
            self._detector.add_config(text)
        else:
            self._detector.add_file(text, self._ordinary_words)

    def _find(self, roots: list[Path], places: PathClassifier) -> Iterator[Path]:
        """The nearest first."""
        waiting = deque(roots)
        for _ in range(_MAX_FOLDERS):
            if not waiting:
                return
            if listing := self._list(waiting.popleft(), places):
                waiting += listing.folders
                yield from listing.secret_files

    def _list(self, folder: Path, places: PathClassifier) -> _Listing | None:
        try:
            changed_ns = folder.stat().st_mtime_ns
            known = self._listings.get(folder)
            if known and known.changed_ns == changed_ns:
                return known
            listing = _Listing(_if_settled(changed_ns), [], [])
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        if not is_skipped_by_scan(entry.name):
                            listing.folders.append(folder / entry.name)
                    elif places.is_secret_name(entry.name):
                        listing.secret_files.append(folder / entry.name)
        except OSError:  # a command could not list it either
            return None
        self._listings[folder] = listing
        return listing

    def _read_if_changed(self, path: Path) -> None:
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode) or self._versions_read.get(path) == status.st_ctime_ns:
                return
            with path.open("rb") as file:
                data = file.read(MAX_FILE_BYTES)
        except OSError:  # it is not there, or a command could not read it either
            return
        self.add(path.name, decode_text(data) or "")
        self._versions_read[path] = _if_settled(status.st_ctime_ns)


def _if_settled(changed_ns: int) -> int:
    """A time that nothing has, if this one is too recent to go by."""
    return changed_ns if time.time_ns() - changed_ns > _CLOCK_TICK_NS else -1


async def _names_in(workspace: Workspace, folder: Path) -> list[str]:
    try:
        return await workspace.list_folder(folder)
    except (OSError, ToolError):
        return []
