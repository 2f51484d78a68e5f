"""A proposed change to a skill's text files, made only if they are still as they were. This blocks."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from agent.config.home import Home
from agent.features.skills.bundle import SkillError, path_without_links
from agent.features.skills.document import MAX_FILE_BYTES
from agent.features.skills.folders import real_path
from agent.features.skills.versions import Version, VersionStore
from sessions.stores.proposals import Proposal
from tools.backends import local_files
from tools.base.encoding import Encoding
from tools.base.encoding_detection import decode_text, detect_encoding
from tools.base.line_endings import dominant_line_ending, with_endings


@dataclass(frozen=True)
class Rewrite:
    path: Path
    old: bytes | None
    new: bytes

    def write(self) -> None:
        local_files.write(self.path, self.new, new_mode=0o777 if self.new.startswith(b"#!") else 0o666)


@dataclass(frozen=True)
class Revision:
    name: str
    folder: Path  # with links resolved
    old: Mapping[str, str | None]  # by path within the skill
    new: Mapping[str, str]

    @classmethod
    def from_proposal(cls, proposal: Proposal) -> "Revision":
        old, new = json.loads(proposal.old or "{}"), json.loads(proposal.new or "{}")
        return cls(proposal.subject, Path(proposal.scope), old, new)

    def as_stored(self) -> tuple[str, str, str, str]:
        """A proposal's scope, subject, old and new."""
        return str(self.folder), self.name, json.dumps(self.old), json.dumps(self.new)

    def rewrites(self) -> list[Rewrite]:
        """Each file keeps its encoding and line endings."""
        found = []
        for name, text in self.new.items():
            if real_path(self.folder) != self.folder or read_skill_text(self.folder, name) != self.old[name]:
                raise SkillError(f"{self.folder / name} has changed since this was proposed.")
            old = None if self.old[name] is None else (self.folder / name).read_bytes()
            encoding = detect_encoding(old or b"") or Encoding()
            raw = with_endings(text, dominant_line_ending(encoding.decode(old or b"")))
            found.append(Rewrite(self.folder / name, old, encoding.encode(raw)))
        return found

    def keep_version(self, home: Home) -> Version | None:
        return VersionStore(home, self.name).save_copy(self.folder, "proposal")


def read_skill_text(folder: Path, name: str) -> str | None:
    """None if there is no such file."""
    if not (path := path_without_links(folder, name)).exists():
        return None
    is_fit = path.is_file() and path.stat().st_size <= MAX_FILE_BYTES
    if not is_fit or (text := decode_text(path.read_bytes())) is None:
        raise SkillError(f"{path} is not a text file of up to {MAX_FILE_BYTES:,} bytes.")
    return text
