"""What a tool is: parameters in, an action out, which says what it would do before it does it."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from tools.base.errors import ToolError
from tools.base.limits import ToolLimits
from tools.checkpoints.commands.command_call import CommandCall
from tools.checkpoints.session_checkpoints import Checkpoints
from tools.contract.live_output import LiveOutput
from tools.contract.outcome import ToolOutcome
from tools.documents.documents import Documents
from tools.policy.effects import Effect
from tools.secrets.masks import Masker
from tools.workspace.interface import Confinement, Workspace

if TYPE_CHECKING:
    from tools.contract.background_commands import BackgroundCommands

ToolKind = Literal[
    "read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode", "other"
]


class Parameters(BaseModel):
    # A misspelt optional parameter must not be ignored in silence.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)


P = TypeVar("P", bound=Parameters)


CallTool = Callable[
    [str, str], Awaitable["ToolOutcome"]
]  # given a name and JSON arguments; it passes the gate


async def refuse_tool_calls(name: str, arguments: str) -> "ToolOutcome":
    return ToolOutcome("Error: no tool can be called from here.", ok=False)


@dataclass
class Clearance:
    """The terms on which a call was allowed. They are set just before its action runs."""

    confinement: Confinement | None = field(init=False)
    is_always_allowed: bool = field(init=False)  # the user answered "always"
    background: CommandCall | None = None  # set for a background command that may change files


@dataclass(frozen=True)
class ToolContext:
    """What one call may use."""

    call_id: str
    workspace: Workspace
    documents: Documents
    checkpoints: Checkpoints
    background_commands: "BackgroundCommands"
    limits: ToolLimits
    long_output_file: Path  # where output goes that is too long for the model
    output: LiveOutput
    call_tool: CallTool
    masker: Masker
    clearance: Clearance = field(default_factory=Clearance)


@dataclass(frozen=True)
class FileDiff:
    path: str
    old: str | None
    new: str | None
    skipped: int = 0


@dataclass(frozen=True)
class FileLocation:
    path: str
    line: int | None = None


@dataclass(frozen=True)
class ToolCard:
    """How a call is shown to the user."""

    title: str
    kind: ToolKind
    locations: tuple[FileLocation, ...] = ()
    diffs: tuple[FileDiff, ...] = ()
    command: str | None = None
    cwd: str | None = None
    code: str | None = None  # or any other text that the user must see whole


@dataclass(frozen=True)
class ToolAction:
    """A call made ready. Nothing changes until `run`, which is called only once the gate allows `effects`."""

    card: ToolCard
    effects: tuple[Effect, ...]
    run: Callable[[], Awaitable[ToolOutcome]]
    # Takes the place of `run` if the user said no (True) or could not be asked. The turn then goes on.
    if_not_allowed: Callable[[bool], Awaitable[str]] | None = None


@dataclass(frozen=True)
class Tool(Generic[P]):
    name: str
    description: str
    parameters: type[P]
    prepare: Callable[[P, ToolContext], Awaitable[ToolAction]]
    parallel: bool = False  # it only reads, so it may run beside others that only read
    missing_requirement: str = (
        ""  # a key or program without which it cannot run, and how to get that; a sentence's end
    )
    given_schema: dict[str, Any] | None = None  # where `parameters` only passes the arguments on

    def schema(self) -> dict[str, Any]:
        """The parameters as JSON Schema, without references or anything else that only costs tokens."""
        return self.given_schema or _schema_of(self.parameters)

    def parse(self, arguments: str) -> P:
        try:
            values = json.loads(arguments.strip() or "{}")
            json.dumps(values, ensure_ascii=False).encode()  # half a surrogate pair is no text
        except (ValueError, RecursionError) as error:
            raise ToolError(f"The arguments are not valid JSON ({error}). Send one JSON object.") from error
        if isinstance(values, dict):
            values = {name: value for name, value in values.items() if value is not None}
        try:
            return self.parameters.model_validate(values)
        except ValidationError as error:
            faults = "; ".join(
                f"{'.'.join(map(str, fault['loc'])) or 'arguments'}: {fault['msg']}".replace(
                    "Value error, ", "", 1
                )
                for fault in error.errors()[:5]
            )
            names = ", ".join(self.parameters.model_fields)
            raise ToolError(f"Bad arguments. {faults}. {self.name} takes: {names}.") from error


@cache
def _schema_of(parameters: type[Parameters]) -> dict[str, Any]:
    parameters.model_rebuild()  # under a lock, which the next call would not take: threads race here
    schema = parameters.model_json_schema()
    return _plain(schema, schema.get("$defs", {}))


def _plain(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    if "$ref" in schema:
        return _plain(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:  # an optional value: leaving it out says the same as null
        schema = {**schema["anyOf"][0], **schema}
    plain = {
        key: value for key, value in schema.items() if key in ("type", "description", "enum", "required")
    }
    if "properties" in schema:
        plain["properties"] = {name: _plain(part, definitions) for name, part in schema["properties"].items()}
    if "items" in schema:
        plain["items"] = _plain(schema["items"], definitions)
    return plain
