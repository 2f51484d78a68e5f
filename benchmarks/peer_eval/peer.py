"""One prompt to a peer agent, which is launched for it in a sandbox and ended afterwards."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.race.agents import Agent
from benchmarks.race.client import Client, NotDoneError
from benchmarks.race.machine import prepare_launch
from benchmarks.race.session import open_session

LOG_TAIL_CHARS = 300


@dataclass(frozen=True)
class PeerTurn:
    launch_seconds: float
    ran_out_of_time: bool = False
    error: str = ""
    said: str = ""


@dataclass(frozen=True)
class Peer:
    agent: Agent
    cache: Path  # where it is installed
    model: str
    suite: Path  # hidden from it, since it holds the solutions
    max_seconds: float

    async def run_turn(self, prompt: str, project: Path, url: str) -> PeerTurn:
        """Its HOME and its log are put beside `project`. Raises NotDoneError if it does not start."""
        launched = time.monotonic()
        async with self._running(project, url) as client:
            session_id, _ = await open_session(client, project)
            launch_seconds = time.monotonic() - launched

            blocks = [{"type": "text", "text": prompt}]
            turn = client.request("session/prompt", sessionId=session_id, prompt=blocks)
            await asyncio.wait([turn], timeout=self.max_seconds)

            said = "".join(text for _, text in client.take_text())
            if not turn.done():
                return PeerTurn(launch_seconds, ran_out_of_time=True, said=said)
            return PeerTurn(launch_seconds, error=turn.result().error, said=said)

    @asynccontextmanager
    async def _running(self, project: Path, url: str) -> AsyncIterator[Client]:
        folder = project.parent
        log_path = folder / "stderr"
        command, env = prepare_launch(self.agent, folder, url, self.cache, self.model)
        with log_path.open("wb") as log:
            process, client = await asyncio.get_running_loop().subprocess_exec(
                Client, *self._sandbox(folder), *command, cwd=project, env=env, stderr=log
            )
        try:
            yield client
        except NotDoneError as error:
            log_tail = log_path.read_text("utf-8", "replace")[-LOG_TAIL_CHARS:].strip()
            raise NotDoneError(f"{error}. Its stderr ends {log_tail!r}") from error
        finally:
            process.close()
            await client.exited.wait()

    def _sandbox(self, folder: Path) -> list[str]:
        """Every request of the peer's is approved, so only `folder` is writable. No process outlives it."""
        return [
            "bwrap",
            *("--ro-bind", "/", "/"),
            *("--dev", "/dev"),
            *("--proc", "/proc"),
            *("--tmpfs", str(self.suite)),
            *("--bind", str(folder), str(folder)),
            *("--cap-drop", "ALL"),
            "--unshare-pid",
            "--new-session",
            "--die-with-parent",
        ]
