"""What the `talaria skills` subcommands share."""

import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

from agent.base.errors import EXPECTED_ERRORS, BadRequestError
from agent.config.home import Home
from agent.config.load import load_settings
from agent.config.projects import Project
from agent.features.skills.bundle import SkillError
from agent.features.skills.folders import SkillLocations
from talaria.terminal import command_runner
from talaria.terminal.command_runner import BAD_USAGE, FAILED, current_folder
from talaria.terminal.output import visible


def at_site(command: Callable[[SkillLocations], int]) -> NoReturn:
    """These need no host, and without an event loop Ctrl-C stops them at once."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    try:
        home, cwd = Home.find(os.environ), current_folder()
        loaded = load_settings(home, os.environ, cwd, trusted=Project(home, str(cwd)).decisions().trusted)
        code = command(SkillLocations(home, os.environ, cwd, loaded.is_trusted, loaded.settings))
    except (*EXPECTED_ERRORS, OSError) as error:
        warn(str(error))
        code = BAD_USAGE if isinstance(error, BadRequestError) else FAILED
    sys.exit(code)


def require_user(environ: Mapping[str, str]) -> None:
    command_runner.require_user(environ, "changes skills", "Propose the change with propose_skill")


def show(*lines: str) -> None:
    print(*map(visible, lines), sep="\n", flush=True)


def warn(text: str) -> None:
    print(f"talaria: {visible(text)}", file=sys.stderr)


def answer_to(question: str) -> str | None:
    """None at the end of the input."""
    print(visible(question), end=" ", file=sys.stderr, flush=True)
    line = sys.stdin.readline() if sys.stdin else ""
    print(end="\n" * (not line or not sys.stdin.isatty()), file=sys.stderr)
    return line.strip().lower() if line else None


def confirm(question: str, *, yes: bool) -> None:
    if not yes and (answer := answer_to(f"{question} [y/N]")) not in ("y", "yes"):
        raise SkillError("Nothing was changed." + " To go ahead unasked, pass --yes." * (answer is None))


def show_rows(
    rows: Sequence[Mapping[str, object]], lines: Sequence[str], none: str, *, as_json: bool
) -> None:
    if as_json:
        print(json.dumps(rows, indent=2))
    elif lines:
        show(*lines)
    else:
        print(none, file=sys.stderr)
