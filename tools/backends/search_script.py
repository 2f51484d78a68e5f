"""Stands in for ripgrep where that is missing or unfit: `scan.py PATTERN PATH...`. No pattern lists files.

It is a process of its own so that a cancel or a timeout can stop a runaway regular expression.
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

IgnoreRules = list[tuple[Path, GitIgnoreSpec]]

_IGNORE_FILES = (".git/info/exclude", ".gitignore", ".ignore", ".rgignore")  # weakest first


def ignore_rules_in(folder: Path, names: tuple[str, ...] = _IGNORE_FILES) -> IgnoreRules:
    lines = []
    for name in names:
        if os.path.isfile(folder / name):
            lines += (folder / name).read_text("utf-8-sig", "replace").splitlines()
    return [(folder, GitIgnoreSpec.from_lines(filter(_is_valid, lines)))] if lines else []


def _is_valid(rule: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([rule])
    except (ValueError, re.error):
        return False
    return True


def is_ignored(path: Path, is_folder: bool, rules: IgnoreRules) -> bool:
    for folder, spec in reversed(rules):
        verdict = spec.check_file(path.relative_to(folder).as_posix() + "/" * is_folder).include
        if verdict is not None:
            return verdict
    return False


def _walk(folder: Path, rules: IgnoreRules) -> Iterator[Path]:
    try:
        rules = rules + ignore_rules_in(folder)
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        print(error, flush=True)
        return
    for entry in entries:
        path, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
        if entry.name == ".git" or is_ignored(path, is_folder, rules):
            continue
        if is_folder:
            yield from _walk(path, rules)
        elif entry.is_file(follow_symlinks=False):
            yield path


def files_under(start: Path) -> Iterator[Path]:
    if not start.is_dir():
        return iter([start])
    rules: IgnoreRules = []
    for parent in reversed(start.parents):
        rules += ignore_rules_in(parent)
    # A folder that was asked for by name is searched even if it is ignored.
    return _walk(start, [rule for rule in rules if not is_ignored(start, True, [rule])])


def main(expression: str, starts: list[str]) -> None:
    from tools.backends.line_search import matching_lines  # a script can find it only once it has begun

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
