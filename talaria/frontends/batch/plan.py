"""Turns a file of tasks into those that are still to run, each with its model and toolsets."""

import json
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from agent.base.errors import AgentError, BadRequestError
from agent.config.settings import Settings
from agent.config.toolsets import BUILT_IN_TOOLSETS, RESERVED_TOOL_NAMES
from agent.features.mcp.declared_servers import merge_servers
from agent.host.host import Host
from agent.transcript.events import Notice
from talaria.frontends.batch.local_runner import TaskOptions
from talaria.frontends.batch.progress import Progress
from talaria.frontends.batch.rows import BadRow, read_rows
from talaria.frontends.batch.tasks import BatchTask, names_in, parse_tasks


@dataclass(frozen=True)
class BatchOptions:
    tasks: Path
    out: Path
    models: Sequence[str] = ()
    toolsets: Sequence[str] = ()
    seed: Path | None = None
    terms: TaskOptions = field(default_factory=TaskOptions)
    jobs: int | None = None
    max_usd: float | None = None
    ray: str | None = None
    as_json: bool = False


class Planner:
    def __init__(self, host: Host, settings: Settings, plan: BatchOptions) -> None:
        self._host, self._settings, self._plan = host, settings, plan
        self._toolsets = names_in(plan.toolsets)
        self._wanted = [name.strip() for each in plan.models for name in each.split(",") if name.strip()]
        self._models: dict[str | None, str] = {}  # by the name that was given
        self._servers = [f"mcp__{name.lower()}" for name in merge_servers((), settings, (), host.environ)]

    async def check(self) -> None:
        """Raises if the command line names what does not exist."""
        if self._plan.toolsets and not self._toolsets:
            raise BadRequestError("--toolsets is empty. Name some, or none; or leave it out for all.")
        if self._plan.models and not self._wanted:
            raise BadRequestError("--model is empty. Name one, or leave it out for that of your settings.")
        await self._check_toolsets(self._toolsets)
        for name in self._wanted:
            await self._model(name)

    async def write(self, waiting: Path, finished: Mapping[str, str], progress: Progress) -> None:
        """The tasks wait in a file, so that neither their number nor an edit of the user's file matters."""
        tally = progress.tally
        with waiting.open("w", encoding="utf-8") as file:
            for row in parse_tasks(read_rows(self._plan.tasks)):
                if isinstance(row, BadRow):
                    progress.reject(row.line, row.why)
                    continue
                models = await self._models_for(row, progress)
                task = replace(row, toolsets=row.toolsets or self._toolsets)
                left = _left_of(task, models, finished, progress)
                tally.tasks += len(models)
                tally.earlier = tally.finished = tally.earlier + len(models) - len(left)
                tally.models.update(str(each.model) for each in left)
                file.writelines(json.dumps(vars(each)) + "\n" for each in left)
        if not tally.tasks and not tally.bad_rows:
            raise BadRequestError(f'{self._plan.tasks} holds no task. A task is a row with a "prompt".')
        if others := len(finished) - tally.earlier:
            title = f"Finished tasks of other rows or models than this run's: {others:,}"
            why = f"Their lines stay in {self._plan.out}, also where a row was edited or removed."
            progress.tell(Notice("warning", title, why))

    async def _models_for(self, task: BatchTask, progress: Progress) -> list[str]:
        """There are none if the row names what does not exist."""
        try:
            await self._check_toolsets(task.toolsets)
            if task.model:
                return [await self._model(task.model)]
        except AgentError as error:
            progress.reject(task.line, str(error))
            return []
        models = [await self._model(name) for name in self._wanted]
        return list(dict.fromkeys(models)) or [await self._model(None)]

    async def _model(self, name: str | None) -> str:
        if name not in self._models:
            await self._host.plugins.load_if_needed(await self._host.settings(), None, name)
            self._models[name] = await self._host.find_model(self._settings, name)
        return self._models[name]

    async def _check_toolsets(self, names: Sequence[str]) -> None:
        known = {*RESERVED_TOOL_NAMES, *self._settings.toolsets, "none"}
        if unknown := [name for name in names if name not in known and not self._is_of_server(name)]:
            plugins = await self._host.plugins.load(self._settings, False, None)
            theirs = {name.lower() for each in plugins for name in (each.name, *each.additions.tools)}
            if wrong := next((name for name in unknown if name not in theirs), None):
                added = [*self._settings.toolsets, *self._servers, *(each.name for each in plugins)]
                listed = ", ".join([*BUILT_IN_TOOLSETS, *added])
                raise BadRequestError(
                    f"There is no toolset or tool {wrong!r}. The toolsets are {listed} and none."
                )

    def _is_of_server(self, name: str) -> bool:
        """Only an MCP server's own name can be checked before it is started."""
        pattern = "__".join(name.split("__")[:2])
        return name.startswith("mcp__") and any(fnmatchcase(each, pattern) for each in self._servers)


def _left_of(
    task: BatchTask, models: list[str], finished: Mapping[str, str], progress: Progress
) -> list[BatchTask]:
    """A change of model does nothing again. With several models, each gets its turn."""
    before, each = finished.get(task.key), [task.with_model(model) for model in models]
    left = [one for one in each if one.key not in finished and one.model != before]
    if len(models) > 1 or not left:
        return left
    if before:
        why = "They are not run again. For that, give --model for both, or another --out."
        progress.tell(Notice("warning", f"Some tasks were finished with {before}, not {models[0]}", why))
    return [] if before else [replace(task, model=models[0])]


def waiting_in(path: Path) -> Generator[BatchTask, None, None]:
    with path.open(encoding="utf-8") as file:
        for line in file:
            fields = json.loads(line)
            yield BatchTask(**{**fields, "toolsets": tuple(fields["toolsets"])})
