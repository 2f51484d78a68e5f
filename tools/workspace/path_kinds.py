"""What a path is to the gate: workspace or not, a secret, or something that will run code later."""

import fnmatch
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from tools.workspace.file_view import FileView
from tools.workspace.folders import Folders, is_within

_SECRET_FILE = re.compile(
    r"""(?ix) (?!.*\.(example|sample|template|dist|defaults|pub)$)
    ( \.env(\..+|rc)? | .+\.env | id_(rsa|dsa|ecdsa|ed25519)[\w-]* | ssh_host_\w+_key
    | .+\.(key|p12|pfx|jks|keystore|ppk|kdbx|tfstate)
    | (?!(?!.*(key|priv))(.*(cert|chain|pub|bundle|roots)|ca\b)).+\.pem
    | [._]netrc | \.pgpass | \.pypirc | \.git-credentials | \.htpasswd
    | \.?(credentials|secrets?)\.(json|toml|ya?ml) )""",
    re.DOTALL,
)
_SECRET_FOLDERS = frozenset({".ssh", ".aws", ".azure", ".gnupg", ".kube", ".password-store"})
_SECRETS_AT_HOME = """
    .npmrc .docker/config.json .cargo/credentials .cargo/credentials.toml .gem/credentials .m2/settings.xml
    .gradle/gradle.properties .vault-token .terraform.d .config/gh .config/gcloud .config/op .config/rclone
    .config/litellm .config/git/credentials
    .cache/huggingface/token .local/share/keyrings .local/share/python_keyring
    .claude .claude.json .codex .gemini .mozilla .config/google-chrome .config/chromium Library/Keychains
    .bash_history .zsh_history .python_history .Xauthority .netrc .pgpass .pypirc .git-credentials .env
"""

_CONTROL = re.compile(
    r"""(?ix) (^|/) ( \.talaria | \.husky | \.githooks | \.gitconfig | \.mcp\.json | config\.fish
    | \.(bashrc|bash_profile|bash_login|bash_logout|bash_aliases|profile)
    | \.(zshrc|zshenv|zprofile|zlogin|kshrc|cshrc)
    | \.(vscode|zed)/(settings|tasks)\.json | \.config/(autostart|systemd|fish|git) | Library/LaunchAgents
    ) (/|$)"""
)
_IN_GIT_FOLDER = ("config", "config.worktree", "commondir", "hooks")
_MADE_BY_TOOLS = frozenset({"node_modules", "site-packages", "__pycache__"})
_GIT_READS_RUN = "fsmonitor|external|textconv|command|clean|smudge|process|program|include|worktree|promisor"
RUNS_ON_READING = re.compile(rf"(?i)(?:^|[\s\[\]])(?:{_GIT_READS_RUN})\w*\s*(?:[=\]\"]|$)", re.MULTILINE)
RUNS_LATER = re.compile(
    rf"(?i)(?:^|[\s\[\]])(?:{_GIT_READS_RUN}|alias|hook|pager|editor|askpass|helper|driver|cmd|sshcommand"
    r"|uploadpack|receivepack|gitproxy|difffilter)\w*\s*[=\]\"]"
)


@dataclass(frozen=True)
class PathClassifier:
    """Paths given to it are absolute, with links resolved."""

    folders: Folders
    user_home: Path
    guarded_folders: tuple[Path, ...] = ()  # Talaria's folders, which count as outside even when inside
    output_folder: Path | None = None  # this session's long output, which it may always read
    secret_patterns: tuple[str, ...] = ()  # patterns for names
    hooks: tuple[Path, ...] = ()  # folders that git is set to run hooks from, and scripts that hooks link to
    readable_outside: tuple[Path, ...] = ()  # from the workspace that this is a copy of, which is among `own`

    def is_inside(self, path: Path) -> bool:
        root = self.folders.root_of(path)
        return root is not None and not any(
            is_within(path, folder) and is_within(folder, root) for folder in self.guarded_folders
        )

    def is_readable_outside(self, path: Path) -> bool:
        """It lies outside, but may be read."""
        return any(
            is_within(path, folder) for folder in (self.output_folder, *self.readable_outside) if folder
        )

    def is_secret_name(self, name: str) -> bool:
        return bool(_SECRET_FILE.fullmatch(name)) or any(
            fnmatch.fnmatchcase(name.lower(), pattern.lower()) for pattern in self.secret_patterns
        )

    def is_secret(self, path: Path) -> bool:
        if self.is_secret_name(path.name) or _SECRET_FOLDERS.intersection(str(path).lower().split("/")):
            return True
        if self.is_readable_outside(path):
            return False
        is_at_home = is_within(path, self.user_home) and _AT_HOME.match(
            path.as_posix()[len(self.user_home.as_posix()) :].lstrip("/")
        )
        return bool(is_at_home) or (
            not self.is_inside(path) and any(is_within(path, each) for each in self.guarded_folders)
        )

    def usual_secret_paths(self) -> list[Path]:
        """Where secrets usually are, besides the workspace."""
        return [*_secrets_of(self.user_home), *self.guarded_folders]

    def is_control_file(self, path: Path) -> bool:
        """Whether what is written at `path` can run later, or change what Talaria is allowed."""
        root = self.folders.root_of(path)
        name = (path.relative_to(root) if root else path).as_posix()
        is_hook = any(is_within(path, folder) for folder in self.hooks)
        return is_hook or bool(_CONTROL.search(name)) or ".git" in name.lower().split("/")

    def may_hold_control_files(self, folder: Path) -> bool:
        """Whether moving a folder to this place could bring files that run later."""
        names = (".vscode", ".zed", ".config", *["library"] * (folder.parent == self.user_home))
        return folder.name.lower() in names or any(is_within(hooks, folder) for hooks in self.hooks)

    def holds_secrets(self, folder: Path) -> bool:
        """Whether moving `folder` would take secrets to a place where they are not known as such."""
        return any(str(secret).startswith(f"{folder}{os.sep}") for secret in self.usual_secret_paths())


@cache
def _secrets_of(home: Path) -> list[Path]:
    return [*(home / name for name in (*_SECRET_FOLDERS, *_SECRETS_AT_HOME.split())), Path("/etc/shadow")]


_AT_HOME = re.compile(rf"(?i)(?:{'|'.join(map(re.escape, _SECRETS_AT_HOME.split()))})(?:/|$)")


@dataclass
class FolderScan:
    """What folders hold that a command must not see or change."""

    secrets: list[Path] = field(default_factory=list)
    controls: list[Path] = field(default_factory=list)
    repositories: list[Path] = field(default_factory=list)  # git's own folders
    sockets: list[Path] = field(default_factory=list)  # and pipes
    ways_out: list[Path] = field(default_factory=list)  # links that leave the workspace
    odd_names: list[Path] = field(default_factory=list)
    is_whole: bool = True


def scan_folders(
    folders: Iterable[Path], places: PathClassifier, view: FileView, *, everywhere: bool = False
) -> FolderScan:
    """Installed packages are skipped unless `everywhere`: their keys are published test data."""
    found, waiting, seen = FolderScan(), list(folders), set[Path]()
    elsewhere = set(places.usual_secret_paths())
    known_names = {path.name for path in elsewhere}
    while waiting:
        if (folder := waiting.pop()) in seen:
            continue
        seen.add(folder)
        if len(seen) > view.most_folders:
            found.is_whole = False
            break
        entries = view.entries(folder)
        if {"HEAD", "objects", "refs"} <= {name for name, _ in entries} or folder.name.lower() == ".git":
            _add_repository(folder, view, found)
            entries *= folder.name.lower() != ".git"  # any folder can be made to look like one
        for name, kind in entries:
            is_secret = places.is_secret_name(name) or (name in known_names and folder / name in elsewhere)
            if kind == "file" and not is_secret and not _NOTABLE.search(name):
                continue
            path = real = folder / name
            if kind == "link":
                real = view.resolve(path) or Path("/")
                kind, is_secret = view.kind(real) or "", is_secret or places.is_secret(real)
            if real != path and not (places.is_inside(real) or is_secret or real.name.startswith("python")):
                found.ways_out.append(path)
            found.odd_names += [path] * bool(_ODD.search(name))
            if name.lower() in _SECRET_FOLDERS or real in elsewhere or (is_secret and kind == "file"):
                found.secrets.append(real)
            elif (
                _CONTROL.search(f"{folder.name}/{name}")
                or path in places.hooks
                or (name.lower(), kind) == (".git", "file")
            ):
                found.controls.append(path)
            elif kind == "special":
                found.sockets.append(real)
            if kind == "folder" and real == path and real not in found.secrets:
                waiting += [path] * (everywhere or name not in _MADE_BY_TOOLS)
    return found


_ODD = re.compile(r"""^-|[\s'"\\]""")  # would be split, or taken for a flag, on the way through xargs
_NOTABLE = re.compile(rf"(?i)^\.|\.(?:json|fish)$|{_ODD.pattern}")


def _add_repository(folder: Path, view: FileView, found: FolderScan) -> None:
    found.repositories.append(folder)
    found.controls += [folder / name for name in _IN_GIT_FOLDER if view.kind(folder / name)]
    waiting = [folder / "modules", folder / "worktrees"]
    while waiting and len(found.repositories) < view.most_folders:
        entries = view.entries(inner := waiting.pop())
        if any(name == "HEAD" for name, _ in entries):
            _add_repository(inner, view, found)
        else:
            waiting += [inner / name for name, kind in entries if kind == "folder"]
