"""The command line of a script that generates a page of the manual."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path


class UndocumentedError(Exception):
    """Something that the page must describe has no description in the code."""


def write_or_check(path: Path, render: Callable[[], str], description: str | None) -> int:
    """Write the page, or with --check only compare it with the file. Returns the exit code."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--check", action="store_true", help="only check that the page is up to date")
    arguments = parser.parse_args()

    try:
        page = render()
    except UndocumentedError as error:
        print(error, file=sys.stderr)
        return 1

    if not arguments.check:
        path.write_text(page, encoding="utf-8", newline="\n")
    elif not path.exists() or path.read_text(encoding="utf-8") != page:
        print(f"{path} is out of date. Run `python3 dev.py docs`.", file=sys.stderr)
        return 1
    return 0
