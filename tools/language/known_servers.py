"""The language servers that Talaria knows, and how the user's settings change or add to them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, PositiveFloat

# Each table maps a file extension to the protocol's language id.
_PYTHON = {".py": "python", ".pyi": "python"}
_TYPESCRIPT = {
    **dict.fromkeys((".ts", ".mts", ".cts"), "typescript"),
    **dict.fromkeys((".js", ".mjs", ".cjs"), "javascript"),
    ".tsx": "typescriptreact",
    ".jsx": "javascriptreact",
}
_C = {".c": "c", ".h": "c", **dict.fromkeys((".cc", ".cpp", ".cxx", ".hh", ".hpp"), "cpp")}
_LANGUAGE_IDS = {**_PYTHON, **_TYPESCRIPT, **_C, ".rs": "rust", ".go": "go"}


def _normalize_extension(text: str) -> str:
    """Turn "PY", ".py" or "*.py" into ".py"."""
    return f".{text.lstrip('*.').lower()}"


_Extension = Annotated[str, AfterValidator(_normalize_extension)]
_CommandWord = Annotated[str, Field(pattern=r"^[^\x00]+$")]


class LanguageServerSettings(BaseModel):
    """A `[language_servers.NAME]` table of the settings."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    command: tuple[_CommandWord, ...] = ()
    """The program and its arguments. It must speak the protocol on standard input and output."""

    extensions: tuple[_Extension, ...] = ()
    """The extensions of the files that it serves. A server of your own needs these and `command`."""

    language: str | None = None
    """The protocol's language id for those files. By default it follows from the extension."""

    options: dict[str, JsonValue] = {}
    """What is sent as initialization options and as the workspace's configuration. The
    keys keep their case.
    """

    enabled: bool = True
    """Whether this server may be started."""

    timeout_s: PositiveFloat = 60
    """The seconds that an answer may take before the server counts as hung."""


@dataclass(frozen=True)
class LanguageServerSpec:
    """How to start one language server, and which files it is for."""

    name: str
    command: tuple[str, ...]
    languages: Mapping[str, str]  # Language ids by file extension.
    options: Mapping[str, Any] = field(default_factory=dict)
    group: str = ""  # Servers in one group do the same job, so only the first that is installed runs.
    runs_project_code: bool = True
    is_configured: bool = False  # Whether the user's settings name it.
    timeout_s: float = 60


_BUILT_IN_SPECS = (
    LanguageServerSpec("ty", ("ty", "server"), _PYTHON, group="python", runs_project_code=False),
    LanguageServerSpec("basedpyright", ("basedpyright-langserver", "--stdio"), _PYTHON, group="python"),
    LanguageServerSpec("pyright", ("pyright-langserver", "--stdio"), _PYTHON, group="python"),
    LanguageServerSpec("ruff", ("ruff", "server"), _PYTHON, runs_project_code=False),
    LanguageServerSpec(
        "typescript",
        ("typescript-language-server", "--stdio"),
        _TYPESCRIPT,
        # Its syntax server would answer while the project loads, with only what it finds in the one file.
        {"disableAutomaticTypingAcquisition": True, "tsserver": {"useSyntaxServer": "never"}},
    ),
    LanguageServerSpec("rust-analyzer", ("rust-analyzer",), {".rs": "rust"}, {"checkOnSave": False}),
    LanguageServerSpec("gopls", ("gopls",), {".go": "go"}),
    LanguageServerSpec("clangd", ("clangd",), _C),
)
_BUILT_IN = {spec.name: spec for spec in _BUILT_IN_SPECS}


def candidate_groups(settings: Mapping[str, LanguageServerSettings]) -> list[list[LanguageServerSpec]]:
    """Return a list of candidates for each server that may run. Those in `settings` are preferred."""
    specs = [_configured_spec(name, table) for name, table in settings.items() if table.enabled]
    specs += [spec for spec in _BUILT_IN_SPECS if spec.name not in settings]

    groups: dict[tuple[str, str], list[LanguageServerSpec]] = {}
    for spec in specs:
        key = ("group", spec.group) if spec.group else ("alone", spec.name)
        candidates = groups.setdefault(key, [])
        if spec.languages:
            candidates.append(spec)
    return [candidates for candidates in groups.values() if candidates]


def incomplete_servers(settings: Mapping[str, LanguageServerSettings]) -> list[str]:
    """Name the servers that are not built in, and whose settings lack a command or extensions."""
    return [
        name
        for name, table in settings.items()
        if table.enabled and name not in _BUILT_IN and not (table.command and table.extensions)
    ]


def _configured_spec(name: str, table: LanguageServerSettings) -> LanguageServerSpec:
    """Lay the user's settings over the built-in server of that name, if there is one."""
    base = _BUILT_IN.get(name) or LanguageServerSpec(name, (), {})
    command = table.command or base.command

    languages = {}
    if command:
        for extension in table.extensions or base.languages:
            languages[extension] = table.language or _LANGUAGE_IDS.get(extension, extension[1:])

    has_other_arguments = command[1:] != base.command[1:]
    return replace(
        base,
        command=command,
        languages=languages,
        options={**base.options, **table.options},
        runs_project_code=base.runs_project_code or has_other_arguments,
        is_configured=True,
        timeout_s=table.timeout_s,
    )
