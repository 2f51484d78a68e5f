"""`/mode`, `/model` and `/thinking`, which show or change what an editor's pickers do."""

from collections.abc import Collection
from typing import TYPE_CHECKING, get_args

from agent.base.errors import EXPECTED, BadRequestError
from agent.base.markdown import code, plain
from agent.session.turn import Submission, TurnResult
from agent.transcript.events import Notice
from sessions.ledger.entries import Said
from sessions.ledger.values import Mode, Thinking
from tools.policy.verdicts import MODES, strictest

if TYPE_CHECKING:
    from agent.session.session import Session

OPTION_COMMANDS = ("mode", "model", "thinking")  # each is named as its field of `Options`

_MAX_LISTED_MODELS = 20


async def answer_option(session: "Session", name: str, argument: str) -> str:
    """Change the option to `argument`, or show it if that is empty. Raises BadRequestError."""
    if not argument:
        choices = ", ".join(map(code, await _choices(session, name)))
        current = code(getattr(session.options, name) or "none")
        return f"{name.title()}: {current}\n\nChoose from: {choices}"

    value = await _checked_value(session, name, argument)
    await session.reconfigure(**{name: value})
    return f"{name.title()}: {code(value)}"


async def answer_option_during_turn(
    session: "Session", name: str, argument: str, previous: Submission | None
) -> TurnResult:
    """The running turn holds the ledger, so the answer is only shown. `previous` is the last such command."""
    if previous:
        await previous.ending()

    try:
        answer = await answer_option(session, name, argument)
    except EXPECTED as error:
        answer = plain(str(error))
        notice = Notice("warning", f"/{name} changed nothing", str(error), lasting=True)
    else:
        title, _, detail = answer.replace("`", "").partition("\n\n")
        notice = Notice("info", title, detail, lasting=True)
    session.journal.emit(notice)
    return TurnResult("end_turn", entries=[Said(text=answer)])


async def _choices(session: "Session", name: str) -> Collection[str]:
    if name == "mode":
        return MODES
    if name == "thinking":
        return get_args(Thinking)
    models = await session.outfitter.catalogue.choices(session.settings, in_use=session.options.model)
    return models[:_MAX_LISTED_MODELS]


async def _checked_value(session: "Session", name: str, argument: str) -> str:
    is_path = name == "model" and argument.startswith(("script/", "local/")) and "\n" not in argument
    if len(argument.split()) > 1 and not is_path:
        raise BadRequestError("Nothing was changed or sent. Give one name, and then your message by itself.")

    if name == "model":
        model = session.settings.model_for(argument) or argument
        await session.outfitter.catalogue.check(model, session.settings)
        return model

    value = argument.lower()
    choices = await _choices(session, name)
    if value not in choices:
        raise BadRequestError(f"{argument[:100]!r} is not one of {', '.join(choices)}.")
    if name == "mode":
        _require_allowed_by_role(value, session.loosest)
    return value


def _require_allowed_by_role(value: str, loosest: Mode | None) -> None:
    if any(mode == value and strictest(mode, loosest) != mode for mode in MODES):
        raise BadRequestError(f"This session's role allows no more than {loosest} mode.")
