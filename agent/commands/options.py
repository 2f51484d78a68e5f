"""Checks and sets a session's mode, model and thinking level, for slash commands and for pickers alike."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import get_args

from agent.base.errors import EXPECTED_ERRORS, BadRequestError
from agent.base.markdown import escape_markdown, inline_code
from agent.config.settings import Settings
from agent.models.catalogue import ModelCatalogue
from agent.transcript.events import Notice
from agent.transcript.journal import Journal
from agent.transcript.session_options import SessionOptions
from sessions.ledger.values import Thinking
from tools.policy.verdicts import MODES, strictest

OPTION_COMMANDS = ("mode", "model", "thinking")  # Each has the name of the field of `Options` that it sets.
THINKING_LEVELS: tuple[Thinking, ...] = get_args(Thinking)
FIXED_CHOICES: dict[str, Collection[str]] = {"mode": MODES, "thinking": THINKING_LEVELS}

_MAX_LISTED_MODELS = 20
_MAX_QUOTED_CHARS = 100


@dataclass(frozen=True)
class OptionCommands:
    options: SessionOptions
    catalogue: ModelCatalogue
    journal: Journal
    get_settings: Callable[[], Settings]

    async def set_option(self, name: str, value: str) -> None:
        """Set an option to what was chosen in a picker, or raise an error that says why it cannot."""
        await self._require_valid(name, value)
        await self.options.save(**{name: value})

    async def answer(self, name: str, argument: str) -> str:
        """Change the option `name` to `argument`, or show it if that is empty. Raises BadRequestError."""
        if not argument:
            choices = ", ".join(map(inline_code, await self._choices(name)))
            current = inline_code(getattr(self.options.current, name) or "none")
            return f"{name.title()}: {current}\n\nChoose from: {choices}"

        value = self._value_from_argument(name, argument)
        await self._require_valid(name, value)
        if name == "mode":
            self._require_allowed_by_role(value)
        await self.options.save_and_announce(**{name: value})
        return f"{name.title()}: {inline_code(value)}"

    async def answer_during_turn(self, name: str, argument: str) -> str:
        """As `answer`. Only the running turn may write to the ledger, so the answer is shown as a notice."""
        try:
            answer = await self.answer(name, argument)
        except EXPECTED_ERRORS as error:
            self.journal.emit(Notice("warning", f"/{name} changed nothing", str(error), lasting=True))
            return escape_markdown(str(error))

        title, _, detail = answer.replace("`", "").partition("\n\n")
        self.journal.emit(Notice("info", title, detail, lasting=True))
        return answer

    async def _choices(self, name: str) -> Collection[str]:
        if name in FIXED_CHOICES:
            return FIXED_CHOICES[name]
        models = await self.catalogue.models_to_offer(self.get_settings(), in_use=self.options.current.model)
        return models[:_MAX_LISTED_MODELS]

    async def _require_valid(self, name: str, value: str) -> None:
        if name == "model":
            await self.catalogue.check_usable(value, self.get_settings())
        else:
            require_fixed_choice(name, value)

    def _value_from_argument(self, name: str, argument: str) -> str:
        """The value that a command's argument stands for. It may be a model's alias, or in capitals."""
        # The path of a script or a GGUF file may contain spaces.
        is_path = name == "model" and argument.startswith(("script/", "local/")) and "\n" not in argument
        if len(argument.split()) > 1 and not is_path:
            raise BadRequestError(
                "Nothing was changed or sent. Give one name, and then your message by itself."
            )

        if name == "model":
            return self.get_settings().resolve_model_role(argument) or argument
        return argument.lower()

    def _require_allowed_by_role(self, wanted: str) -> None:
        role_mode = self.options.role_mode
        allowed = [mode for mode in MODES if strictest(mode, role_mode) == mode]
        if wanted not in allowed:
            raise BadRequestError(f"This session's role allows no more than {role_mode} mode.")


def require_fixed_choice(name: str, value: str) -> None:
    """Raise BadRequestError unless `value` is one of the `FIXED_CHOICES` for the option `name`."""
    choices = FIXED_CHOICES[name]
    if value not in choices:
        raise BadRequestError(f"{value[:_MAX_QUOTED_CHARS]!r} is not one of {', '.join(choices)}.")
