"""Stands in for ripgrep where that is missing or unfit: `search_script.py PATTERN PATH...`.

With an empty pattern it lists files. It is a process of its own so that a cancel or a timeout can stop a
runaway regular expression.
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

IgnoreRules = list[tuple[Path, GitIgnoreSpec]]  # Each folder with its rules, the outermost first.

_IGNORE_FILES = (".git/info/exclude", ".gitignore", ".ignore", ".rgignore")  # The weakest comes first.


def ignore_rules_in(folder: Path, names: tuple[str, ...] = _IGNORE_FILES) -> IgnoreRules:
    """Read the rules of the ignore files that lie directly in `folder`. Invalid lines are skipped."""
    lines = []
    for name in names:
        if os.path.isfile(folder / name):
            lines += (folder / name).read_text("utf-8-sig", "replace").splitlines()
    return [(folder, GitIgnoreSpec.from_lines(filter(_is_valid_rule, lines)))] if lines else []


def _is_valid_rule(rule: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([rule])
    except (ValueError, re.error):
        return False
    return True


def is_ignored(path: Path, rules: IgnoreRules, *, is_folder: bool) -> bool:
    """Whether `path` is ignored. The innermost folder with a rule about it decides."""
    suffix = "/" if is_folder else ""
    for folder, spec in reversed(rules):
        verdict = spec.check_file(path.relative_to(folder).as_posix() + suffix).include
        if verdict is not None:
            return verdict
    return False


def _walk(folder: Path, rules: IgnoreRules) -> Iterator[Path]:
    """Yield the files under `folder` that are not ignored, in order. Errors are printed."""
    try:
        rules = rules + ignore_rules_in(folder)
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        print(error, flush=True)
        return
    for entry in entries:
        path = Path(entry.path)
        is_folder = entry.is_dir(follow_symlinks=False)
        if entry.name == ".git" or is_ignored(path, rules, is_folder=is_folder):
            continue
        if is_folder:
            yield from _walk(path, rules)
        elif entry.is_file(follow_symlinks=False):
            yield path


def files_under(start: Path) -> Iterator[Path]:
    """Return the files under `start` that no ignore file in it or above it leaves out."""
    if not start.is_dir():
        return iter([start])
    rules: IgnoreRules = []
    for parent in reversed(start.parents):
        rules += ignore_rules_in(parent)
    # A folder that was asked for by name is searched even if it is ignored.
    return _walk(start, [rule for rule in rules if not is_ignored(start, [rule], is_folder=True)])


def main(expression: str, starts: list[str]) -> None:
    """Print as ripgrep does the lines that match `expression`, or the files' names if it is empty."""
    # When this runs as a script, Talaria's packages can be found only once it has set `sys.path`.
    from tools.backends.line_search import matching_lines

    try:
        pattern = re.compile(expression)
    except re.error as error:
        sys.exit(f"regex parse error: {error}")
    output = sys.stdout.buffer
    for path in (path for start in starts for path in files_under(Path(start))):
        if not expression:
            output.write(os.fsencode(path) + b"\0")
            continue
        try:
            for number, line in matching_lines(path, pattern):
                output.write(b"%s\0%d:%s\n" % (os.fsencode(path), number, line.encode(errors="replace")))
        except OSError as error:
            print(error)
        sys.stdout.flush()


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[2]))
    main(sys.argv[1], sys.argv[2:])
