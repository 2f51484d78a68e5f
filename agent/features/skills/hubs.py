"""Git repositories and folders that hold skills. Only their regular files are ever read. This blocks."""

import io
import os
import re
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

_URL = re.compile(r"(?i)(?:(?:https?|ssh|git)://\w|file:///|\w[\w.-]*@\w[\w.-]*:(?![-:]))[^\0-\x1f]*")
_REF = re.compile(r"\w[\w./+@-]{0,200}")
_MOST_ENTRIES, _MOST_SKILLS = 200_000, 2_000


@dataclass(frozen=True)
class HubEntry:
    mode: str  # as git writes it
    size: int
    id: str = ""


@dataclass(frozen=True)
class HubSkill:
    name: str
    path: str  # of its folder in the hub; empty if the hub is the skill
    document: SkillDocument


@dataclass(frozen=True)
class Hub:
    address: str
    entries: Mapping[str, HubEntry]
    git: ScratchGit | None = None
    commit: str | None = None

    def skills(self) -> tuple[dict[str, HubSkill], list[str]]:
        """Its skills by name, and what is wrong with the others. Of two with one name, the plainer counts."""
        mains = [path for path in self.entries if is_main_file(path.rpartition("/")[2])]
        mains.sort(key=lambda path: (path[0] == ".", path.count("/"), path))
        folders = {PurePosixPath(path).parent for path in mains} - {PurePosixPath()}
        mains = [path for path in mains if folders.isdisjoint(PurePosixPath(path).parent.parents)]
        faults = [f"{path}: {why}." for path in mains if (why := self._flaw(path, MAX_FILE_BYTES))]
        faults += [f"Only the first {_MOST_SKILLS:,} skills are read."] * (len(mains) > _MOST_SKILLS)
        mains = [path for path in mains if not self._flaw(path, MAX_FILE_BYTES)][:_MOST_SKILLS]
        offers = dict[str, HubSkill]()
        for path, data in zip(mains, self._read(mains), strict=True):
            folder = path.rpartition("/")[0]
            try:
                document = parse_document(data)
            except ConfigError as error:
                faults.append(f"{path}: {error}.")
                continue
            usual = PurePosixPath(folder or self.address.removesuffix(".git")).name
            if name := document.name or normalize_name(usual):
                offers.setdefault(name, HubSkill(name, folder, document))
        return offers, faults

    def files(self, folder: str) -> tuple[dict[str, BundleFile], list[str]]:
        """Those in `folder`, and what is left out of them."""
        start = f"{folder}/" * bool(folder)
        paths = [
            path for path in self.entries if path.startswith(start) and path != start + bundle.PIN_FILE_NAME
        ]
        left_out = [f"{path.removeprefix(start)} ({why})" for path in paths if (why := self._flaw(path))]
        paths = [path for path in paths if not self._flaw(path)]
        bundle.check_size(folder or self.address, len(paths), sum(self.entries[p].size for p in paths))
        files = {
            path.removeprefix(start): BundleFile(data, self.entries[path].mode == "100755")
            for path, data in zip(paths, self._read(paths), strict=True)
        }
        return files, left_out

    def _flaw(self, path: str, most_bytes: int | None = None) -> str:
        entry = self.entries[path]
        if not entry.mode.startswith("100"):
            return "it is a submodule" if entry.mode == "160000" else "it is a link, or no regular file"
        if most_bytes and entry.size > most_bytes:
            return f"it has over {most_bytes:,} bytes"
        return "" if bundle.is_safe_path(path) else "its path is not safe"

    def _read(self, paths: Sequence[str]) -> list[bytes]:
        if self.git is None:
            return [Path(self.address, path).read_bytes() for path in paths]
        wanted = "".join(f"{self.entries[path].id}\n" for path in paths)
        stream = io.BytesIO(self.git.run("cat-file", "--batch", given=wanted.encode()))
        return [stream.read(int(stream.readline().split()[-1]) + 1)[:-1] for _ in paths]


def resolve_hub_address(hub: str, site: SkillLocations) -> str:
    """A URL, or a folder's absolute path. `hub` may also be a name from the settings."""
    named = site.settings.skills.hubs
    hub = named.get(hub.strip().lower(), hub).strip()
    if _URL.fullmatch(hub):
        if redact(hub) != hub:
            raise BadRequestError("That address holds a password or token. Use git's credential helper.")
        return hub
    path = site.user_home / hub[2:] if hub.startswith("~/") else site.project / hub
    if not hub or not os.path.isdir(path):
        names = f" ({', '.join(named)})" * bool(named)
        raise BadRequestError(
            f"{redact(hub)[:200]!r} is no hub. Give a folder, a git URL, or a name from skills.hubs{names}."
        )
    return str(real_path(path))


def is_folder(address: str) -> bool:
    """And not a URL or a bare repository."""
    return os.path.isabs(address) and not all(Path(address, name).exists() for name in ("HEAD", "objects"))


def checked_ref(ref: str) -> str:
    if not _REF.fullmatch(ref) or ".." in ref:
        raise BadRequestError(f"{ref[:100]!r} is no branch, tag or full commit id.")
    return ref


@contextmanager
def scratch_git(site: SkillLocations) -> Iterator[ScratchGit]:
    with tempfile.TemporaryDirectory(prefix="talaria-hub-") as scratch:
        yield ScratchGit(Path(scratch), site.environ)


@contextmanager
def open_hub(address: str, ref: str | None, site: SkillLocations) -> Iterator[Hub]:
    """Of a repository, what is committed."""
    if is_folder(address) and not Path(address, ".git").exists():
        if ref:
            raise BadRequestError(f"{address} is no git repository, so it has no {ref[:100]!r}.")
        yield hub_from_folder(address)
        return
    wanted = checked_ref(ref or "HEAD")
    with scratch_git(site) as git:
        git.run("init", "--quiet", "--bare", "--template=")
        git.run("fetch", "--quiet", "--depth=1", "--no-tags", "--", address, wanted)
        yield hub_from_commit(address, git, git.text("rev-parse", "--verify", "FETCH_HEAD^{commit}"))


def hub_from_folder(address: str) -> Hub:
    found = {}
    for path, entry in islice(bundle.walk_files(Path(address)), _MOST_ENTRIES + 1):
        status = entry.stat(follow_symlinks=False)
        mode = "100755" if status.st_mode & 0o100 else "100644"
        found[path] = HubEntry(mode if entry.is_file(follow_symlinks=False) else "120000", status.st_size)
    _check_count(address, len(found))
    return Hub(address, found)


def hub_from_commit(address: str, git: ScratchGit, commit: str) -> Hub:
    tree, found = git.text("ls-tree", "-r", "-z", "--long", commit), {}
    _check_count(address, tree.count("\0"))
    for line in filter(None, tree.split("\0")):
        about, _, path = line.partition("\t")
        mode, _, blob, size = about.split()
        if GENERATED_NAMES.isdisjoint(path.split("/")):
            found[path] = HubEntry(mode, int(size) if size.isdigit() else 0, blob)
    return Hub(address, found, git, commit)


def _check_count(address: str, count: int) -> None:
    if count > _MOST_ENTRIES:
        raise SkillError(f"{address} has over {_MOST_ENTRIES:,} files, which is too many for a hub.")
