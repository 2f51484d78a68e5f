"""Finds the roles and crews at hand: Talaria's own, then the home's, then the project's. This blocks."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from agent.base.errors import BadRequestError, ConfigError
from agent.base.front_matter.strict import KeyPath, YamlDocument
from agent.config.roles import Crew, CrewFile, CrewStep, Role
from agent.config.tables.models import ModelRoles
from agent.config.toolsets import expand_toolsets
from agent.models.scripted import ScriptedModel, is_scripted
from agent.subagents.crew_progress import RESUME

R = TypeVar("R", bound=Role)

_BUILT_IN = Path(__file__).with_name("builtin")
_MOST_FILES = 200  # in a folder
_KEYS = {each.alias or key for shape in (Role, CrewFile) for key, each in shape.model_fields.items()}
_LIMITS = ("tools", "mode", "max_iterations", "max_tokens")
_ROUTER = CrewStep(name="router", tools=(), model="fast")
_SYNTHESIS = CrewStep(name="synthesis", tools=())


@dataclass
class RoleLibrary:
    roles: dict[str, Role] = field(default_factory=dict)
    crews: dict[str, Crew] = field(default_factory=dict)
    paths: dict[tuple[str, str], Path] = field(default_factory=dict)  # by kind and name
    problems: dict[tuple[str, str], str] = field(default_factory=dict)  # of the files that did not load

    def role(self, name: str) -> Role:
        return self.roles[self._known("role", name, self.roles)]

    def crew(self, name: str) -> Crew:
        return self.crews[self._known("crew", name, self.crews)]

    def menu(self) -> str:
        """For the model, which is told of the built-in roles by the tool."""
        own = [role for name, role in self.roles.items() if _BUILT_IN not in self.paths["role", name].parents]
        lines = [f"- {role.name}: {' '.join(role.description.split())[:200]}" for role in own]
        return "\n".join(["More roles for delegate:", *lines]) * bool(lines)

    def _known(self, kind: str, name: str, known: Collection[str]) -> str:
        name = name.strip().lower()
        if name not in known:
            others = f"There is no {kind} {name[:60]!r}. The {kind}s are {', '.join(sorted(known))}."
            raise BadRequestError(self.problems.get((kind, name), others))
        return name


@dataclass(frozen=True)
class RoleLoader:
    home: Path
    project: Path
    is_trusted: bool  # the project
    toolsets: Mapping[str, Sequence[str]]
    knows_model: Callable[[str], bool]

    def load(self) -> RoleLibrary:
        """A file that is wrong is left out, and so is what it was meant to replace, if it may do that."""
        library = RoleLibrary()
        for kind, found in (("role", library.roles), ("crew", library.crews)):
            owned: set[str] = set()  # the names that an untrusted project may not take
            for path in self._files(f"{kind}s"):
                name, is_foreign, fault = path.stem.lower(), self._is_foreign(path), ""
                try:
                    document = YamlDocument.read(path, _KEYS)
                    given = {str(key).lower(): value for key, value in document.fields.items()}.get("name")
                    name = given.strip().lower() if isinstance(given, str) else name
                    if is_foreign and name in owned:
                        raise document.error_at(["name"] * bool(given), _not_replaced(kind, name))
                    self._add(kind, document, library)
                except ConfigError as error:
                    fault = str(error)
                except Exception as error:  # noqa: BLE001 - no file may hide the others
                    fault = f"{path}: it cannot be loaded: {error!r:.200}."
                if not is_foreign:
                    owned.add(name)
                if not fault:
                    continue
                if not (is_foreign and name in owned):
                    found.pop(name, None)
                elif (why := _not_replaced(kind, name)) not in fault:
                    fault += f" Also, {why}."
                key = str(path) if (kind, name) in library.problems else name
                library.problems[kind, key] = fault.encode(errors="backslashreplace").decode()
        return library

    def _is_foreign(self, path: Path) -> bool:
        return not self.is_trusted and path.parent.parent == self.project / ".talaria" != self.home

    def _files(self, name: str) -> Iterator[Path]:
        inside = self.project.resolve() / ".talaria"
        for folder in dict.fromkeys((_BUILT_IN, self.home, self.project / ".talaria")):
            paths = sorted(
                p for p in folder.glob("*/*") if (p.parent.name.lower(), p.suffix.lower()) == (name, ".md")
            )
            for path in paths[:_MOST_FILES]:
                is_hidden = path.name.startswith(".") or path.stem.lower() == "readme"
                # A cloned project's link could lead to any file of the user's.
                leads_out = self._is_foreign(path) and Path(os.path.realpath(path)).parent.parent != inside
                if not is_hidden and not leads_out:
                    yield path

    def _add(self, kind: str, document: YamlDocument, library: RoleLibrary) -> None:
        given = {"name": document.path.stem, "prompt": document.body}
        if kind == "role":
            role = self._checked(document.parse(Role, **given), document, ())
            name, library.roles[role.name] = role.name, role
        else:
            crew = self._crew(document.parse(CrewFile, **given), document, library)
            name, library.crews[crew.name] = crew.name, crew
        library.paths[kind, name] = document.path

    def _crew(self, file: CrewFile, document: YamlDocument, library: RoleLibrary) -> Crew:
        if file.name == RESUME:
            why = f"a crew cannot be named {RESUME}, as `/crew {RESUME}` goes on with an unfinished one"
            raise document.error_at(("name",), why)
        names: set[str] = set()

        def stage(step: CrewStep, keys: KeyPath, usual: Role | None = None) -> Role:
            step = self._checked(step, document, keys)
            try:
                role = step.applied_to(library.role(step.role) if step.role else usual or Role())
            except BadRequestError as error:
                raise document.error_at((*keys, "role"), str(error)) from error
            name = next(
                n for n in (role.name, *(f"{role.name[:37]}-{i}" for i in range(2, 999))) if n not in names
            )
            names.add(name)
            return role.model_copy(update={"name": usual.name if usual else name})

        steps = tuple(stage(step, ("steps", place)) for place, step in enumerate(file.steps))
        if file.specialists:
            names.update((_ROUTER.name, _SYNTHESIS.name))
            steps = (
                stage(file.router or CrewStep(), ("router",), _ROUTER),
                stage(file.synthesis or CrewStep(), ("synthesis",), _SYNTHESIS),
            )
        specialists = tuple(
            stage(step, ("specialists", place)) for place, step in enumerate(file.specialists)
        )
        return Crew(
            name=file.name,
            description=file.description,
            prompt=file.prompt,
            steps=steps,
            specialists=specialists,
        )

    def _checked(self, role: R, document: YamlDocument, keys: KeyPath) -> R:
        for key in _LIMITS:
            if key in role.model_fields_set and getattr(role, key) is None:
                raise document.error_at((*keys, key), "it is blank; give it a value, or leave it out")
        names = dict.fromkeys([*self.toolsets, *expand_toolsets(self.toolsets, self.toolsets)])
        for place, tool in enumerate(role.tools or ()):
            if tool not in names and not tool.startswith("mcp__"):
                known = ", ".join(names)
                raise document.error_at(
                    (*keys, "tools", place), f"there is no tool {tool!r} (known: {known})"
                )
        if role.model is not None and role.model.lower() not in ModelRoles.model_fields:
            if not self.knows_model(role.model):
                known = f"provider/name, or one of {', '.join(ModelRoles.model_fields)}"
                raise document.error_at((*keys, "model"), f"there is no model {role.model!r}; give {known}")
            if self._is_foreign(document.path):
                why = "a project may name a model only once you trust it with `talaria trust`"
                raise document.error_at((*keys, "model"), why)
            if is_scripted(role.model):
                try:
                    ScriptedModel.load(role.model, self.project)
                except ConfigError as error:
                    raise document.error_at((*keys, "model"), str(error)) from error
        if role.result_schema is not None:
            from agent.runtime.result_schema import find_schema_problem

            if fault := find_schema_problem(role.result_schema):
                raise document.error_at((*keys, "schema", *fault[0]), f"it is no JSON Schema: {fault[1]}")
        return (
            role.model_copy(update={"tools": expand_toolsets(role.tools, self.toolsets)})
            if role.tools
            else role
        )


def _not_replaced(kind: str, name: str) -> str:
    return f"a project may replace the {kind} {name} only once you trust it with `talaria trust`"
