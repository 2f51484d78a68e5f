"""Decides which parts of a skills folder tools and sandboxed commands may read unasked. This blocks."""

from dataclasses import dataclass, replace
from pathlib import Path

from agent.features.skills.folders import (
    GENERATED_NAMES,
    SourceFolder,
    is_secret_name,
    real_path,
    sorted_entries,
)
from tools.workspace.path_kinds import PathClassifier

_MAX_FOLDERS = 10_000
_MAX_PATH_PARTS = 100


def find_readable_paths(source: SourceFolder, classifier: PathClassifier) -> list[Path]:
    """Return the source's folder or, if it holds secrets, its other parts.

    A sandbox shows all that lies under a path that it is given, so no returned path has a secret under it.
    """
    folder = real_path(source.folder)
    if _would_expose_secrets(folder, classifier):
        return []
    if source.scope == "project" and not classifier.is_inside(folder):
        return []
    return _SecretFreeSearch(classifier).parts_of(folder)


def _would_expose_secrets(folder: Path, classifier: PathClassifier) -> bool:
    """Whether a skills folder is really, through a link, a place such as ~/.ssh, the home or the root."""
    if folder in classifier.usual_secret_paths() or classifier.holds_secrets(folder):
        return True
    if folder == folder.parent:
        return True
    # Ask whether an ordinary file in it would still be a secret once the folder was readable.
    return replace(classifier, readable_outside=(folder,)).is_secret(folder / "file")


@dataclass
class _SecretFreeSearch:
    classifier: PathClassifier
    folders_read: int = 0

    def parts_of(self, folder: Path) -> list[Path]:
        """Return `folder` if no secret lies under it, and otherwise its largest parts that hold none.

        Whatever cannot be looked through, or is beyond the limits, is left out.
        """
        try:
            entries = [entry for entry in sorted_entries(folder) if not entry.is_symlink()]
        except OSError:
            return []
        self.folders_read += 1
        if self.folders_read > _MAX_FOLDERS or len(folder.parts) > _MAX_PATH_PARTS:
            return []

        parts = []
        for entry in entries:
            if entry.is_dir() and (entry.name in GENERATED_NAMES or entry.name == ".git"):
                parts.append(Path(entry))
            elif is_secret_name(entry.name, self.classifier):
                continue
            elif entry.is_dir():
                parts += self.parts_of(Path(entry))
            else:
                parts.append(Path(entry))

        is_whole_folder = parts == [Path(entry) for entry in entries]
        return [folder] if is_whole_folder else parts
