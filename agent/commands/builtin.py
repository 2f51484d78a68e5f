"""Slash commands. They live here so that every front door has the same ones."""

import difflib
import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from agent.base.errors import BadRequestError
from agent.base.markdown import bullets, code, plain
from agent.commands.permissions import answer_permissions
from agent.commands.receipt import describe_receipt
from agent.commands.toolsets import answer_tools
from agent.commands.undo.actions import redo, redo_files, undo_last, undo_named
from agent.commands.usage_reports import describe_context, describe_cost
from agent.runtime.context.compaction import Compactor
from agent.runtime.slash_command import Command, Expansion
from agent.runtime.tool_calls.tool_selection import ToolSelector
from agent.runtime.toolbox.toolbox import Toolbox
from agent.subagents.crew_run import RESUME, unfinished
from agent.subagents.manager import SubagentManager
from agent.transcript.conversation import first_text_index
from agent.transcript.file_changes import describe_changes
from agent.transcript.frontend import Approver
from agent.transcript.journal import Journal
from agent.transcript.undoable_turns import find_turn, list_turns, turns_of
from sessions.ledger.entries import Cleared, Planned, Prompt, Said
from sessions.ledger.values import Options, Part, Resource, Speech, Text
from sessions.reports.receipts import receipts_of
from tools.policy.verdicts import MODES

if TYPE_CHECKING:
    from agent.subagents.role_library import RoleLibrary

log = logging.getLogger(__name__)

_CANCEL = r"(?i)cancel\s+(\S+)"
_COMMAND = re.compile(r"[\s\u200b\ufeff]*/([\w-]+(?:[:.][\w-]+)*)(?:(?::?\s+|=)(.*))?", re.DOTALL)
_SIMILAR, _VERY_SIMILAR = 0.75, 0.8  # ratios of difflib's
_MAX_ARGUMENT_WORDS = 2  # with more, it reads as a sentence
_INIT = (
    "Study this project and write an AGENTS.md at its root for coding agents that will work here: what it "
    "is, how to build, test and lint it (with the exact commands), its layout, and conventions that the code "
    "does not make obvious. Include only what you have checked, in under 60 lines. If there is an AGENTS.md, "
    "CLAUDE.md or Cursor rules already, keep what is still true in them."
)


@dataclass(frozen=True)
class Means:
    toolbox: Toolbox
    compactor: Compactor
    options: Options
    family: SubagentManager
    library: Callable[[], Awaitable["RoleLibrary"]]
    tooling: ToolSelector
    commands: Sequence["Command"]
    configure: Callable[..., Awaitable[None]]
    approver: Approver
    answer_option: Callable[[str, str], Awaitable[str]]

    @property
    def journal(self) -> Journal:
        return self.compactor.journal


@dataclass(frozen=True)
class Invocation(Means):
    argument: str


async def _help(invocation: Invocation) -> str:
    commands = [f"- {code(c.usage)}: {plain(c.description)}" for c in invocation.commands]
    modes = [f"- `{mode}`: {description}" for mode, description in MODES.items()]
    return "\n".join(["**Commands**", "", *commands, "", "**Modes**", "", *modes])


async def _init(argument: str) -> Expansion:
    return Expansion(f"{_INIT}\n\n{argument}".strip())


async def _option(name: str, invocation: Invocation) -> str:
    return await invocation.answer_option(name, invocation.argument)


async def _tools(invocation: Invocation) -> str:
    return await answer_tools(
        invocation.argument, invocation.tooling, invocation.options, invocation.configure
    )


async def _clear(invocation: Invocation) -> str:
    await invocation.journal.record(Cleared(), Planned(steps=()))
    invocation.toolbox.documents.forget_seen()
    await _show_size(invocation)
    return "The model has forgotten the conversation so far. The ledger still has it."


async def _show_size(invocation: Invocation) -> None:
    compactor = invocation.compactor
    try:
        model = await compactor.models.get(invocation.options.model, ready=False)
    except Exception as error:  # noqa: BLE001 - the command has done its work, and needs no model
        log.info("The context meter is left as it was: %s", error)
    else:
        compactor.show_size(model)


async def _compact(invocation: Invocation) -> str:
    model = await invocation.compactor.models.get(invocation.options.model, ready=False)
    return await invocation.compactor.on_request(model, invocation.argument)


async def _context(invocation: Invocation) -> str:
    models = invocation.compactor.models
    model = await models.get(invocation.options.model, ready=False)
    return describe_context(invocation.journal.history, model.name, await models.ask_facts(model))


async def _cost(invocation: Invocation) -> str:
    return describe_cost(invocation.journal.history)


async def _undo(invocation: Invocation) -> str:
    if name := _named_turn(invocation.argument):
        answer = await undo_named(invocation.journal, invocation.toolbox, invocation.approver, name)
    else:
        count = _number(invocation.argument or "1")
        answer = await undo_last(invocation.journal, invocation.toolbox, invocation.approver, count)
    await _show_size(invocation)
    return answer


async def _rewind(invocation: Invocation) -> str:
    if not invocation.argument:
        return list_turns(invocation.journal.history)
    return await _undo(invocation)


async def _redo(invocation: Invocation) -> str:
    if invocation.argument:
        return await redo_files(invocation.journal, invocation.toolbox, invocation.argument)
    answer = await redo(invocation.journal, invocation.toolbox)
    await _show_size(invocation)
    return answer


async def _diff(invocation: Invocation) -> str:
    turns = turns_of(invocation.journal.history)
    if name := _named_turn(invocation.argument):
        place = find_turn(turns, name)
        if place is None:
            raise BadRequestError("That turn is not in this conversation. It may have been taken back.")
        turns = [turns[place]]
    elif invocation.argument.lower() != "all":
        turns = turns[-_number(invocation.argument or "1") :]
    shown = [stored for turn in turns for stored in turn]
    return await describe_changes(
        shown,
        invocation.journal.history,
        invocation.toolbox.checkpoints,
        invocation.toolbox.workspace.folders,
    )


async def _receipt(invocation: Invocation) -> str:
    receipts = receipts_of(invocation.journal.session_id, invocation.journal.history.stored)
    if not invocation.argument:
        eventful = [receipt for receipt in receipts if receipt.model or receipt.files]
        return describe_receipt(eventful[-1]) if eventful else "No turn has finished yet."
    if (number := _number(invocation.argument)) > len(receipts):
        raise BadRequestError(f"This session has {len(receipts)} finished turns.")
    return describe_receipt(receipts[number - 1])


async def _permissions(invocation: Invocation) -> str:
    return await answer_permissions(invocation.argument, invocation.journal, invocation.toolbox)


async def _crews(invocation: Invocation) -> str:
    library = await invocation.library()
    crews = [f"{code(name)}: {plain(crew.description)}" for name, crew in sorted(library.crews.items())]
    sections = [
        bullets("`/crew NAME objective` runs one of:", crews),
        bullets("Left out:", [*map(plain, library.faults.values())]),
    ]
    if begun := unfinished(invocation.journal.history):
        sections.append(f"`/crew {RESUME}` goes on with {code(begun[0].name)}: {code(begun[0].objective)}")
    return "\n\n".join(filter(None, sections))


async def _subagents(invocation: Invocation) -> str:
    if invocation.argument and not re.fullmatch(_CANCEL, invocation.argument):
        raise BadRequestError("That is not understood.")
    lines = [f"{code(name)}: {state}" for name, state in (await invocation.family.states()).items()]
    return bullets("Subagents:", lines, most=200) or "This session has had no subagents."


def child_to_cancel(prompt: Prompt) -> str:
    name, argument = split_command(prompt.parts)
    match = re.fullmatch(_CANCEL, argument) if name == "subagents" else None
    return match[1].lower() if match else ""


async def _steer(invocation: Invocation) -> str:
    raise BadRequestError("Say what the running turn should know.")


def _named_turn(argument: str) -> str:
    match = re.fullmatch(r"turn\s+(\S+)", argument.lower())
    return match[1] if match else ""


def _number(argument: str) -> int:
    if not re.fullmatch(r"0*[1-9]\d{0,8}", argument):
        raise BadRequestError("That is not a whole number from 1 up.")
    return int(argument)


COMMANDS = {
    command.name: command
    for command in (
        Command("help", "List the commands and modes", run=_help),
        Command("mode", "Choose what may happen unasked", "[NAME]", run=partial(_option, "mode")),
        Command("model", "Choose the model", "[PROVIDER/NAME]", run=partial(_option, "model")),
        Command("thinking", "Choose how much the model thinks", "[LEVEL]", run=partial(_option, "thinking")),
        Command("clear", "Start afresh: the model forgets the conversation", run=_clear),
        Command("compact", "Replace the conversation so far with a summary", "[what to keep]", run=_compact),
        Command("context", "Show how full the model's window is", run=_context),
        Command("cost", "Show this session's tokens, cache hits and cost", run=_cost),
        Command("init", "Write an AGENTS.md for this project", "[what to stress]", expand=_init),
        Command("steer", "Tell the running turn something at its next step", "message", run=_steer),
        Command("crew", "Set a crew to work, or list them", f"[NAME objective | {RESUME}]", run=_crews),
        Command("subagents", "List the subagents, or cancel one", "[cancel NAME]", run=_subagents),
        Command("undo", "Take back the last turn: its files and its conversation", run=_undo),
        Command("redo", "Bring back what the last undo took, or one file of it", "[path]", run=_redo),
        Command("rewind", "Take back the last N turns, or list them", "[N]", run=_rewind),
        Command("diff", "Show what the last turn changed, or the last N", "[N | all | turn ID]", run=_diff),
        Command(
            "permissions",
            "List what you have allowed, or revoke it",
            "[revoke N | revoke all]",
            run=_permissions,
        ),
        Command("tools", "List the toolsets, or switch some", "[on NAME | off NAME | reset]", run=_tools),
        Command("receipt", "Show the receipt of the last turn, or of turn N", "[N]", run=_receipt),
    )
}


def read_prompt(parts: Sequence[Part]) -> Prompt:
    """What the user sent, marked with what a slash command at its start means, as far as is known yet."""
    name, argument = split_command(parts)
    if name in COMMANDS and COMMANDS[name].run and any(isinstance(part, Speech) for part in parts):
        raise BadRequestError(f"/{name} takes no audio. Type it, or send the audio by itself.")
    if name == "steer" and argument:
        return Prompt(parts=tuple(parts), expansion=argument, steering=True)
    if name == "crew" and argument:
        attached = [part.path or part.uri for part in parts if isinstance(part, Resource)]
        return Prompt(parts=tuple(parts), crew=" ".join([argument, *attached]))
    if command := COMMANDS.get(name):
        return Prompt(parts=tuple(parts), local=command.run is not None)
    # "/tmp is full" is a sentence, but "/hlep" alone is a slip.
    has_one_message = sum(isinstance(part, Text | Speech) for part in parts) == 1
    return Prompt(parts=tuple(parts), local=bool(name) and not argument and has_one_message)


def intended_command(parts: Sequence[Part], known: Sequence[Command]) -> str:
    """What an unknown command was probably meant to be, as `/mode` for "/mdoe plan". Empty if nothing."""
    name, argument = split_command(parts)
    if name in MODES:
        return f"/mode {name}"

    is_sentence = len(argument.partition("\n")[0].split()) > _MAX_ARGUMENT_WORDS
    cutoff = _VERY_SIMILAR if is_sentence else _SIMILAR
    matches = difflib.get_close_matches(name, [command.name for command in known], n=1, cutoff=cutoff)
    return f"/{matches[0]}" if matches else ""


async def resolve(prompt: Prompt, command: Command) -> tuple[Prompt, Command]:
    """`prompt` as `command` would have it. One that cannot be expanded becomes a command that says why."""
    if command.expand is None:
        return prompt.model_copy(update={"local": True}), command
    try:
        expansion = await command.expand(split_command(prompt.parts)[1])
    except BadRequestError as error:
        fault = error

        async def explain(invocation: Invocation) -> str:
            raise fault

        return await resolve(prompt, replace(command, run=explain, expand=None))
    changes = {"local": False, "expansion": expansion.text, "skills": expansion.skills}
    return prompt.model_copy(update=changes), command


async def run_command(prompt: Prompt, command: Command | None, means: Means) -> None:
    name, argument = split_command(prompt.parts)
    if command and command.run:
        try:
            text = await command.run(Invocation(**vars(means), argument=argument))
        except BadRequestError as error:
            text = f"{error} Use it as {code(command.usage)}."
    else:
        text = f"There is no command `/{name}`. `/help` lists them."
        if intended := intended_command(prompt.parts, means.commands):
            text += f" Did you mean {code(intended)}? To send this to the model, put a word before it."
    await means.journal.record(Said(text=text))


def split_command(parts: Sequence[Part]) -> tuple[str, str]:
    """A slash command's name, in lower case, and what follows it. Attachments may come before it."""
    first = parts[first_text_index(parts)] if parts else None
    match = _COMMAND.fullmatch(first.text.rstrip()) if isinstance(first, Text) else None
    return (match[1].lower(), match[2] or "") if match else ("", "")
