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
from talaria.frontends.batch.progress import BatchProgress
from talaria.frontends.batch.rows import BadRow, read_rows
from talaria.frontends.batch.tasks import BatchTask, parse_tasks, parse_toolset_names


@dataclass(frozen=True)
class BatchOptions:
    """The arguments of `talaria batch run`."""

    tasks: Path
    out: Path
    models: Sequence[str] = ()
    toolsets: Sequence[str] = ()
    seed: Path | None = None  # The folder that `--files` names.
    task_options: TaskOptions = field(default_factory=TaskOptions)
    jobs: int | None = None
    max_usd: float | None = None
    ray: str | None = None  # The cluster's address.
    as_json: bool = False


class BatchPlanner:
    def __init__(self, host: Host, settings: Settings, options: BatchOptions) -> None:
        self._host = host
        self._settings = settings
        self._options = options
        self._default_toolsets = parse_toolset_names(options.toolsets)
        model_names = ",".join(options.models).split(",")
        self._requested_models = [name.strip() for name in model_names if name.strip()]
        self._resolved_models: dict[str | None, str] = {}  # By the name that was given.
        servers = merge_servers((), settings, (), host.environ)
        self._mcp_toolsets = [f"mcp__{name.lower()}" for name in servers]

    async def check_options(self) -> None:
        """Raise if the command line names a toolset or a model that does not exist."""
        if self._options.toolsets and not self._default_toolsets:
            raise BadRequestError("--toolsets is empty. Name some, or none; or leave it out for all.")
        if self._options.models and not self._requested_models:
            raise BadRequestError("--model is empty. Name one, or leave it out for that of your settings.")

        await self._check_toolsets(self._default_toolsets)
        for name in self._requested_models:
            await self._resolve_model(name)

    async def write_waiting_tasks(
        self, path: Path, finished: Mapping[str, str], progress: BatchProgress
    ) -> None:
        """Write the tasks that are still to run to `path`, and count all tasks in `progress`.

        They wait in a file, so that neither their number nor an edit of the user's file matters.
        `finished` has the model of each task that an earlier run finished, by key.
        """
        counts = progress.counts
        with path.open("w", encoding="utf-8") as file:
            for row in parse_tasks(read_rows(self._options.tasks)):
                if isinstance(row, BadRow):
                    progress.record_bad_row(row.line, row.reason)
                    continue
                models = await self._models_for(row, progress)
                task = replace(row, toolsets=row.toolsets or self._default_toolsets)
                unfinished = _unfinished_runs(task, models, finished, progress)

                counts.tasks += len(models)
                counts.finished_earlier += len(models) - len(unfinished)
                for waiting in unfinished:
                    counts.models.add(str(waiting.model))
                    file.write(json.dumps(vars(waiting)) + "\n")
        counts.finished = counts.finished_earlier

        if not counts.tasks and not counts.bad_rows:
            raise BadRequestError(f'{self._options.tasks} holds no task. A task is a row with a "prompt".')
        if unrelated := len(finished) - counts.finished_earlier:
            title = f"Finished tasks of other rows or models than this run's: {unrelated:,}"
            detail = f"Their lines stay in {self._options.out}, also where a row was edited or removed."
            progress.notify(Notice("warning", title, detail))

    async def _models_for(self, task: BatchTask, progress: BatchProgress) -> list[str]:
        """Return the models to run a task with: the row's, or else the command line's, or else the default.

        If the row names a toolset or model that does not exist, it is recorded as bad and gets no model.
        """
        try:
            await self._check_toolsets(task.toolsets)
            if task.model:
                return [await self._resolve_model(task.model)]
        except AgentError as error:
            progress.record_bad_row(task.line, str(error))
            return []

        models = [await self._resolve_model(name) for name in self._requested_models]
        return list(dict.fromkeys(models)) or [await self._resolve_model(None)]

    async def _resolve_model(self, name: str | None) -> str:
        """Return the full name of the model that `name` stands for, or of the default model for None."""
        if name not in self._resolved_models:
            await self._host.plugins.load_if_needed(await self._host.settings(), None, name)
            self._resolved_models[name] = await self._host.find_model(self._settings, name)
        return self._resolved_models[name]

    async def _check_toolsets(self, names: Sequence[str]) -> None:
        """Raise for a name that is no toolset or tool. Plugins are loaded only for an unknown name."""
        known = {*RESERVED_TOOL_NAMES, *self._settings.toolsets, "none"}
        unknown = [name for name in names if name not in known and not self._names_mcp_server(name)]
        if not unknown:
            return

        plugins = await self._host.plugins.load(self._settings)
        plugin_names = [plugin.name for plugin in plugins]
        plugin_tools = [tool for plugin in plugins for tool in plugin.additions.tools]
        from_plugins = {name.lower() for name in plugin_names + plugin_tools}
        for name in unknown:
            if name not in from_plugins:
                toolsets = [*BUILT_IN_TOOLSETS, *self._settings.toolsets, *self._mcp_toolsets, *plugin_names]
                raise BadRequestError(
                    f"There is no toolset or tool {name!r}. The toolsets are {', '.join(toolsets)} and none."
                )

    def _names_mcp_server(self, name: str) -> bool:
        """Return whether "mcp__SERVER[__TOOL]" matches a server. Its tools are unknown until it starts."""
        if not name.startswith("mcp__"):
            return False
        server_pattern = "__".join(name.split("__")[:2])
        return any(fnmatchcase(toolset, server_pattern) for toolset in self._mcp_toolsets)


def _unfinished_runs(
    task: BatchTask, models: list[str], finished: Mapping[str, str], progress: BatchProgress
) -> list[BatchTask]:
    """Return a copy of `task` for each model that still has to run it.

    With several models, each runs it once. With one model, the task keeps its plain key, and is not run again
    even if it was finished with another model.
    """
    earlier_model = finished.get(task.key)
    runs = [task.with_model(model) for model in models]
    unfinished = [run for run in runs if run.key not in finished and run.model != earlier_model]
    if len(models) > 1 or not unfinished:
        return unfinished

    if earlier_model:
        title = f"Some tasks were finished with {earlier_model}, not {models[0]}"
        detail = "They are not run again. For that, give --model for both, or another --out."
        progress.notify(Notice("warning", title, detail))
        return []
    return [replace(task, model=models[0])]


def read_waiting_tasks(path: Path) -> Generator[BatchTask, None, None]:
    """Yield the tasks that `BatchPlanner.write_waiting_tasks` wrote."""
    with path.open(encoding="utf-8") as file:
        for line in file:
            fields = json.loads(line)
            fields["toolsets"] = tuple(fields["toolsets"])
            yield BatchTask(**fields)
