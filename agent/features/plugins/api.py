"""What a plugin is written against. `talaria.plugins` makes these names public."""

import inspect
import json
import re
import typing
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar, get_args

from agent.config.tables.plugins import HookName
from agent.config.tables.providers import ProviderSettings
from agent.config.toolsets import RESERVED_TOOL_NAMES
from agent.runtime.plugin_interfaces.context_engine import Excerpt
from agent.runtime.plugin_interfaces.memory_provider import MakeProvider
from tools.backends.remote import Link
from tools.base.errors import ToolError
from tools.contract.tool import CallTool, Parameters

if TYPE_CHECKING:
    from agent.runtime.plugin_interfaces.chat_adapter import MakeAdapter

F = TypeVar("F", bound=Callable[..., Any])


class Block(Exception):  # noqa: N818 - it is a decision, and no error
    """Raise it in a hook, with the reason, to stop what is about to happen."""


@dataclass(frozen=True, kw_only=True)
class Event:
    """What a hook is given. A field that does not apply to its `name` is None."""

    name: HookName
    session: str
    cwd: str
    is_subagent: bool = False
    prompt: str | None = None
    model: str | None = None
    reply: str | None = None
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    result: str | None = None
    ok: bool | None = None
    stop_reason: str | None = None


@dataclass(frozen=True)
class Caller:
    """The session in which a plugin's tool is called."""

    cwd: str
    _call_tool: CallTool = field(repr=False)

    async def use(self, tool: str, /, **arguments: Any) -> str:
        """Call another tool, through the gate. Raises ToolError unless it succeeds."""
        outcome = await self._call_tool(tool, json.dumps(arguments))
        if not outcome.ok:
            raise ToolError(outcome.text.removeprefix("Error: "))
        return outcome.text


Hook = Callable[[Event], Awaitable[str | None] | str | None]
ContextEngine = Callable[[Excerpt], Awaitable[str | None] | str | None]


@dataclass(frozen=True)
class ToolEntry:
    description: str
    parameters: type[Parameters]
    function: Callable[..., Any]
    takes_caller: bool
    only_reads: bool


@dataclass(frozen=True)
class CommandEntry:
    description: str
    hint: str
    function: Callable[[str], Any]
    is_prompt: bool


@dataclass
class Additions:
    tools: dict[str, ToolEntry] = field(default_factory=dict)
    commands: dict[str, CommandEntry] = field(default_factory=dict)
    hooks: list[tuple[HookName, tuple[str, ...] | None, Hook]] = field(default_factory=list)
    providers: dict[str, ProviderSettings] = field(default_factory=dict)
    backends: dict[str, Callable[[Mapping[str, Any]], Link]] = field(default_factory=dict)
    memory_providers: dict[str, MakeProvider] = field(default_factory=dict)
    context_engines: dict[str, ContextEngine] = field(default_factory=dict)
    chat_apps: dict[str, "MakeAdapter"] = field(default_factory=dict)


class Plugin:
    """Given to a plugin's `register`. A function may be plain, and then runs in a thread, or async."""

    def __init__(self, name: str, settings: Mapping[str, Any], additions: Additions) -> None:
        self.name = name
        self.settings = settings  # its table in config.toml
        self._additions = additions

    def tool(self, *, only_reads: bool = False) -> Callable[[F], F]:
        """The function gives its name, its docstring, and the `Parameters` of its first argument.

        It returns text for the model, or raises ToolError. A second argument gets a `Caller`.
        """

        def add(function: F) -> F:
            name, arguments = _legal(function.__name__), list(inspect.signature(function).parameters)
            shape = typing.get_type_hints(function).get(arguments[0]) if arguments else Parameters
            if not (isinstance(shape, type) and issubclass(shape, Parameters)):
                raise TypeError(f"the first argument of {name} must be annotated with a kind of Parameters")
            if name.lower() in RESERVED_TOOL_NAMES or name.lower().startswith("mcp__"):
                raise ValueError(f"the name {name} is Talaria's own")
            entry = ToolEntry(_described(function), shape, function, len(arguments) > 1, only_reads)
            self._additions.tools[name] = entry
            return function

        return add

    def command(self, *, hint: str = "", is_prompt: bool = False) -> Callable[[F], F]:
        """The function is given what follows the command's name, and returns Markdown for the user.

        With `is_prompt`, what it returns goes to the model as the user's prompt.
        """

        def add(function: F) -> F:
            entry = CommandEntry(_described(function), hint, function, is_prompt)
            self._additions.commands[_legal(function.__name__).lower().replace("_", "-")] = entry
            return function

        return add

    def hook(self, on: HookName, *, tools: tuple[str, ...] | None = None) -> Callable[[F], F]:
        """The function is given an `Event`. It may return text for the model, or raise `Block`."""
        if on not in get_args(HookName):
            raise ValueError(f"there is no hook {on!r} (known: {', '.join(get_args(HookName))})")

        def add(function: F) -> F:
            self._additions.hooks.append((on, (tools,) if isinstance(tools, str) else tools, function))
            return function

        return add

    def provider(self, name: str, *, base_url: str, **more: Any) -> None:
        """`more` takes the keys of a `[providers.NAME]` table."""
        self._additions.providers[_legal(name).lower()] = ProviderSettings(base_url=base_url, **more)

    def backend(self, name: str, make: Callable[[Mapping[str, Any]], Link]) -> None:
        """`make` is given the table `[backends.NAME]`."""
        self._additions.backends[_legal(name).lower()] = make

    def memory_provider(self, name: str, make: MakeProvider) -> None:
        """`make` is given the table `[memory.providers.NAME]`."""
        self._additions.memory_providers[_legal(name).lower()] = make

    def context_engine(self, name: str, summarise: ContextEngine) -> None:
        """`summarise` returns the summary, or None to leave it to the model."""
        self._additions.context_engines[_legal(name).lower()] = summarise

    def chat_app(self, name: str, make: "MakeAdapter") -> None:
        """`talaria gateway` calls `make` if there is a table `[gateway.NAME]`."""
        self._additions.chat_apps[_legal(name).lower()] = make


def _legal(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
        raise ValueError(f"the name {name!r} must be a letter, and up to 63 letters, digits, _ or - more")
    return name


def _described(function: Callable[..., Any]) -> str:
    if not (description := inspect.getdoc(function)):
        raise ValueError(f"{function.__name__} needs a docstring, which describes it")
    return description
