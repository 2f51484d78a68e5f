"""Generates docs/reference/commands.md from the command line's help texts and the built-in slash commands."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import typer
from typer.core import TyperCommand, TyperGroup

from agent.commands.builtin import COMMANDS
from scripts.generated_page import UndocumentedError, write_or_check
from talaria.cli.app import app

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference" / "commands.md"

CliCommand = TyperCommand | TyperGroup

# A type as Typer prints it, such as `<int range>` or `<list[str]>`. The group holds its name.
_PYTHON_TYPE = re.compile(r"<(?:list\[)?(\w+)(?: range|\])?>")
_VALUE_NAMES = {"int": "N", "float": "NUMBER", "path": "PATH", "Path": "PATH", "file": "FILE"}

_INTRODUCTION = """\
# Commands

<!-- scripts/command_reference.py generates this page. Change the code, and run `python3 dev.py docs`. -->

This page lists every command of `talaria`, and then the built-in [slash commands](#slash-commands).
`talaria COMMAND --help` prints the same texts. [Command line](cli.md) has the exit codes."""

_SLASH_INTRODUCTION = """\
## Slash commands

Type these as a prompt, in an editor, in the terminal chat or after `talaria run`. Features, skills,
plugins and MCP servers add more. `/help` lists all that a session has."""


def render_page(cli: typer.Typer = app) -> str:
    root = typer.main.get_group(cli)
    sections = [_INTRODUCTION, _overview(root)]
    sections += _describe_command("talaria", root)
    sections += [_SLASH_INTRODUCTION, _slash_commands()]
    return "\n\n".join(sections) + "\n"


def _overview(root: TyperGroup) -> str:
    """A table of the top-level commands, each linked to its section."""
    rows = []
    for name, command in root.commands.items():
        rows.append((f"[`{name}`](#talaria-{name})", _require_help(name, command.help)))
    return _table(("Command", "What it does"), rows)


def _describe_command(name: str, command: CliCommand) -> Iterator[str]:
    """Yield the paragraphs about a command, and then those about its subcommands."""
    is_subcommand = len(name.split()) > 2
    yield f"### {name}" if is_subcommand else f"## {name}"
    yield _require_help(name, command.help)

    context = typer.Context(command)
    subcommands = command.commands if isinstance(command, TyperGroup) else {}
    if not subcommands:
        yield f"```text\n{_usage(name, command)}\n```"

    rows = []
    for parameter in command.params:
        record = parameter.get_help_record(context)
        if record is None:  # The parameter is hidden.
            continue
        spelling, description = record
        _require_help(f"{name} {spelling}", parameter.help)
        rows.append((f"`{_without_python_type(spelling)}`", " ".join(description.split())))
    if rows:
        yield _table(("Argument or option", "Meaning"), rows)

    for subcommand_name, subcommand in subcommands.items():
        yield from _describe_command(f"{name} {subcommand_name}", subcommand)


def _usage(name: str, command: CliCommand) -> str:
    words = [name]
    if any(parameter.param_type_name == "option" for parameter in command.params):
        words.append("[OPTIONS]")
    for parameter in command.params:
        if parameter.param_type_name == "argument" and not parameter.hidden:
            word = (parameter.metavar or parameter.name).strip("[].").upper()
            if parameter.nargs == -1:
                word += "..."
            words.append(word if parameter.required else f"[{word}]")
    return " ".join(words)


def _without_python_type(spelling: str) -> str:
    """Typer's spelling of a parameter, with an argument's name as in the usage line, and no Python types."""
    name, _, value = spelling.partition(" ")
    if name.startswith("-"):
        return _PYTHON_TYPE.sub(lambda match: _VALUE_NAMES.get(match[1], "TEXT"), spelling)
    choices = "" if _PYTHON_TYPE.fullmatch(value) else value
    return f"{name.strip('[].').upper()} {choices}".strip()


def _slash_commands() -> str:
    rows = []
    for command in COMMANDS.values():
        usage = f"/{command.name} {command.hint}".strip()
        rows.append((f"`{usage}`", f"{command.description}."))
    return _table(("Command", "What it does"), rows)


def _require_help(subject: str, text: str | None) -> str:
    """The help text on one line. Raises if there is none."""
    if not text:
        raise UndocumentedError(f"`{subject}` has no help text. Add one in talaria/cli.")
    return " ".join(text.split())


def _table(headings: tuple[str, str], rows: list[tuple[str, str]]) -> str:
    lines = [_table_row(headings), "|---|---|"]
    lines += [_table_row(row) for row in rows]
    return "\n".join(lines)


def _table_row(cells: tuple[str, str]) -> str:
    escaped = [cell.replace("|", r"\|") for cell in cells]
    return f"| {' | '.join(escaped)} |"


if __name__ == "__main__":
    sys.exit(write_or_check(PAGE, render_page, __doc__))
