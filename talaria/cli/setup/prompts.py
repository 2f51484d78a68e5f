"""Asks the questions of `talaria setup`. Without a terminal, it names the option to give instead."""

import sys

import typer

from agent.base.errors import BadRequestError
from talaria.terminal.output import print_status


def ask(question: str, option: str, default: str | None = None, *, secret: bool = False) -> str:
    """Read one answer. `option` is the command-line option that gives the same answer."""
    if not sys.stdin.isatty():
        if default is None:
            raise BadRequestError(f"There is no terminal to ask on. Give {option}.")
        return default
    answer = typer.prompt(question, default=default, hide_input=secret, show_default=bool(default), err=True)
    return str(answer).strip()


def pick(question: str, option: str, choices: list[str], default: str | None = None) -> str:
    """Let the user pick one of `choices` by its number, or type any name."""
    numbered = {str(number): choice for number, choice in enumerate(choices, 1)}
    if sys.stdin.isatty():
        for number, choice in numbered.items():
            print_status(f"{number:>3}. {choice}")

    while True:
        answer = ask(question, option, default)
        if answer in numbered:
            return numbered[answer]
        if not answer.isdigit():
            return answer
        print_status(f"Choose from 1 to {len(choices)}, or type a name.")
