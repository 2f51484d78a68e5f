"""The measurements. Each returns its samples by figure, or raises NotDoneError if the work was not done."""

import asyncio
import bisect
import itertools
import json
from collections.abc import Awaitable, Callable
from time import perf_counter

from benchmarks.race import machine
from benchmarks.race.client import NotDoneError
from benchmarks.race.model import calls, delta, ending, opening, says
from benchmarks.race.session import Session, settle, until

Samples = dict[str, list[float]]
PROMPTS, ROUNDS_A_TURN, CANCELS = 10, 10, 3
CHUNKS, PACED_CHUNKS, PACE_S = 5000, 200, 0.005


def _arrivals(session: Session, words: list[str]) -> list[float]:
    """When the client had each of `words`, all of which must have come, in order and once."""
    pieces = session.client.take_text()
    text, sent = "".join(piece for _, piece in pieces), "".join(words).rstrip()
    if text.count(sent) != 1:
        found = set(text.split())
        count = sum(word.strip() in found for word in words)
        raise NotDoneError(f"the answer did not arrive as sent ({count} of {len(words)} chunks came)")
    ends = list(itertools.accumulate(len(piece) for _, piece in pieces))
    starts = itertools.accumulate(map(len, words), initial=text.index(sent))
    lasts = (start + len(word.rstrip()) for start, word in zip(starts, words, strict=False))
    return [pieces[bisect.bisect_left(ends, last)][0] for last in lasts]


async def _greet(session: Session) -> tuple[bytes, float]:
    """Play a turn of three words. Returns its request, and when the first word came."""
    words = ["Finished ", "with ", f"{session.mark()}."]
    [request] = await session.prompt(says("".join(words)))
    await session.end()
    return request.body, _arrivals(session, words)[0]


async def start(session: Session) -> Samples:
    await session.open()
    body, first_word = await _greet(session)
    return {
        "launch": [(session.opened - session.launched) * 1000],
        "first-word": [(first_word - session.launched) * 1000],
        "request": [len(body) / 1000],
        "tools": [len(json.loads(body).get("tools", ()))],
    }


async def warm(session: Session) -> Samples:
    samples = []
    for _ in range(PROMPTS):
        _, first_word = await _greet(session)
        samples.append((first_word - session.prompted) * 1000)
        await asyncio.sleep(0.1)
    return {"warm": samples}


async def _rounds(session: Session, tool: str, work: list[tuple[object, str]], what: str) -> list[float]:
    """For each (arguments, proof), the time from the request that got the call to the one with its result."""
    samples = []
    for first in range(0, len(work), ROUNDS_A_TURN):
        turn = {session.mark(): each for each in work[first : first + ROUNDS_A_TURN]}
        replies = [calls(mark, tool, arguments) for mark, (arguments, _) in turn.items()] + [says("Done.")]
        requests = await session.prompt(replies[0], *zip(turn, replies[1:], strict=True))
        await session.end()
        for (before, request), (_, proof) in zip(itertools.pairwise(requests), turn.values(), strict=True):
            if proof.encode() not in request.body:
                result = json.dumps(json.loads(request.body)["messages"][-1].get("content"))
                raise NotDoneError(f"{what} did not reach the model, which got {result[:200]}")
            samples.append((request.arrived - before.arrived) * 1000)
        await asyncio.sleep(0.1)
    return samples


async def read(session: Session) -> Samples:
    tool, files = session.agent.read, map(session.place.file, range(machine.FILES))
    work: list[tuple[object, str]] = [(tool.filled(FILE=str(path)), word) for path, word in files]
    return {"read": await _rounds(session, tool.tool, work, "the file's text")}


async def echo(session: Session) -> Samples:
    tool = session.agent.shell
    # Two spaces become one, so a result that only quotes the command proves nothing.
    work: list[tuple[object, str]] = [
        (tool.filled(COMMAND=f"echo round  {number}  ran"), f"round {number} ran")
        for number in range(machine.FILES)
    ]
    return {"echo": await _rounds(session, tool.tool, work, "the command's output")}


async def memory(session: Session) -> Samples:
    return {"memory": [machine.memory_mib()]}


def _words(count: int, stem: str) -> list[str]:
    return [stem + str(number) + ("\n" if number % 12 == 11 else " ") for number in range(count)]


async def _stream(session: Session, words: list[str], pace_s: float) -> tuple[list[float], list[float]]:
    """Send a chunk a word, each in a write of its own. Returns when each was sent, and when it came."""
    chunks, end, sent = [delta(content=word) for word in words], ending(), []
    connection = (await session.prompt(opening()))[0].connection
    await asyncio.sleep(0.05)
    for number, chunk in enumerate(chunks):
        if connection.is_closing():
            raise NotDoneError(f"it hung up on the model after {number} chunks")
        sent.append(perf_counter())
        connection.write(chunk)
        if pace_s or number % 16 == 0:  # the client reads in these gaps
            await asyncio.sleep(pace_s)
    connection.write(end)
    await session.end()
    return sent, _arrivals(session, words)


def _longest_ms(sent: list[float], came: list[float]) -> float:
    return max(after - before for before, after in zip(sent, came, strict=True)) * 1000


async def relay(session: Session) -> Samples:
    sent, came = await _stream(session, _words(CHUNKS, "w"), 0)
    await settle()
    paced = await _stream(session, _words(PACED_CHUNKS, "p"), PACE_S)
    return {
        "relay": [(came[-1] - sent[0]) * 1000],
        "held": [_longest_ms(sent, came)],
        "held-paced": [_longest_ms(*paced)],
    }


async def _drip(connection: asyncio.Transport, stem: str) -> None:
    for number in itertools.count():
        if connection.is_closing():
            return
        connection.write(delta(content=f"{stem}-{number} "))
        await asyncio.sleep(0.01)


async def _cancel_a_stream(session: Session) -> float:
    stem, seen = session.mark(), list[str]()

    def streaming() -> bool:
        seen.extend(text for _, text in session.client.take_text())
        return f"{stem}-15 " in "".join(seen)

    connection = (await session.prompt(opening()))[0].connection
    dripping = asyncio.create_task(_drip(connection, stem))
    try:
        await until(streaming, "the answer was not streamed", 10)
        return await session.cancel() * 1000
    finally:
        dripping.cancel()
        connection.close()


async def cancel_stream(session: Session) -> Samples:
    samples = []
    for _ in range(CANCELS):
        samples.append(await _cancel_a_stream(session))
        await settle()
    return {"cancel-stream": samples}


async def _cancel_a_command(session: Session, seconds: str) -> float:
    tool = session.agent.shell
    command = f"sleep {seconds} # intentional-sleep: to be cancelled"  # qwen declines a bare sleep
    await session.prompt(calls(session.mark(), tool.tool, tool.filled(COMMAND=command)))
    await until(lambda: machine.is_running("sleep", seconds), "the command did not start", 15)
    await asyncio.sleep(0.15)
    taken = await session.cancel()
    await until(lambda: not machine.is_running("sleep", seconds), "the command was not stopped", 5)
    return taken * 1000


async def cancel_command(session: Session) -> Samples:
    samples = []
    for number in range(CANCELS):
        samples.append(await _cancel_a_command(session, str(50 + number)))
        await settle()
    return {"cancel-command": samples}


STAGES: dict[str, Callable[[Session], Awaitable[Samples]]] = {
    "warm": warm,
    "read": read,
    "echo": echo,
    "memory": memory,
    "relay": relay,
    "cancel-stream": cancel_stream,
    "cancel-command": cancel_command,  # last, since it leaves some agents stuck
}
