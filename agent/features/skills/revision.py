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
    """The bytes to write to one file."""

    path: Path
    old: bytes | None  # It is None for a new file.
    new: bytes

    def write(self) -> None:
        is_script = self.new.startswith(b"#!")
        local_files.write(self.path, self.new, new_mode=0o777 if is_script else 0o666)


@dataclass(frozen=True)
class Revision:
    name: str  # The name of the skill.
    folder: Path  # The skill's folder, with links resolved.
    # The texts before and after, by path within the skill. None stands for a file that does not exist yet.
    old: Mapping[str, str | None]
    new: Mapping[str, str]

    @classmethod
    def from_proposal(cls, proposal: Proposal) -> "Revision":
        return cls(
            name=proposal.subject,
            folder=Path(proposal.scope),
            old=json.loads(proposal.old or "{}"),
            new=json.loads(proposal.new or "{}"),
        )

    def as_stored(self) -> tuple[str, str, str, str]:
        """Return the `scope`, `subject`, `old` and `new` under which the ledger stores this as a proposal."""
        return str(self.folder), self.name, json.dumps(self.old), json.dumps(self.new)

    def rewrites(self) -> list[Rewrite]:
        """Work out the bytes to write, keeping each file's encoding and line endings.

        Raises SkillError if a file has changed since the revision was proposed.
        """
        rewrites = []
        for name, new_text in self.new.items():
            path = self.folder / name
            has_become_link = real_path(self.folder) != self.folder
            if has_become_link or read_skill_text(self.folder, name) != self.old[name]:
                raise SkillError(f"{path} has changed since this was proposed.")

            old_data = None if self.old[name] is None else path.read_bytes()
            encoding = detect_encoding(old_data or b"") or Encoding()
            line_ending = dominant_line_ending(encoding.decode(old_data or b""))
            rewrites.append(Rewrite(path, old_data, encoding.encode(with_endings(new_text, line_ending))))
        return rewrites

    def keep_version(self, home: Home) -> Version | None:
        """Save a copy of the skill as it is now. Returns None if the skill is new."""
        return VersionStore(home, self.name).save_copy(self.folder, "proposal")


def read_skill_text(folder: Path, name: str) -> str | None:
    """Return the text of a skill's file, or None if there is no such file.

    Raises SkillError if it is behind a link, is too large, or is not text.
    """
    path = path_without_links(folder, name)
    if not path.exists():
        return None
    is_small_file = path.is_file() and path.stat().st_size <= MAX_FILE_BYTES
    text = decode_text(path.read_bytes()) if is_small_file else None
    if text is None:
        raise SkillError(f"{path} is not a text file of up to {MAX_FILE_BYTES:,} bytes.")
    return text
