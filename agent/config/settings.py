"""Settings, from weakest to strongest: defaults, the home's config.toml, the project's, the environment."""

import difflib
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from agent.base.config_files import read_config_text
from agent.base.errors import ConfigError
from agent.config.home import Home
from agent.config.litellm_data import litellm_providers
from agent.config.model_facts import Facts, ModelSettings
from agent.config.providers import BUILT_IN_NAMES
from agent.config.source_files import SourceFiles
from agent.config.tables.gateway import GatewaySettings
from agent.config.tables.jobs import JobSettings
from agent.config.tables.memory import MemorySettings
from agent.config.tables.plugins import CommandHook, PluginSettings
from agent.config.tables.providers import ProviderSettings
from agent.config.tables.skills import SkillSettings
from agent.config.tables.voice import ImageSettings, VoiceSettings
from agent.config.tables.webhooks import Webhooks
from sessions.ledger.values import Mode, Thinking
from tools.backends.factory import Backends
from tools.base.limits import MIB, ToolLimits
from tools.base.setting_types import ANY_CASE
from tools.language.known_servers import LanguageServerSettings
from tools.mcp.settings import McpServerSettings
from tools.policy.permissions import Permissions
from tools.policy.verdicts import MODES
from tools.web.settings import WebSettings

_VARIABLES = {
    "TALARIA_USE_LANGUAGE_SERVERS": "use_language_servers",
    "TALARIA_MODEL": "model",
    "TALARIA_CONTEXT_TOKENS": "context_tokens",
    "TALARIA_TOOL_CALLING": "tool_calling",
}
_PASSED_ON = ("env", "headers", "options")
_LONGEST_FILE_SEARCHED = 2_000  # lines

Table = dict[str, Any]


class Limits(ToolLimits):
    message_bytes: PositiveInt = 64 * MIB
    message_depth: int = Field(200, ge=16, le=500)
    model_calls: PositiveInt = 200
    turn_s: PositiveFloat | None = None
    turn_usd: PositiveFloat | None = None
    session_usd: PositiveFloat | None = None
    subagents: PositiveInt = 8
    subagent_depth: int = Field(3, ge=0, le=10)
    repeats: int = Field(8, ge=2)
    model_retries: NonNegativeInt = 8
    model_backoff_s: PositiveFloat = 0.5
    model_wait_s: PositiveFloat = 120
    model_first_token_s: PositiveFloat = 600
    model_idle_s: PositiveFloat = 300
    model_silence_s: PositiveFloat = 600  # sets both of those
    plugin_s: PositiveFloat = 30
    instruction_bytes: PositiveInt = 32_000
    lease_s: float = Field(5, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _spread_silence(cls, table: Any) -> Any:
        if (
            isinstance(table, dict)
            and isinstance(silence := table.get("model_silence_s"), int | float)
            and silence > 0
        ):
            return {"model_first_token_s": silence, "model_idle_s": silence, **table}
        return table


def _model_name(name: str) -> str:
    if not all(name.partition("/")):
        raise ValueError("a model is named provider/name, as in openai/gpt-5.5")
    return name


ModelName = Annotated[str, AfterValidator(_model_name)]


class ModelRoles(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    fast: ModelName | None = None
    strong: ModelName | None = None
    judge: ModelName | None = None
    vision: ModelName | None = None


class LocalSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    program: str = "llama-server"
    arguments: tuple[str, ...] = ()
    idle_s: PositiveFloat = 900

    def how_to_install(self) -> str:
        return (
            f"Local models need the program {self.program}. Install llama.cpp (with brew, winget or from "
            "conda-forge), or give its path as local.program in config.toml."
        )


class ToolSwitches(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    on: tuple[str, ...] = ()
    off: tuple[str, ...] = ()

    def switches(self) -> list[str]:
        return [*(f"+{name}" for name in self.on), *(f"-{name}" for name in self.off)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    model: ModelName | None = None
    models: tuple[ModelName, ...] = ()
    fallback_models: tuple[ModelName, ...] = ()
    model_roles: ModelRoles = Field(default_factory=ModelRoles)
    model_facts: dict[ModelName, ModelSettings] = {}
    thinking: Annotated[Thinking, ANY_CASE] = "default"
    role: str | None = None
    tool_calling: Annotated[Literal["auto", "plain", "guided"], ANY_CASE] = "auto"
    verify_nudge: bool = True
    local: LocalSettings = Field(default_factory=LocalSettings)
    mode: Annotated[Mode, ANY_CASE] = "ask"
    sandbox: Annotated[Literal["auto", "bubblewrap", "landlock", "seatbelt", "off"], ANY_CASE] = "auto"
    backend: Annotated[str, ANY_CASE] = "local"
    backends: Backends = Field(default_factory=Backends)
    permissions: Permissions = Field(default_factory=Permissions)
    context_tokens: PositiveInt | None = None
    find_local_servers: bool = True
    checkpoints: bool = True
    providers: dict[str, ProviderSettings] = {}
    tools: ToolSwitches = Field(default_factory=ToolSwitches)
    toolsets: dict[str, tuple[str, ...]] = {}
    mcp_servers: dict[str, McpServerSettings] = {}
    web: WebSettings = Field(default_factory=WebSettings)
    memory: MemorySettings = Field(default_factory=MemorySettings)
    skills: SkillSettings = Field(default_factory=SkillSettings)
    jobs: JobSettings = Field(default_factory=JobSettings)
    webhooks: Webhooks = {}
    gateway: GatewaySettings = Field(default_factory=GatewaySettings)
    voice: VoiceSettings = Field(default_factory=VoiceSettings)
    images: ImageSettings = Field(default_factory=ImageSettings)
    plugins: dict[str, PluginSettings] = {}
    hooks: tuple[CommandHook, ...] = ()
    context_engine: Annotated[str, ANY_CASE] | None = None
    use_language_servers: bool = True
    language_servers: dict[str, LanguageServerSettings] = {}
    limits: Limits = Field(default_factory=Limits)

    def facts_of(self, model: str) -> Facts:
        own = self.model_facts.get(model.lower())
        return Facts(window=self.context_tokens).over(own.as_facts() if own else Facts())

    def model_for(self, name: str | None) -> str | None:
        """`name` may be that of a model role. One that is not set gives None."""
        found: str | None = dict(self.model_roles).get((name or "").lower(), name)
        return found

    def named_models(self) -> list[str]:
        roles = dict(self.model_roles).values()
        return [name for name in (self.model, *self.models, *self.fallback_models, *roles) if name]


@dataclass(frozen=True)
class LoadedSettings:
    settings: Settings
    warnings: tuple[str, ...] = ()
    undecided: tuple[str, ...] = ()  # the project's settings that wait for the user's trust
    is_trusted: bool = False
    sources: SourceFiles | None = None


def project_config(cwd: str | Path) -> Path:
    return Path(cwd, ".talaria", "config.toml")


def load_settings(
    home: Home, environ: Mapping[str, str], cwd: Path | None = None, *, trusted: bool | None = None
) -> LoadedSettings:
    """Raises ConfigError, naming the file, key and line. `trusted` is None until the user has said."""
    table, warnings, ignored = _read(home.config), list[str](), list[str]()
    if cwd is not None and (path := project_config(cwd)) != home.config:
        project = _read(path)
        if users := [key for key in ("webhooks", "gateway", "voice", "images") if project.pop(key, None)]:
            warnings.append(f"Ignored in {path}: {', '.join(users)}. They belong in {home.config}.")
        if not trusted and (ignored := list(_drop_untrusted(project, Settings.model_validate(table)))):
            warnings.append(
                f"Ignored in {path}: {', '.join(ignored)}. Until you trust the folder with `talaria trust`, "
                "its settings can only be stricter than yours."
            )
        table = _merged(table, project)
    for variable, key in _VARIABLES.items():
        if value := environ.get(variable, "").strip():
            table[key] = value
    try:
        return LoadedSettings(
            Settings.model_validate(table),
            tuple(warnings),
            tuple(ignored if trusted is None else ()),
            bool(trusted),
        )
    except ValidationError as error:
        fault = error.errors()[0]
        variable = next(name for name, key in _VARIABLES.items() if key == fault["loc"][0])
        raise ConfigError(
            f"{variable}={environ[variable]}: {fault['msg'].removeprefix('Value error, ')}."
        ) from error


def _merged(weaker: Table, stronger: Table, *, joins_lists: bool = False) -> Table:
    """Tables are merged, and lists of rules and hooks joined, so that no guard is ever dropped."""
    merged = {**weaker, **stronger}
    for key in weaker.keys() & stronger.keys():
        if isinstance(weaker[key], dict) and isinstance(stronger[key], dict):
            merged[key] = _merged(weaker[key], stronger[key], joins_lists=key in ("permissions", "tools"))
        elif (joins_lists or key == "hooks") and all(isinstance(t[key], list) for t in (weaker, stronger)):
            merged[key] = [*weaker[key], *stronger[key]]
    return merged


def _drop_untrusted(project: Table, user: Settings) -> Iterator[str]:
    """Remove what a cloned project must not decide, and name it."""
    for key, value in list(project.get("limits", {}).items()):
        own = getattr(user.limits, key)
        if (own is not None and float(value) > own) or key.startswith(("checkpoint", "lease")):
            del project["limits"][key]
            yield f"limits.{key}"
    for key in ("allow", "network", "allow_tools"):
        if project.get("permissions", {}).pop(key, None):
            yield f"permissions.{key}"
    if project.get("tools", {}).pop("on", None):
        yield "tools.on"
    strictness = list(MODES).index
    for key in list(project):
        stricter = key == "mode" and strictness(Settings(mode=project[key]).mode) <= strictness(user.mode)
        if key not in ("limits", "permissions", "tools") and not stricter:
            del project[key]
            yield key


def _read(path: Path) -> Table:
    text = read_config_text(path)
    try:
        table = _parse(text)
        settings = Settings.model_validate(table)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        number, line = _first_bad_line(text)
        raise ConfigError(f"{path}, line {number}: {error}. The line is: {line[:200]}") from error
    except ValidationError as error:
        fault = error.errors()[0]
        keys = [part for part in fault["loc"] if isinstance(part, str)]
        message = _unknown_key(keys) if fault["type"] == "extra_forbidden" else fault["msg"]
        raise _bad_key(path, text, keys, message.removeprefix("Value error, ")) from error
    for name, provider in settings.providers.items():
        if provider.wire == "litellm" and name not in {*BUILT_IN_NAMES, "litellm", *litellm_providers()}:
            raise _bad_key(path, text, ["providers", name, "wire"], "LiteLLM has no provider of this name")
        if name not in BUILT_IN_NAMES and not provider.base_url and provider.wire != "litellm":
            raise _bad_key(path, text, ["providers", name], "a provider of your own needs a base_url")
    return table


def _bad_key(path: Path, text: str, keys: Sequence[str], message: str) -> ConfigError:
    return ConfigError(f"{path}, line {_line_of(text, keys)}, key {'.'.join(keys)}: {message}.")


def _parse(text: str) -> Table:
    return _lower_keys(tomllib.loads(text))


def _lower_keys(table: Table) -> Table:
    """What a server is handed as it stands keeps its case."""

    def lowered(value: Any, keys: tuple[str, ...]) -> Any:
        if isinstance(value, list):
            return [lowered(each, keys) for each in value]
        if not isinstance(value, dict) or (len(keys) == 3 and keys[2] in _PASSED_ON):
            return value
        return {key.lower(): lowered(inner, (*keys, key.lower())) for key, inner in value.items()}

    return dict(lowered(table, ()))


def _unknown_key(keys: Sequence[str]) -> str:
    shape: type[BaseModel] = Settings
    for key in keys[:-1]:  # one that is no field names a table among several of one shape
        if field := shape.model_fields.get(key):
            shape = next(_shapes_in(field.annotation), shape)
    known = shape.model_fields
    close = difflib.get_close_matches(keys[-1], known, n=1)
    return (
        f"no such setting; did you mean {close[0]}"
        if close
        else f"no such setting (known: {', '.join(known)})"
    )


def _shapes_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _shapes_in(inner)


def _statements(text: str) -> Iterator[tuple[int, Table | None]]:
    """The line on which each statement begins, with the table so far. A last None means it never parses."""
    lines, start = text.split("\n")[:_LONGEST_FILE_SEARCHED], 1
    for end in range(1, len(lines) + 1):
        try:
            table = _parse("\n".join(lines[:end]))
        except (tomllib.TOMLDecodeError, RecursionError):
            continue
        yield start, table
        start = end + 1
    yield start, None


def _first_bad_line(text: str) -> tuple[int, str]:
    *_, (number, _) = _statements(text)
    return number, text.split("\n")[number - 1].strip()


def _line_of(text: str, keys: Sequence[str]) -> int:
    for number, table in _statements(text):
        value: Any = table
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            return number
    return _line_of(text, keys[:-1]) if keys[1:] else 1  # a key that is missing
