"""Copies prepared files into the folder of an unattended task. Everything here blocks."""

import shutil
import stat
from pathlib import Path

CLUTTER_NAMES = ("__pycache__", "__MACOSX", ".DS_Store")


def copy_over(source: Path | None, target: Path) -> None:
    """Copy `source`'s contents into `target`, replacing what is in the way. Links there are not followed."""
    if source is None:
        return
    if target.is_symlink() or not target.is_dir():
        _remove_path(target)
        target.mkdir()
    for path in source.iterdir():
        copy = target / path.name
        if path.name in CLUTTER_NAMES:
            continue
        if path.is_dir() and not path.is_symlink():
            copy_over(path, copy)
            continue
        _remove_path(copy)
        shutil.copy(path, copy, follow_symlinks=False)
        if not copy.is_symlink():
            copy.chmod(copy.stat().st_mode | stat.S_IWUSR)  # The source may be installed read-only.


def _remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
