"""Spreads a batch over a Ray cluster. Each node runs an actor, and only this process, the driver, writes."""

import asyncio
import logging
import math
import os
import re
import socket
import sys
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, chdir, redirect_stdout, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from agent.base.errors import AgentError, BadRequestError
from agent.services.outgoing_secrets import load_secret_detector
from agent.services.trajectories.masking import mask_document
from agent.transcript.events import Notice
from sessions.reports.export import import_session, read_export
from talaria.frontends.batch.cluster_node import (
    ClusterNode,
    NodeSetup,
    TaskReport,
    pack_node_setup,
    unpack_archive,
)
from talaria.frontends.batch.local_runner import (
    BatchMonitor,
    LocalRunner,
    TaskFailed,
    TaskFinished,
    TaskOutcome,
)
from talaria.frontends.batch.tasks import BatchTask
from tools.base.cancellation import uninterrupted
from tools.secrets.detector import SecretDetector

log = logging.getLogger(__name__)

_MAX_TRIES = 3  # A task is not retried for ever, since it may be what kills its nodes.
_CONNECT_TIMEOUT_S = 10
_CLOSE_TIMEOUT_S = 20
_MAX_PORT = 65535
# HOST:PORT, with an optional "ray://" before it and optional brackets around the host.
_HOST_AND_PORT = re.compile(r"(?:ray://)?\[?([^/\s]+?)\]?:(\d{1,5})")


@dataclass
class _NodeActor:
    """The driver's view of the `ClusterNode` that runs on one node."""

    handle: Any
    opening: asyncio.Future[list[Notice] | str]  # The result of `ClusterNode.open`.
    running_tasks: int = 0

    @property
    def has_opened(self) -> bool:
        return self.opening.done() and not self.opening.exception()


class RayRunner:
    def __init__(self, driver: LocalRunner, setup: NodeSetup, detector: SecretDetector) -> None:
        self._driver = driver
        self._setup = setup
        self._detector = detector
        self._actors: dict[str, _NodeActor] = {}  # By the node's id.

    async def live_nodes(self) -> dict[str, str]:
        """Return the address of each usable node, by id. Nodes come and go, so it is not cached."""
        try:
            nodes = await asyncio.to_thread(ray.nodes)
        except (RayError, ConnectionError) as error:
            raise AgentError(
                f"The cluster is lost ({_last_line(error)}). Run it again to do the rest."
            ) from error

        usable = [node for node in nodes if node["Alive"] and node["Resources"].get("CPU")]
        if not usable:
            raise AgentError(
                "The cluster has no live node with a CPU. Add one, and run the same command again."
            )
        return {node["NodeID"]: node["NodeManagerAddress"] for node in usable}

    async def run(self, task: BatchTask, monitor: BatchMonitor) -> TaskOutcome:
        """Run a task on the least busy node. If that node is lost, the task starts again on another."""
        tried: list[str] = []
        for _ in range(_MAX_TRIES):
            nodes = await self.live_nodes()
            node_id = min(
                nodes, key=lambda candidate: (candidate in tried, self._running_tasks_on(candidate))
            )
            address = nodes[node_id]
            tried.append(node_id)

            actor = self._actors.get(node_id) or self._start_actor(node_id)
            actor.running_tasks += 1
            try:
                report = await self._run_on_actor(actor, task, monitor, address)
                return await self._import_report(task, report)
            except RayError as error:
                reason = _last_line(error)
                self._handle_lost_actor(node_id, address, actor, error, monitor)
            finally:
                actor.running_tasks -= 1
        return TaskFailed(f"It lost its node {_MAX_TRIES} times ({reason}).")

    async def close(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSE_TIMEOUT_S):
                closing = (actor.handle.close.remote() for actor in self._actors.values())
                await asyncio.gather(*closing, return_exceptions=True)

    def _running_tasks_on(self, node_id: str) -> int:
        return self._actors[node_id].running_tasks if node_id in self._actors else 0

    def _start_actor(self, node_id: str) -> _NodeActor:
        """Start a `ClusterNode` on a node and send it the setup, without waiting for either."""
        on_this_node = NodeAffinitySchedulingStrategy(node_id, soft=False)
        actor_class: Any = ray.remote(ClusterNode)
        # Tasks mostly wait for a model, so the actor reserves no CPU that could keep it from starting.
        handle = actor_class.options(
            num_cpus=0, max_concurrency=100_000, scheduling_strategy=on_this_node
        ).remote()
        self._actors[node_id] = _NodeActor(handle, asyncio.ensure_future(handle.open.remote(self._setup)))
        return self._actors[node_id]

    def _handle_lost_actor(
        self, node_id: str, address: str, actor: _NodeActor, error: Exception, monitor: BatchMonitor
    ) -> None:
        """Discard an actor that has failed, and warn once. Raises AgentError if its node lacks Talaria."""
        log.warning("Lost the node %s: %s", node_id, error)
        if not actor.has_opened and "No module named" in str(error):
            raise AgentError(
                f"The node at {address} lacks Talaria ({_last_line(error)}). "
                "Install it in the Python that runs Ray there."
            ) from error

        if self._actors.get(node_id) is actor:  # Another of its tasks may have discarded it already.
            del self._actors[node_id]
            ray.kill(actor.handle)  # It may be only cut off, and still running.
            monitor.notify(Notice("warning", f"A node at {address} is lost", "Its tasks start again."))

    async def _run_on_actor(
        self, actor: _NodeActor, task: BatchTask, monitor: BatchMonitor, address: str
    ) -> TaskReport:
        """Start a task on an actor, and pass its notices and spending to `monitor` until its report comes."""
        opened = await asyncio.shield(actor.opening)
        if isinstance(opened, str):
            raise AgentError(f"The node at {address} cannot run tasks. {opened}")
        for notice in opened:
            monitor.notify(notice)

        await actor.handle.start.remote(task, monitor.left_usd)
        while True:
            update = await actor.handle.next_update.remote(task.key)
            if isinstance(update, TaskReport):
                return update
            if isinstance(update, Notice):
                monitor.notify(update)
            else:
                monitor.record_spending(task, update)
                self._broadcast_budget(monitor.left_usd)

    def _broadcast_budget(self, left_usd: float) -> None:
        """Tell every node what is left of the batch's cap, if there is a cap."""
        if left_usd < math.inf:
            for actor in self._actors.values():
                actor.handle.lower_budget.remote(left_usd)

    async def _import_report(self, task: BatchTask, report: TaskReport) -> TaskOutcome:
        """Put the workspace and the session where they would be had the task run here."""
        outcome = report.outcome
        if not isinstance(outcome, TaskFinished):
            return outcome

        if report.workspace_archive:
            folder = self._driver.root / task.key
            try:
                await uninterrupted(asyncio.to_thread(unpack_archive, report.workspace_archive, folder))
            except OSError as error:
                return TaskFailed(f"Its workspace could not be unpacked: {error}.")
        if report.session_export:
            export = await asyncio.to_thread(read_export, report.session_export)
            await import_session(self._driver.host.ledger, export)

        # The trajectory is masked again, since the node did not know all of this machine's secrets.
        return replace(outcome, atif=await asyncio.to_thread(mask_document, outcome.atif, self._detector))


@asynccontextmanager
async def connect_to_cluster(
    address: str, driver: LocalRunner, models: Collection[str], hidden_paths: tuple[Path, ...]
) -> AsyncIterator[RayRunner]:
    """Join the Ray cluster at `address`, and yield a runner for it. Its actors are closed afterwards."""
    setup = await pack_node_setup(driver, models, hidden_paths)
    runner = RayRunner(driver, setup, await load_secret_detector(driver.host))
    with redirect_stdout(sys.stderr):  # Ray prints a node's death to standard output.
        await asyncio.to_thread(_init_ray, address.strip())
        try:
            yield runner
        finally:
            await runner.close()
            await asyncio.to_thread(ray.shutdown)


def _init_ray(address: str) -> None:
    """Check `address`, and connect this process to the cluster there. This blocks."""
    match = _HOST_AND_PORT.fullmatch(address)
    if address != "auto" and not (match and int(match[2]) <= _MAX_PORT):
        raise BadRequestError(f"--ray: give HOST:PORT, ray://HOST:PORT or auto, unlike {address!r}.")

    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_IGNORE_UNHANDLED_ERRORS="1")
    try:
        if match:  # The port is probed first, since Ray itself would keep trying for many minutes.
            socket.create_connection((match[1], int(match[2])), _CONNECT_TIMEOUT_S).close()
        # Ray puts the current folder first on its workers' path, where a project's `agent/` would hide ours.
        with chdir(Path(__file__).parents[3]):
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RayError, RuntimeError, ValueError, ImportError) as error:
        raise AgentError(
            f"Cannot join the Ray cluster at {address}: {_last_line(error)}. HOST:PORT is what "
            "`ray start --head` printed, and works on a machine that is one of the cluster's nodes."
        ) from error


def _last_line(error: Exception) -> str:
    """Return the last line of an error's message, which Ray begins with a remote traceback."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[-1].rstrip(".")
