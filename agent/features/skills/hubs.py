"""Reads hubs, the git repositories or folders that skills are installed from. This blocks.

A hub is not trusted, so only its regular files are ever read.
"""

import io
import os
import re
import stat
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath

from agent.base.errors import BadRequestError, ConfigError
from agent.features.skills import bundle
from agent.features.skills.bundle import BundleFile, SkillError
from agent.features.skills.document import (
    MAX_FILE_BYTES,
    SkillDocument,
    is_main_file,
    normalize_name,
    parse_document,
)
from agent.features.skills.folders import GENERATED_NAMES, SkillLocations, real_path
from agent.features.skills.git import ScratchGit
from tools.secrets.detector import redact

# An http(s), ssh, git or file URL, or user@host:path. It has no control characters, and no part of it can
# pass for an option of git or ssh.
_GIT_URL = re.compile(r"(?i)(?:(?:https?|ssh|git)://\w|file:///|\w[\w.-]*@\w[\w.-]*:(?![-:]))[^\0-\x1f]*")
# A branch, tag or commit id. It cannot begin with a dash, which would make it an option.
_GIT_REF = re.compile(r"\w[\w./+@-]{0,200}")
_MAX_ENTRIES = 200_000
_MAX_SKILLS = 2_000

# Git's modes for the entries of a tree.
FILE_MODE = "100644"
EXECUTABLE_MODE = "100755"
_REGULAR_FILE_PREFIX = "100"
_LINK_MODE = "120000"
_SUBMODULE_MODE = "160000"


@dataclass(frozen=True)
class HubEntry:
    """A file, link or submodule in a hub."""

    mode: str  # One of git's modes, even if the hub is a plain folder.
    size: int
    blob_id: str = ""  # It is empty if the hub is a plain folder.


@dataclass(frozen=True)
class HubSkill:
    name: str
    path: str  # The path of its folder in the hub. It is empty if the whole hub is one skill.
    document: SkillDocument


@dataclass(frozen=True)
class Hub:
    """The contents of a folder, or of one commit of a repository."""

    address: str
    entries: Mapping[str, HubEntry]  # By path within the hub.
    git: ScratchGit | None = None  # It is None for a plain folder.
    commit: str | None = None

    def skills(self) -> tuple[dict[str, HubSkill], list[str]]:
        """Return the hub's skills by name, and a message for each that could not be read."""
        problems = []
        readable = []
        main_files = self._main_files()
        for path in main_files:
            if reason := self._reason_to_skip(path, MAX_FILE_BYTES):
                problems.append(f"{path}: {reason}.")
            else:
                readable.append(path)
        if len(main_files) > _MAX_SKILLS:
            problems.append(f"Only the first {_MAX_SKILLS:,} skills are read.")
        readable = readable[:_MAX_SKILLS]

        skills: dict[str, HubSkill] = {}
        for path, data in zip(readable, self._read_files(readable), strict=True):
            try:
                document = parse_document(data)
            except ConfigError as error:
                problems.append(f"{path}: {error}.")
                continue
            folder = path.rpartition("/")[0]
            folder_name = PurePosixPath(folder or self.address.removesuffix(".git")).name
            if name := document.name or normalize_name(folder_name):
                skills.setdefault(name, HubSkill(name, folder, document))
        return skills, problems

    def files(self, folder: str) -> tuple[dict[str, BundleFile], list[str]]:
        """Return the files of the skill in `folder`, and a note on each that is left out."""
        prefix = f"{folder}/" if folder else ""
        paths = []
        left_out = []
        for path in self.entries:
            if not path.startswith(prefix) or path == prefix + bundle.PIN_FILE_NAME:
                continue
            if reason := self._reason_to_skip(path):
                left_out.append(f"{path.removeprefix(prefix)} ({reason})")
            else:
                paths.append(path)
        bundle.check_size(folder or self.address, len(paths), sum(self.entries[path].size for path in paths))

        files = {}
        for path, data in zip(paths, self._read_files(paths), strict=True):
            is_executable = self.entries[path].mode == EXECUTABLE_MODE
            files[path.removeprefix(prefix)] = BundleFile(data, is_executable)
        return files, left_out

    def _main_files(self) -> list[str]:
        """List the path of each SKILL.md, except those that lie inside another skill's folder.

        Those in hidden or deeper folders come later, so they lose if two skills have the same name.
        """
        paths = [path for path in self.entries if is_main_file(path.rpartition("/")[2])]
        paths.sort(key=lambda path: (path.startswith("."), path.count("/"), path))
        # A SKILL.md at the top of the hub does not hide the skills below it.
        skill_folders = {PurePosixPath(path).parent for path in paths} - {PurePosixPath()}
        return [path for path in paths if skill_folders.isdisjoint(PurePosixPath(path).parent.parents)]

    def _reason_to_skip(self, path: str, max_bytes: int | None = None) -> str:
        """Say why the entry at `path` must not be read, or return "" if it may be."""
        entry = self.entries[path]
        if entry.mode == _SUBMODULE_MODE:
            return "it is a submodule"
        if not entry.mode.startswith(_REGULAR_FILE_PREFIX):
            return "it is a link, or no regular file"
        if max_bytes and entry.size > max_bytes:
            return f"it has over {max_bytes:,} bytes"
        if not bundle.is_safe_path(path):
            return "its path is not safe"
        return ""

    def _read_files(self, paths: Sequence[str]) -> list[bytes]:
        if self.git is None:
            return [Path(self.address, path).read_bytes() for path in paths]

        blob_ids = "".join(f"{self.entries[path].blob_id}\n" for path in paths)
        output = io.BytesIO(self.git.run("cat-file", "--batch", input_data=blob_ids.encode()))
        contents = []
        for _ in paths:
            # For each blob git prints the line "ID blob SIZE", then the contents, and then a newline.
            size = int(output.readline().split()[-1])
            contents.append(output.read(size))
            output.read(1)
        return contents


def resolve_hub_address(hub: str, locations: SkillLocations) -> str:
    """Turn a URL, a path or a name from `skills.hubs` into a URL or an absolute path.

    Raises BadRequestError if it is none of those, or if the URL has a secret in it.
    """
    named_hubs = locations.settings.skills.hubs
    hub = named_hubs.get(hub.strip().lower(), hub).strip()
    if _GIT_URL.fullmatch(hub):
        if redact(hub) != hub:
            raise BadRequestError("That address holds a password or token. Use git's credential helper.")
        return hub

    path = locations.user_home / hub.removeprefix("~/") if hub.startswith("~/") else locations.project / hub
    if not hub or not os.path.isdir(path):
        names = f" ({', '.join(named_hubs)})" if named_hubs else ""
        raise BadRequestError(
            f"{redact(hub)[:200]!r} is no hub. Give a folder, a git URL, or a name from skills.hubs{names}."
        )
    return str(real_path(path))


def is_folder(address: str) -> bool:
    """Whether a hub's address is a plain folder or a working copy, and not a URL or a bare repository."""
    if not os.path.isabs(address):
        return False
    is_bare_repository = Path(address, "HEAD").exists() and Path(address, "objects").exists()
    return not is_bare_repository


def checked_ref(ref: str) -> str:
    """Return `ref` if it is safe to pass to git. Raises BadRequestError."""
    if not _GIT_REF.fullmatch(ref) or ".." in ref:
        raise BadRequestError(f"{ref[:100]!r} is no branch, tag or full commit id.")
    return ref


@contextmanager
def scratch_git(locations: SkillLocations) -> Iterator[ScratchGit]:
    """Yield a git client that works in a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="talaria-hub-") as scratch:
        yield ScratchGit(Path(scratch), locations.environ)


@contextmanager
def open_hub(address: str, ref: str | None, locations: SkillLocations) -> Iterator[Hub]:
    """Yield a hub's contents. For a repository they are those committed at `ref`, by default HEAD."""
    if is_folder(address) and not Path(address, ".git").exists():
        if ref:
            raise BadRequestError(f"{address} is no git repository, so it has no {ref[:100]!r}.")
        yield hub_from_folder(address)
        return

    wanted = checked_ref(ref or "HEAD")
    with scratch_git(locations) as git:
        git.run("init", "--quiet", "--bare", "--template=")
        git.run("fetch", "--quiet", "--depth=1", "--no-tags", "--", address, wanted)
        yield hub_from_commit(address, git, git.run_for_text("rev-parse", "--verify", "FETCH_HEAD^{commit}"))


def hub_from_folder(address: str) -> Hub:
    """List what is in a folder now, whether or not it is committed."""
    entries = {}
    for path, entry in islice(bundle.walk_files(Path(address)), _MAX_ENTRIES + 1):
        status = entry.stat(follow_symlinks=False)
        entries[path] = HubEntry(_git_mode(status), status.st_size)
    _check_entry_count(address, len(entries))
    return Hub(address, entries)


def hub_from_commit(address: str, git: ScratchGit, commit: str) -> Hub:
    """List the files of a commit that `git` has fetched."""
    tree = git.run_for_text("ls-tree", "-r", "-z", "--long", commit)
    _check_entry_count(address, tree.count("\0"))

    entries = {}
    for record in filter(None, tree.split("\0")):
        # A record is "MODE TYPE ID SIZE", a tab and the path. The size of a submodule is "-".
        details, _, path = record.partition("\t")
        mode, _, blob_id, size = details.split()
        if GENERATED_NAMES.isdisjoint(path.split("/")):
            entries[path] = HubEntry(mode, int(size) if size.isdigit() else 0, blob_id)
    return Hub(address, entries, git, commit)


def _git_mode(status: os.stat_result) -> str:
    """Return the mode that git would record for a file. Whatever is not a regular file counts as a link."""
    if not stat.S_ISREG(status.st_mode):
        return _LINK_MODE
    return EXECUTABLE_MODE if status.st_mode & stat.S_IXUSR else FILE_MODE


def _check_entry_count(address: str, count: int) -> None:
    if count > _MAX_ENTRIES:
        raise SkillError(f"{address} has over {_MAX_ENTRIES:,} files, which is too many for a hub.")
