"""Where an installed skill came from, and how a newer one is joined to the user's edits. This blocks."""

from collections.abc import Callable
from pathlib import Path

from pydantic import BaseModel, ValidationError

from agent.base.config_files import read_config_text
from agent.features.skills.bundle import PIN_FILE_NAME, Bundle, BundleFile, SkillError
from agent.features.skills.folders import SkillLocations
from agent.features.skills.hubs import Hub, HubSkill, scratch_git
from tools.base.encoding_detection import decode_text


class Pin(BaseModel):
    hub: str
    path: str
    ref: str | None = None  # that updates follow; None is the default branch
    commit: str | None = None  # None: the hub is a plain folder
    files: dict[str, str]  # digests, as the hub had them

    @classmethod
    def for_install(cls, hub: Hub, offer: HubSkill, ref: str | None, files: Bundle) -> "Pin":
        return cls(hub=hub.address, path=offer.path, ref=ref, commit=hub.commit, files=digests(files))

    @classmethod
    def read(cls, folder: Path) -> "Pin | None":
        try:
            return (
                cls.model_validate_json(text) if (text := read_config_text(folder / PIN_FILE_NAME)) else None
            )
        except ValidationError as error:
            raise SkillError(
                f"{folder / PIN_FILE_NAME} is damaged. Install the skill again with --force."
            ) from error

    def write(self, folder: Path) -> None:
        (folder / PIN_FILE_NAME).unlink(missing_ok=True)  # it could be a link
        (folder / PIN_FILE_NAME).write_text(f"{self.model_dump_json(indent=2)}\n", encoding="utf-8")


def digests(files: Bundle) -> dict[str, str]:
    return {name: file.digest for name, file in sorted(files.items())}


def merge_update(
    pin: Pin, ours: Bundle, theirs: Bundle, pinned: Callable[[], Bundle], site: SkillLocations
) -> tuple[dict[str, BundleFile], list[str]]:
    """The hub's files with the user's edits, and those where the two clash, which are given as the hub's."""
    files, clashes, here, there = dict[str, BundleFile](), list[str](), digests(ours), digests(theirs)
    for name in sorted({*ours, *theirs}):
        file = theirs.get(name)
        if there.get(name) == pin.files.get(name) and here.get(name) != there.get(name):
            file = ours.get(name)
        elif here.get(name) not in (pin.files.get(name), there.get(name)):
            base = pinned().get(name)
            joined = _joined(ours[name], base, file, site) if name in ours and base and file else None
            file, clashes = joined or file, [*clashes, *[name] * (not joined)]
        files |= {name: file} if file else {}
    return files, clashes


def _joined(
    ours: BundleFile, base: BundleFile, theirs: BundleFile, site: SkillLocations
) -> BundleFile | None:
    texts = [decode_text(file.data) for file in (ours, base, theirs)]
    if None in texts:
        return None
    with scratch_git(site) as git:
        paths = [git.scratch / name for name in ("ours", "base", "theirs")]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes((text or "").encode(errors="surrogateescape"))
        git.run("init", "--quiet", "--bare", "--template=")
        try:
            return BundleFile(git.run("merge-file", "--stdout", *map(str, paths)), theirs.is_executable)
        except SkillError:  # how git tells of a conflict
            return None
