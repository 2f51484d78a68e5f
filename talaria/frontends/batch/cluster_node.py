"""A cluster node's side of a batch, and the parcels that travel to and from it. It knows nothing of Ray."""

import asyncio
import io
import os
import tarfile
import tempfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from agent.base.errors import EXPECTED_ERRORS, AgentError, unexpected_error
from agent.config.home import Home
from agent.host.host import Host
from agent.models.scripted import is_scripted
from agent.services.unattended.prompts import remove_folder
from agent.transcript.events import Notice
from sessions.reports.export import export_session
from talaria import __version__
from talaria.frontends.batch.local_runner import Failed, Finished, LocalRunner, Outcome, TaskOptions
from talaria.frontends.batch.tasks import BatchTask
from tools.base.limits import MIB

_MOST_BYTES = 512 * MIB  # of one parcel
_FROM_HOME = ("config.toml", "agents.md", "roles", "crews", "skills", "plugins")
_VARIABLES = (
    "TALARIA_MODEL",
    "TALARIA_CONTEXT_TOKENS",
    "TALARIA_TOOL_CALLING",
    "TALARIA_USE_LANGUAGE_SERVERS",
    "OPENAI_BASE_URL",
    "ANTHROPIC_BASE_URL",
    "GEMINI_API_BASE",
    "OLLAMA_HOST",
)


@dataclass(frozen=True, repr=False)  # it holds keys
class Kit:
    """What a node needs to run tasks as the driver would."""

    version: str
    terms: TaskOptions
    variables: dict[str, str]
    hidden: tuple[Path, ...]  # on the driver's machine, which is usually a node too
    home: bytes
    seed: bytes | None


@dataclass(frozen=True)
class TaskReport:
    outcome: Outcome
    workspace: bytes | None = None
    session: str | None = None  # its export


News = float | Notice | TaskReport  # a number is money spent


async def pack_node_setup(machine: LocalRunner, models: Collection[str], hidden: tuple[Path, ...]) -> Kit:
    """With the keys of only those providers that the tasks or the settings name."""
    host = machine.host
    settings = (await host.settings()).settings
    variables = {name: host.environ.get(name, "") for name in _VARIABLES}
    for model in {*models, *settings.named_models()}:
        provider = (
            None if is_scripted(model) else host.catalogue.find_provider(model.partition("/")[0], settings)
        )
        if provider:
            variables |= await host.catalogue.key_environment(provider)

    def pack_folders() -> tuple[bytes, bytes | None]:
        own = [path for path in host.home.config_folder.glob("*") if path.name.lower() in _FROM_HOME]
        return pack(own, follows_links=True), pack(machine.seed.iterdir()) if machine.seed else None

    hidden = (*hidden, machine.root, *host.home.roots)
    try:
        return Kit(__version__, machine.terms, variables, hidden, *await asyncio.to_thread(pack_folders))
    except OSError as error:
        raise AgentError(f"Cannot send your settings and --files to the nodes: {error}.") from error


def pack(paths: Iterable[Path], *, follows_links: bool = False) -> bytes:
    """Raises OSError."""
    parcel = io.BytesIO()

    def checked(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        if parcel.tell() + member.size > _MOST_BYTES:
            raise OSError(f"there is more than {_MOST_BYTES // MIB} MiB to send")
        return None if member.isdev() else member

    with tarfile.open(fileobj=parcel, mode="w", dereference=follows_links) as archive:
        for path in paths:
            archive.add(path, path.name, filter=checked)
    return parcel.getvalue()


def unpack(parcel: bytes, folder: Path) -> Path:
    """Raises OSError."""
    folder.mkdir(mode=0o700)
    try:
        with tarfile.open(fileobj=io.BytesIO(parcel)) as archive:
            archive.extraction_filter = getattr(tarfile, "tar_filter", None)  # it came with Python 3.11.4
            archive.extractall(folder)
    except tarfile.TarError as error:
        raise OSError(str(error)) from error
    return folder


class _Relay:
    """A task's `Watch`, whose news the driver fetches."""

    def __init__(self, node: "ClusterNode") -> None:
        self.news = asyncio.Queue[News]()
        self._node = node

    @property
    def left_usd(self) -> float:
        return self._node.left_usd

    def spend(self, task: BatchTask, usd: float) -> None:
        self._node.left_usd = round(self._node.left_usd - usd, 9)
        self.news.put_nowait(usd)

    def tell(self, notice: Notice) -> None:
        self.news.put_nowait(notice)


class ClusterNode:
    """One process, which runs several tasks at once in a home of its own that goes with it."""

    def __init__(self) -> None:
        self.left_usd = float("inf")  # of the batch's cap, as far as is known here
        self._running: dict[str, tuple[_Relay, asyncio.Task[None]]] = {}
        self._folder = Path(tempfile.mkdtemp(prefix="talaria-node-")).resolve()
        self._machine: LocalRunner | None = None

    async def open(self, kit: Kit) -> list[Notice] | str:
        """Its warnings, or why it cannot work."""
        if kit.version != __version__:
            return f"It has Talaria {__version__}, and this machine {kit.version}. Install the same on both."
        try:
            home, root = (
                await asyncio.to_thread(unpack, kit.home, self._folder / "home"),
                self._folder / "work",
            )
            await asyncio.to_thread(root.mkdir)
            seed = await asyncio.to_thread(unpack, kit.seed, root / "seed") if kit.seed else None
            own = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
            environ = {**own, **kit.variables, "TALARIA_HOME": str(home), "TALARIA_PROFILE": ""}
            self._machine = LocalRunner(Host({n: v for n, v in environ.items() if v}), kit.terms, root, seed)
            notices: list[Notice] = []
            await self._machine.prepare((*kit.hidden, *Home.find(own).roots), notices.append)
        except (*EXPECTED_ERRORS, OSError) as error:
            return str(error)
        return notices

    async def start(self, task: BatchTask, left_usd: float) -> None:
        await self.limit(left_usd)
        relay = _Relay(self)
        self._running[task.key] = relay, asyncio.create_task(self._run(task, relay))

    async def limit(self, left_usd: float) -> None:
        self.left_usd = min(self.left_usd, left_usd)

    async def news(self, key: str) -> News:
        """Waits for the next."""
        if isinstance(news := await self._running[key][0].news.get(), TaskReport):
            del self._running[key]
        return news

    async def close(self) -> None:
        tasks = [task for _, task in self._running.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if self._machine:
            await self._machine.host.shut_down()
        await remove_folder(self._folder)

    async def _run(self, task: BatchTask, relay: _Relay) -> None:
        assert self._machine is not None
        folder = self._machine.root / task.key
        try:
            ended = TaskReport(await self._machine.run(task, relay))
            if isinstance(ended.outcome, Finished):
                export = await export_session(self._machine.host.ledger, ended.outcome.session)
                ended = replace(ended, session=export.model_dump_json())
                try:
                    ended = replace(ended, workspace=await asyncio.to_thread(lambda: pack(folder.iterdir())))
                except OSError as error:
                    relay.tell(
                        Notice("warning", f"line {task.line}: Its workspace was not sent", f"{error}.")
                    )
        except Exception as error:  # noqa: BLE001 - reported to the driver, which would otherwise wait for ever
            ended = TaskReport(Failed(str(unexpected_error(error))))
        await remove_folder(folder)
        relay.news.put_nowait(ended)
