"""The language servers that Talaria knows, and what the settings make of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, PositiveFloat

_PYTHON = {".py": "python", ".pyi": "python"}
_SCRIPTS = {
    **dict.fromkeys((".ts", ".mts", ".cts"), "typescript"),
    **dict.fromkeys((".js", ".mjs", ".cjs"), "javascript"),
    ".tsx": "typescriptreact",
    ".jsx": "javascriptreact",
}
_C = {".c": "c", ".h": "c", **dict.fromkeys((".cc", ".cpp", ".cxx", ".hh", ".hpp"), "cpp")}
_LANGUAGES = {**_PYTHON, **_SCRIPTS, **_C, ".rs": "rust", ".go": "go"}

_Extension = Annotated[str, AfterValidator(lambda text: f".{text.lstrip('*.').lower()}")]


class LanguageServerSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    command: tuple[Annotated[str, Field(pattern=r"^[^\x00]+$")], ...] = ()
    extensions: tuple[_Extension, ...] = ()
    language: str | None = None
    options: dict[str, JsonValue] = {}
    enabled: bool = True
    timeout_s: PositiveFloat = 60


@dataclass(frozen=True)
class Recipe:
    name: str
    command: tuple[str, ...]
    languages: Mapping[str, str]  # by extension
    options: Mapping[str, Any] = field(default_factory=dict)
    job: str = ""  # of those with one job, only the first that is installed runs
    is_inert: bool = False  # it runs none of the project's code
    is_configured: bool = False
    timeout_s: float = 60


_BUILT_IN = (
    Recipe("ty", ("ty", "server"), _PYTHON, job="python", is_inert=True),
    Recipe("basedpyright", ("basedpyright-langserver", "--stdio"), _PYTHON, job="python"),
    Recipe("pyright", ("pyright-langserver", "--stdio"), _PYTHON, job="python"),
    Recipe("ruff", ("ruff", "server"), _PYTHON, is_inert=True),
    Recipe(
        "typescript",
        ("typescript-language-server", "--stdio"),
        _SCRIPTS,
        # Its syntax server answers while the project loads, with what it finds in the one file.
        {"disableAutomaticTypingAcquisition": True, "tsserver": {"useSyntaxServer": "never"}},
    ),
    Recipe("rust-analyzer", ("rust-analyzer",), {".rs": "rust"}, {"checkOnSave": False}),
    Recipe("gopls", ("gopls",), {".go": "go"}),
    Recipe("clangd", ("clangd",), _C),
)


def choices(settings: Mapping[str, LanguageServerSettings]) -> list[list[Recipe]]:
    """For each server that may run, the recipes that could be it. Those in `settings` come first."""
    known = {recipe.name: recipe for recipe in _BUILT_IN}
    recipes = [_configured(name, own, known.get(name)) for name, own in settings.items() if own.enabled]
    recipes += [recipe for recipe in _BUILT_IN if recipe.name not in settings]
    jobs: dict[tuple[str, str], list[Recipe]] = {}
    for recipe in recipes:
        jobs.setdefault((recipe.job, "" if recipe.job else recipe.name), []).append(recipe)
    return [[recipe for recipe in job if recipe.languages] for job in jobs.values()]


def incomplete(settings: Mapping[str, LanguageServerSettings]) -> list[str]:
    """The servers of the user's own that lack a command or extensions."""
    known = {recipe.name for recipe in _BUILT_IN}
    return [
        name
        for name, own in settings.items()
        if own.enabled and name not in known and not (own.command and own.extensions)
    ]


def _configured(name: str, own: LanguageServerSettings, known: Recipe | None) -> Recipe:
    recipe = known or Recipe(name, (), {})
    command, extensions = own.command or recipe.command, own.extensions or tuple(recipe.languages)
    return replace(
        recipe,
        command=command,
        languages={each: own.language or _LANGUAGES.get(each, each[1:]) for each in extensions if command},
        options={**recipe.options, **own.options},
        is_inert=recipe.is_inert and command[1:] == recipe.command[1:],
        is_configured=True,
        timeout_s=own.timeout_s,
    )
