"""Finds a server's program, and runs it with no more rights than it needs."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tools.backends.local import LocalWorkspace
from tools.base.errors import ToolError
from tools.language.known_servers import Recipe
from tools.process.environment import find_program
from tools.workspace.interface import CommandExit, Confinement, Input, Sink
from tools.workspace.path_kinds import PathClassifier

_PROJECT_FOLDERS = (".venv/bin", ".venv/Scripts", "venv/bin", "node_modules/.bin")
_MOST_LINKS = 40
_TRUST = "Run `talaria trust` if you trust the project's authors."


@dataclass(frozen=True)
class Program:
    recipe: Recipe
    argv: tuple[str, ...]
    env: Mapping[str, str]


@dataclass(frozen=True)
class Launcher:
    workspace: LocalWorkspace
    places: PathClassifier
    project: Path  # which a worktree is a copy of
    is_trusted: bool
    tell: Callable[[str, str], None]  # a title and its detail

    async def find(self, recipes: Sequence[Recipe]) -> Program | None:
        """The first that is installed and may run."""
        env = await self.workspace.environment()
        for recipe in recipes:
            if not (program := await asyncio.to_thread(self._find, recipe, env)):
                if recipe.is_configured:
                    trust = f" A program in the project needs its trust. {_TRUST}" * (not self.is_trusted)
                    self.tell(
                        f"The language server {recipe.name} was not found",
                        f"Install {recipe.command[0]}, or set language_servers.{recipe.name}.command.{trust}",
                    )
            elif self.is_trusted or recipe.is_inert or (await self.workspace.sandboxing()).name:
                return program
            else:
                self.tell(
                    f"The language server {recipe.name} was not started",
                    f"It could run the project's code, and there is no sandbox. {_TRUST}",
                )
        return None

    async def run(self, program: Program, sink: Sink, errors: Sink, feed: Input) -> CommandExit:
        sandboxing, recipe = await self.workspace.sandboxing(), program.recipe
        serve = partial(self.workspace.serve, program.argv, program.env, sink, errors, feed)
        if not sandboxing.name:
            return await serve(None)
        confinement = Confinement(
            self.places, can_write=False, hides_secrets=sandboxing.hides_secrets, is_long_running=True
        )
        try:
            return await serve(confinement)
        except ToolError as error:
            why = "The workspace is too large to hide its secrets."
            if not (self.is_trusted or recipe.is_inert):
                raise ToolError(f"{why} {_TRUST}") from error
            self.tell("Language servers can read the whole workspace", f"{why} They still have no network.")
            return await serve(replace(confinement, hides_secrets=False))

    def _find(self, recipe: Recipe, env: Mapping[str, str]) -> Program | None:
        cwd = self.workspace.folders.cwd
        folders = [folder for folder in env["PATH"].split(os.pathsep) if os.path.isabs(folder)]
        if self.is_trusted:
            folders[:0] = [str(cwd / name) for name in _PROJECT_FOLDERS if (cwd / name).is_dir()]
        else:  # the server gets this PATH too, in which a script looks for its interpreter
            folders = [folder for folder in folders if not self._leads_inside(Path(folder))]
        name, *arguments = recipe.command
        name = str(cwd / os.path.expanduser(name)) if os.path.dirname(name) else name
        for found in filter(None, (find_program(name, folder) for folder in folders)):
            files = [Path(found), *(cwd / word for word in arguments if os.path.isfile(cwd / word))]
            # A built-in server's arguments name no files, whatever the project may call its own.
            if self.is_trusted or not any(map(self._leads_inside, files[: 1 if recipe.is_inert else None])):
                # Of a temporary folder, the sandbox keeps only what is on PATH.
                path = os.pathsep.join(dict.fromkeys([*folders, os.path.dirname(found)]))
                return Program(recipe, (found, *arguments), {**env, "PATH": path})
        return None

    def _leads_inside(self, path: Path) -> bool:
        """Even a link that only passes through the project leads wherever the project likes."""
        roots = [os.path.realpath(root) for root in (*self.workspace.folders.roots, self.project)]
        for _ in range(_MOST_LINKS):
            steps = [Path(os.path.realpath(step)) for step in (path, *path.parents)]
            if any(step.is_relative_to(root) for step in steps for root in roots):
                return True
            if not (link := next(filter(os.path.islink, (*reversed(path.parents), path)), None)):
                return False
            path = link.parent / os.readlink(link) / path.relative_to(link)
        return True
