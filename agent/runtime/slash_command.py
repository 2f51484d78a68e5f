"""What a slash command is. Features offer their own, beside the built-in ones."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from agent.commands.builtin import Invocation


@dataclass(frozen=True)
class Expansion:
    text: str
    skills: tuple[str, ...] = ()  # that the text holds


@dataclass(frozen=True)
class Command:
    """Either `run` answers it, with no turn of the model, or the model is given what `expand` makes of it.

    Both may raise BadRequestError, which the user is shown along with the usage.
    """

    name: str
    description: str
    hint: str = ""  # what may follow the name
    run: Callable[[Invocation], Awaitable[str]] | None = None
    expand: Callable[[str], Awaitable[Expansion]] | None = None  # given what follows the name

    @property
    def usage(self) -> str:
        return f"/{self.name} {self.hint}".strip()
