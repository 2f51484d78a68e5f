"""What the `talaria skills` commands share."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

from agent.base.errors import EXPECTED_ERRORS
from agent.config.home import Home
from agent.config.load import load_settings
from agent.config.projects import Project
from agent.features.skills.bundle import SkillError
from agent.features.skills.folders import SkillLocations
from agent.transcript.visible_text import visible
from talaria.terminal.command_runner import current_folder, exit_code_for, tolerate_unencodable_output
from talaria.terminal.output import print_json, print_status, print_warning

MAX_DESCRIPTION_CHARS = 100


def with_skill_locations(command: Callable[[SkillLocations], int]) -> NoReturn:
    """Run `command` on the current folder's skills, and exit the process with the code that it returns.

    These commands need no host, and without an event loop Ctrl-C stops them at once.
    """
    tolerate_unencodable_output()
    try:
        home = Home.find(os.environ)
        cwd = current_folder()
        is_trusted = Project(home, str(cwd)).decisions().trusted
        loaded = load_settings(home, os.environ, cwd, trusted=is_trusted)
        code = command(SkillLocations(home, os.environ, cwd, loaded.is_trusted, loaded.settings))
    except (*EXPECTED_ERRORS, OSError) as error:
        print_warning(str(error))
        code = exit_code_for(error)
    sys.exit(code)


def print_lines(*lines: str) -> None:
    print(*map(visible, lines), sep="\n", flush=True)


def print_listing(
    rows: Sequence[Mapping[str, object]], lines: Sequence[str], if_empty: str, *, as_json: bool
) -> None:
    """Print `rows` as JSON, or else `lines` as text."""
    if as_json:
        print_json(rows)
    elif lines:
        print_lines(*lines)
    else:
        print_status(if_empty)


def read_answer(question: str) -> str | None:
    """Ask on standard error, and return the answer in lower case, or None at the end of the input."""
    print(visible(question), end=" ", file=sys.stderr, flush=True)
    line = sys.stdin.readline() if sys.stdin else ""
    if not line or not sys.stdin.isatty():
        print(file=sys.stderr)  # No terminal has echoed the end of the line.
    return line.strip().lower() if line else None


def confirm(question: str, *, yes: bool) -> None:
    """Raise SkillError unless the user agrees, now or beforehand with --yes."""
    if yes:
        return
    answer = read_answer(f"{question} [y/N]")
    if answer is None:
        raise SkillError("Nothing was changed. To go ahead unasked, pass --yes.")
    if answer not in ("y", "yes"):
        raise SkillError("Nothing was changed.")
