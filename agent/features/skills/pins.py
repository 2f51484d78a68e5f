"""Where an installed skill came from, and how an update is merged with the user's edits. This blocks."""

from collections.abc import Callable
from pathlib import Path

from pydantic import BaseModel, ValidationError

from agent.base.config_files import read_config_text
from agent.features.skills.bundle import PIN_FILE_NAME, Bundle, BundleFile, SkillError
from agent.features.skills.folders import SkillLocations
from agent.features.skills.hubs import Hub, HubSkill, scratch_git
from tools.base.encoding_detection import decode_text


class Pin(BaseModel):
    """The record, kept in an installed skill's folder, of what was installed and from where."""

    hub: str
    path: str  # The skill's folder within the hub.
    ref: str | None = None  # The branch or tag that updates follow. None means the default branch.
    commit: str | None = None  # It is None if the hub is a plain folder.
    files: dict[str, str]  # The digest of each file, as the hub had it.

    @classmethod
    def for_install(cls, hub: Hub, skill: HubSkill, ref: str | None, files: Bundle) -> "Pin":
        return cls(hub=hub.address, path=skill.path, ref=ref, commit=hub.commit, files=digests(files))

    @classmethod
    def read(cls, folder: Path) -> "Pin | None":
        """Read the pin in a skill's folder. Returns None if the skill was not installed from a hub."""
        path = folder / PIN_FILE_NAME
        text = read_config_text(path)
        if not text:
            return None
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise SkillError(f"{path} is damaged. Install the skill again with --force.") from error

    def write(self, folder: Path) -> None:
        path = folder / PIN_FILE_NAME
        path.unlink(missing_ok=True)  # It could be a link, which must not be written through.
        path.write_text(f"{self.model_dump_json(indent=2)}\n", encoding="utf-8")


def digests(files: Bundle) -> dict[str, str]:
    return {name: file.digest for name, file in sorted(files.items())}


def merge_update(
    pin: Pin, ours: Bundle, theirs: Bundle, fetch_pinned: Callable[[], Bundle], locations: SkillLocations
) -> tuple[dict[str, BundleFile], list[str]]:
    """Merge the user's copy of a skill (`ours`) with the hub's newer one (`theirs`).

    Returns the merged files, and the names of those that conflict, for which the hub's version is taken.
    `fetch_pinned` gives the skill as it was installed, and is called only if both sides changed a file.
    """
    our_digests = digests(ours)
    their_digests = digests(theirs)
    merged = {}
    conflicts = []
    for name in sorted({*ours, *theirs}):
        pinned_digest = pin.files.get(name)
        user_has_own_edit = our_digests.get(name) not in (pinned_digest, their_digests.get(name))
        hub_has_changed = their_digests.get(name) != pinned_digest

        if not user_has_own_edit:
            file = theirs.get(name)
        elif not hub_has_changed:
            file = ours.get(name)
        else:
            file = _merge_file(ours.get(name), fetch_pinned().get(name), theirs.get(name), locations)
            if file is None:
                conflicts.append(name)
                file = theirs.get(name)

        if file:
            merged[name] = file
    return merged, conflicts


def _merge_file(
    ours: BundleFile | None, base: BundleFile | None, theirs: BundleFile | None, locations: SkillLocations
) -> BundleFile | None:
    """Do a three-way merge. Returns None if the edits conflict, or if a version is missing or is not text."""
    if ours is None or base is None or theirs is None:
        return None
    texts = {}
    for side, file in (("ours", ours), ("base", base), ("theirs", theirs)):
        text = decode_text(file.data)
        if text is None:
            return None
        texts[side] = text

    with scratch_git(locations) as git:
        for side, text in texts.items():
            (git.scratch / side).write_bytes(text.encode(errors="surrogateescape"))
        git.run("init", "--quiet", "--bare", "--template=")
        try:
            data = git.run("merge-file", "--stdout", *(str(git.scratch / side) for side in texts))
        except SkillError:  # Git reports a conflict by failing.
            return None
    return BundleFile(data, theirs.is_executable)
