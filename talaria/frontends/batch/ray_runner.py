"""Spreads a batch over a Ray cluster: one actor on each node, and all writing done here, by the driver."""

import asyncio
import logging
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
from talaria.frontends.batch.cluster_node import ClusterNode, Kit, TaskReport, pack_node_setup, unpack
from talaria.frontends.batch.local_runner import Failed, Finished, LocalRunner, Outcome, Watch
from talaria.frontends.batch.tasks import BatchTask
from tools.base.cancellation import uninterrupted
from tools.secrets.detector import SecretDetector

log = logging.getLogger(__name__)

_MOST_TRIES = 3  # of one task, which may be what kills its nodes
_CONNECT_S, _CLOSE_S = 10, 20


@dataclass
class _Post:
    """An actor, and the number of tasks that it has."""

    actor: Any
    opening: asyncio.Future[list[Notice] | str]
    busy: int = 0


class Cluster:
    def __init__(self, driver: LocalRunner, kit: Kit, detector: SecretDetector) -> None:
        self._driver, self._kit, self._detector = driver, kit, detector
        self._posts: dict[str, _Post] = {}  # by node

    async def nodes(self) -> dict[str, str]:
        """The addresses of those that take work, by id. Nodes come and go, so it is asked often."""
        try:
            listed = await asyncio.to_thread(ray.nodes)
        except (RayError, ConnectionError) as error:
            raise AgentError(
                f"The cluster is lost ({_last_line(error)}). Run it again to do the rest."
            ) from error
        found = {
            n["NodeID"]: n["NodeManagerAddress"] for n in listed if n["Alive"] and n["Resources"].get("CPU")
        }
        if not found:
            raise AgentError(
                "The cluster has no live node with a CPU. Add one, and run the same command again."
            )
        return found

    async def run(self, task: BatchTask, watch: Watch) -> Outcome:
        """As `Machine.run` does. A task whose node is lost starts again on another."""
        tried: list[str] = []
        for _ in range(_MOST_TRIES):
            nodes = await self.nodes()
            tried.append(node := min(nodes, key=lambda each: (each in tried, self._load_of(each))))
            post = self._posts.get(node) or self._open(node)
            post.busy += 1
            try:
                return await self._take_in(task, await self._follow(post, task, watch, nodes[node]))
            except RayError as error:
                log.warning("Lost the node %s: %s", node, error)
                why = _last_line(error)
                if not _has_opened(post) and "No module named" in str(error):
                    raise AgentError(
                        f"The node at {nodes[node]} lacks Talaria ({why}). "
                        "Install it in the Python that runs Ray there."
                    ) from error
                if self._posts.get(node) is post:
                    ray.kill(self._posts.pop(node).actor)  # in case it is only cut off
                    watch.tell(
                        Notice("warning", f"A node at {nodes[node]} is lost", "Its tasks start again.")
                    )
            finally:
                post.busy -= 1
        return Failed(f"It lost its node {_MOST_TRIES} times ({why}).")

    async def close(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSE_S):
                closing = (post.actor.close.remote() for post in self._posts.values())
                await asyncio.gather(*closing, return_exceptions=True)

    def _load_of(self, node: str) -> int:
        return self._posts[node].busy if node in self._posts else 0

    def _open(self, node: str) -> _Post:
        # Tasks mostly wait for a model, so the actor holds no CPU that could keep it from starting.
        here = NodeAffinitySchedulingStrategy(node, soft=False)
        remote: Any = ray.remote(ClusterNode)
        actor = remote.options(num_cpus=0, max_concurrency=100_000, scheduling_strategy=here).remote()
        self._posts[node] = _Post(actor, asyncio.ensure_future(actor.open.remote(self._kit)))
        return self._posts[node]

    async def _follow(self, post: _Post, task: BatchTask, watch: Watch, address: str) -> TaskReport:
        if isinstance(opened := await asyncio.shield(post.opening), str):
            raise AgentError(f"The node at {address} cannot run tasks. {opened}")
        for notice in opened:
            watch.tell(notice)
        await post.actor.start.remote(task, watch.left_usd)
        while not isinstance(news := await post.actor.news.remote(task.key), TaskReport):
            if isinstance(news, Notice):
                watch.tell(news)
            else:
                watch.spend(task, news)
                self._spread(watch.left_usd)
        return news

    def _spread(self, left_usd: float) -> None:
        for post in self._posts.values() if left_usd < float("inf") else ():
            post.actor.limit.remote(left_usd)

    async def _take_in(self, task: BatchTask, ended: TaskReport) -> Outcome:
        """Put the workspace and the session where they would be had the task run here."""
        if not isinstance(finished := ended.outcome, Finished):
            return finished
        if ended.workspace:
            try:
                await uninterrupted(asyncio.to_thread(unpack, ended.workspace, self._driver.root / task.key))
            except OSError as error:
                return Failed(f"Its workspace could not be unpacked: {error}.")
        if ended.session:
            await import_session(
                self._driver.host.ledger, await asyncio.to_thread(read_export, ended.session)
            )
        # The node did not know all of this machine's secrets.
        return replace(finished, atif=await asyncio.to_thread(mask_document, finished.atif, self._detector))


@asynccontextmanager
async def joined(
    address: str, driver: LocalRunner, models: Collection[str], hidden: tuple[Path, ...]
) -> AsyncIterator[Cluster]:
    cluster = Cluster(
        driver, await pack_node_setup(driver, models, hidden), await load_secret_detector(driver.host)
    )
    with redirect_stdout(sys.stderr):  # Ray prints the news of a node's death
        await asyncio.to_thread(_connect, address.strip())
        try:
            yield cluster
        finally:
            await cluster.close()
            await asyncio.to_thread(ray.shutdown)


def _connect(address: str) -> None:
    place = re.fullmatch(r"(?:ray://)?\[?([^/\s]+?)\]?:(\d{1,5})", address)
    if address != "auto" and not (place and int(place[2]) < 2**16):
        raise BadRequestError(f"--ray: give HOST:PORT, ray://HOST:PORT or auto, unlike {address!r}.")
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_IGNORE_UNHANDLED_ERRORS="1")
    try:
        if place:  # Ray itself would try for many minutes
            socket.create_connection((place[1], int(place[2])), _CONNECT_S).close()
        # Ray puts the current folder first on its workers' path, where a project's `agent/` would hide ours.
        with chdir(Path(__file__).parents[3]):
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RayError, RuntimeError, ValueError, ImportError) as error:
        raise AgentError(
            f"Cannot join the Ray cluster at {address}: {_last_line(error)}. HOST:PORT is what "
            "`ray start --head` printed, and works on a machine that is one of the cluster's nodes."
        ) from error


def _has_opened(post: _Post) -> bool:
    return post.opening.done() and not post.opening.exception()


def _last_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[-1].rstrip(".")
