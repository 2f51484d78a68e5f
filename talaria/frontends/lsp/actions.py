"""The code actions: when each is offered, and what it asks of the agent."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from lsprotocol import types
from pydantic import BaseModel, NonNegativeInt

from agent.base.errors import BadRequestError
from agent.base.markdown import fenced
from agent.commands.options import OPTION_COMMANDS
from agent.commands.parsing import split_command
from sessions.ledger.values import Part, Resource, Text
from talaria.frontends.lsp import findings
from talaria.frontends.lsp.comments import comment_at
from talaria.frontends.lsp.documents import OpenDocument, OpenDocuments, path_from_uri
from talaria.frontends.lsp.progress import one_line
from tools.base.line_endings import with_newlines
from tools.workspace.folders import is_within

CANCEL = "talaria.cancel"

_MOST_FIXES = 8
_MOST_LINES_ATTACHED = 1_000
_LINES_BEFORE = 100
_UNSAVED = "Your changes to an open file stay unsaved in the user's editor, so commands will not see them."


class Action(StrEnum):
    FIX = "talaria.fix"
    INSTRUCT = "talaria.instruct"
    EXPLAIN = "talaria.explain"
    WRITE_TESTS = "talaria.writeTests"
    REVIEW = "talaria.review"

    @property
    def only_reads(self) -> bool:
        return self in (Action.EXPLAIN, Action.REVIEW)


class Target(BaseModel, frozen=True, extra="forbid"):
    """The one argument of an action's command."""

    uri: str
    version: int | None = None
    lines: tuple[NonNegativeInt, NonNegativeInt] | None = None  # the first and the last, counted from 0
    problem: str = ""


@dataclass(frozen=True)
class Job:
    action: Action
    title: str
    document: OpenDocument
    folders: tuple[Path, ...]  # the first holds the document
    prompt: tuple[Part, ...]


def offers(params: types.CodeActionParams, document: OpenDocument) -> Iterator[types.CodeAction]:
    def offer(
        action: Action, title: str, lines: tuple[int, int] | None, problem: str = ""
    ) -> types.CodeAction:
        target = Target(uri=document.uri, version=document.version, lines=lines, problem=problem)
        command = types.Command(f"Talaria: {title}", action.value, arguments=[target.model_dump(mode="json")])
        kind = "quickfix" if action is Action.FIX else f"refactor.{action.value}"
        return types.CodeAction(command.title, kind, command=command)

    problems = {(_span(each.range), _describe(each)): each for each in params.context.diagnostics}
    for (lines, problem), diagnostic in list(problems.items())[:_MOST_FIXES]:
        yield offer(Action.FIX, f"Fix “{one_line(_message(diagnostic), 60)}”", lines, problem)
    lines = _span(params.range)
    if comment_at(_lines(document), lines[0]):
        yield offer(Action.INSTRUCT, "Do what this comment says", lines)
    yield offer(Action.EXPLAIN, "Explain this", lines)
    yield offer(Action.WRITE_TESTS, "Write tests for this", lines)
    yield offer(Action.REVIEW, "Review this file", None)


def plan_job(action: Action, target: Target, documents: OpenDocuments, folder_uris: Sequence[str]) -> Job:
    """Raises BadRequestError."""
    if (path := path_from_uri(target.uri)) is None:
        raise BadRequestError("This document is not a file on this machine. Save it as one, and try again.")
    if (document := documents.get(target.uri) or documents.at(path)) is None:
        raise BadRequestError(f"{path} is not open in the editor. Open it, and try again.")
    if target.version not in (None, document.version):
        raise BadRequestError(f"{path.name} has changed since this action was offered. Choose it again.")
    lines = _lines(document)
    first, last = sorted(target.lines or (0, len(lines) - 1))
    if first >= len(lines):
        raise BadRequestError(f"{path.name} has no line {first + 1}. Choose the action again.")
    span = range(first, min(last + 1, len(lines)))
    folders = _folders_for(path, folder_uris)
    if action is Action.INSTRUCT and (command := _option_command_at(lines, first)):
        return Job(action, one_line(command.text, 80), document, folders, (command,))

    title, request = _wording(action, path.relative_to(folders[0]).as_posix(), lines, span, target.problem)
    window = None
    if len(lines) > _MOST_LINES_ATTACHED and action is not Action.REVIEW:
        window = (max(first - _LINES_BEFORE, 0) + 1, min(first + _MOST_LINES_ATTACHED, len(lines)))
    file = Resource(uri=document.uri, name=path.name, path=str(path), lines=window)
    return Job(action, one_line(title, 80), document, folders, (Text(text=f"{title}.\n\n{request}"), file))


def _option_command_at(lines: list[str], number: int) -> Text | None:
    """An editor has no prompt to type `/mode plan` in, so it is given as a comment."""
    comment = comment_at(lines, number)
    typed = Text(text=comment[1] if comment else "")
    return typed if split_command([typed])[0] in OPTION_COMMANDS else None


def _wording(action: Action, name: str, lines: list[str], span: range, problem: str) -> tuple[str, str]:
    """A title, and the rest of the prompt."""
    place = f"{name}:{span.start + 1}" + f"-{span.stop}" * (len(span) > 1)
    subject = "the function or other definition around that line" if len(span) == 1 else "those lines"
    match action:
        case Action.FIX:
            if not problem.strip():
                raise BadRequestError("No diagnostic was given to fix. Choose the action on one.")
            return f"Fix the diagnostic at {place}", (
                f"The editor reports:\n{fenced(problem)}\n"
                f"Fix its cause with the smallest change, and say in one sentence what you did. {_UNSAVED}"
            )
        case Action.INSTRUCT:
            if not (comment := comment_at(lines, span.start)):
                raise BadRequestError(f"There is no comment at {place}. Put the cursor on one.")
            return f"Do what the comment at {name}:{comment[0].start + 1} says", (
                f"{fenced(comment[1])}\nRemove the comment if it is only an instruction, and say in one "
                f"sentence what you did. {_UNSAVED}"
            )
        case Action.EXPLAIN:
            return f"Explain {place}", (
                f"Say what the code does and why, for {subject}. Begin with a summary. Change nothing."
            )
        case Action.WRITE_TESTS:
            return f"Write tests for {place}", (
                f"Cover {subject}, edge cases included. Put the tests where this project keeps its own, in "
                f"their style, and say in one sentence what you did. {_UNSAVED}"
            )
        case Action.REVIEW:
            return f"Review {name}", (
                "Read all of it, and report bugs and risks in it, not matters of taste. Change nothing.\n\n"
                f"{findings.FORMAT}"
            )


def _folders_for(path: Path, uris: Sequence[str]) -> tuple[Path, ...]:
    """The innermost workspace folder that holds `path`, then the others. A stray file has only its own."""
    folders = [folder for uri in uris if (folder := path_from_uri(uri)) and folder.is_dir()]
    holding = [folder for folder in folders if is_within(path.parent, folder)]
    if not holding:
        return (path.parent,)
    home = max(holding, key=lambda folder: len(folder.parts))
    return (home, *(folder for folder in folders if folder != home))


def _span(selection: types.Range) -> tuple[int, int]:
    start, end = sorted((selection.start, selection.end))
    return start.line, max(start.line, end.line - (end.character == 0))


def _message(diagnostic: types.Diagnostic) -> str:
    return str(getattr(diagnostic.message, "value", diagnostic.message))  # LSP 3.18 allows markup


def _describe(diagnostic: types.Diagnostic) -> str:
    origin = " ".join(str(part) for part in (diagnostic.source, diagnostic.code) if part)
    return f"{origin}: " * bool(origin) + _message(diagnostic)


def _lines(document: OpenDocument) -> list[str]:
    return with_newlines(document.text).removeprefix("\ufeff").split("\n")
