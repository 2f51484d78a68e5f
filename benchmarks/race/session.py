"""One launch of an agent, and the turns that are played with it."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from time import perf_counter

import psutil

from benchmarks.race import machine
from benchmarks.race.agents import Agent
from benchmarks.race.client import CAPABILITIES, Client, NotDoneError, Reply
from benchmarks.race.model import Model, Request

PATIENCE_S = 60


class Session:
    def __init__(self, agent: Agent, place: machine.Place, model: Model) -> None:
        self.agent, self.place, self.model, self.client = agent, place, model, Client()
        self.id = ""
        self.launched = self.opened = self.prompted = 0.0
        self._marks = itertools.count(1)
        self._turn: asyncio.Future[Reply]

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        place, loop = self.place, asyncio.get_running_loop()
        with place.log.open("wb") as log:
            self.launched = perf_counter()
            try:
                process, _ = await loop.subprocess_exec(
                    lambda: self.client,
                    *place.command,
                    cwd=place.project,
                    env=place.env,
                    stderr=log,
                    start_new_session=True,
                )
            except OSError as error:
                raise NotDoneError(f"it cannot be started: {error}") from error
        try:
            yield
        finally:
            self.client.close_input()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.client.exited.wait(), 3)
            machine.kill(machine.tree())
            await self.client.exited.wait()
            process.close()
            machine.kill(rest := machine.tree())
            psutil.wait_procs(rest, 5)

    async def open(self) -> None:
        self.id, self.opened = await open_session(self.client, self.place.project)

    def mark(self) -> str:
        """Nine characters that no earlier request of the session holds."""
        return f"race{next(self._marks):05}"

    async def prompt(self, reply: bytes, *then: tuple[str, bytes]) -> list[Request]:
        """Start a turn, and wait for its requests. `then` holds a (mark, reply) for each after the first."""
        mark = self.mark()
        self.client.take_text()
        requests = self.model.play(self.agent.shell.tool, [(mark, reply), *then])
        blocks = [{"type": "text", "text": f"Please carry on with task {mark}."}]
        self.prompted = perf_counter()
        self._turn = self.client.request("session/prompt", sessionId=self.id, prompt=blocks)
        either: list[asyncio.Future[Request] | asyncio.Future[Reply]] = [requests[-1], self._turn]
        await asyncio.wait(either, timeout=PATIENCE_S, return_when=asyncio.FIRST_COMPLETED)
        if requests[-1].done():
            return [request.result() for request in requests]
        count = f"{sum(request.done() for request in requests)} of the turn's {len(requests)} requests"
        if not self._turn.done():
            raise NotDoneError(f"{count} reached the model in {PATIENCE_S} s")
        self._turn.result().checked()
        said = "".join(text for _, text in self.client.take_text())[-200:]
        raise NotDoneError(f"it stopped after {count} that offer {self.agent.shell.tool}, saying {said!r}")

    async def end(self, reason: str = "end_turn") -> Reply:
        reply = await _answer(self._turn, "session/prompt")
        if (found := reply.result.get("stopReason")) != reason:
            raise NotDoneError(f"the turn ended with {found!r}, not {reason!r}")
        return reply

    async def cancel(self) -> float:
        """Seconds from the cancel to the reply."""
        if self._turn.done():
            raise NotDoneError("the turn ended before it was cancelled")
        start = perf_counter()
        self.client.notify("session/cancel", sessionId=self.id)
        return (await self.end("cancelled")).arrived - start


async def open_session(client: Client, project: Path) -> tuple[str, float]:
    """The new session's id, and the time at which it arrived."""
    info = {"name": "race", "version": "1"}
    greeting = client.request(
        "initialize", protocolVersion=1, clientCapabilities=CAPABILITIES, clientInfo=info
    )
    await _answer(greeting, "initialize")
    reply = await _answer(client.request("session/new", cwd=str(project), mcpServers=[]), "session/new")
    if "sessionId" not in reply.result:
        raise NotDoneError("its reply to session/new has no sessionId")
    return reply.result["sessionId"], reply.arrived


async def _answer(reply: asyncio.Future[Reply], method: str) -> Reply:
    try:
        return (await asyncio.wait_for(reply, PATIENCE_S)).checked()
    except TimeoutError:
        raise NotDoneError(f"no reply to {method} in {PATIENCE_S} s") from None


async def until(condition: Callable[[], bool], failure: str, patience_s: float) -> None:
    deadline = perf_counter() + patience_s
    while not condition():
        if perf_counter() > deadline:
            raise NotDoneError(f"{failure} within {patience_s} s")
        await asyncio.sleep(0.02)


async def settle() -> None:
    """Wait, 2 s at most, for the agent to go quiet, so that one measure does not pay for the last."""
    for _ in range(20):
        before = machine.cpu_s()
        await asyncio.sleep(0.1)
        if machine.cpu_s() - before < 0.005:
            return
