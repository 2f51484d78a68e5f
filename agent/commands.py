"""Slash commands. They live here so that every front door has the same ones."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from agent.journal import Journal
from sessions.entries import Cleared, Part, Planned, Prompt, Said, Text
from tools.files.documents import Documents
from tools.policy.gate import MODES

_INIT = (
    "Study this project and write an AGENTS.md at its root for coding agents that will work here: what it "
    "is, how to build, test and lint it (with the exact commands), its layout, and conventions that the code "
    "does not make obvious. Include only what you have checked, in under 60 lines. If there is an AGENTS.md, "
    "CLAUDE.md or Cursor rules already, keep what is still true in them."
)


@dataclass(frozen=True)
class Invocation:
    argument: str
    journal: Journal
    documents: Documents


@dataclass(frozen=True)
class Command:
    """Either `run` answers it, with no model, or the model is given its `expansion`."""

    name: str
    description: str
    hint: str = ""  # what may follow the name
    run: Callable[[Invocation], Awaitable[str]] | None = None
    expansion: str = ""


async def _help(invocation: Invocation) -> str:
    commands = [f"- `{f'/{c.name} {c.hint}'.strip()}`: {c.description}" for c in COMMANDS.values()]
    modes = [f"- `{mode}`: {description}" for mode, description in MODES.items()]
    return "\n".join(["**Commands**", "", *commands, "", "**Modes**", "", *modes])


async def _clear(invocation: Invocation) -> str:
    await invocation.journal.record(Cleared(), Planned(steps=()))
    invocation.documents.forget_seen()
    return "The model has forgotten the conversation so far. The ledger still has it."


COMMANDS = {
    command.name: command
    for command in (
        Command("help", "List the commands and modes", run=_help),
        Command("clear", "Start afresh: the model forgets the conversation", run=_clear),
        Command("init", "Write an AGENTS.md for this project", "[what to stress]", expansion=_INIT),
    )
}


def read_prompt(parts: Sequence[Part]) -> Prompt:
    """What the user sent, marked with what a slash command at its start means."""
    name, argument = _split(parts)
    command = COMMANDS.get(name)
    if command and command.expansion:
        return Prompt(parts=tuple(parts), expansion=f"{command.expansion}\n\n{argument}".strip())
    # "/tmp is full" is a sentence, but "/hlep" alone is a slip.
    is_slip = bool(name) and not argument and len(parts) == 1
    return Prompt(parts=tuple(parts), local=command is not None or is_slip)


async def run_command(prompt: Prompt, journal: Journal, documents: Documents) -> None:
    name, argument = _split(prompt.parts)
    command = COMMANDS.get(name)
    if command and command.run:
        text = await command.run(Invocation(argument, journal, documents))
    else:
        text = f"There is no command `/{name}`. `/help` lists them."
    await journal.record(Said(text=text))


def _split(parts: Sequence[Part]) -> tuple[str, str]:
    text = parts[0].text.strip() if parts and isinstance(parts[0], Text) else ""
    match = re.fullmatch(r"/([\w-]+)(?:\s+(.*))?", text, re.DOTALL)
    return (match[1].lower(), match[2] or "") if match else ("", "")
