"""Measures what grows with use, at full size and at a tenth: rounds, the ledger, loading and search."""

import asyncio
import itertools
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from sessions import chain, entries
from sessions.ledger import Ledger, insert_session
from sessions.search import search
from sessions.values import Card, Options, Text, ToolCall
from tests.rig import editor as rig
from tests.rig.machine import environment
from tests.rig.model_server import ModelServer, _Handler, call, say

Row = tuple[str, str]
VOCABULARY = [f"{''.join(letters)}x" for letters in itertools.product("abcdefghijklmn", repeat=4)]
ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(VOCABULARY) + 1)))


def median_ms(work: Callable[[], object], runs: int = 5) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return (time.perf_counter() - start) * 1000

    return statistics.median(once() for _ in range(runs))


class Editor(rig.Editor):
    def _violation(self, message: object, method: object) -> None:
        """Checking each message against the schema would take longer than sending it."""


class Clocked(_Handler):
    """Plays its steps unread, and notes when a request's head arrives and when its reply is sent."""

    def do_POST(self) -> None:  # noqa: N802
        self.server.arrived.append(time.perf_counter())
        self.rfile.read(int(self.headers["Content-Length"]))
        self._stream(self.server.steps.pop(0), self.server.released)
        self.server.answered.append(time.perf_counter())


def clocked_model() -> ModelServer:
    model = ModelServer()
    model.RequestHandlerClass, model.arrived, model.answered = Clocked, [], []
    return model


def rounds(top: Path, tenths: int) -> Iterator[Row]:
    """Each round reads a file that no other has, so all of them are checked for changes at every step."""
    count, model = 100 * tenths, clocked_model()
    env = environment(top, model.url) | {"TALARIA_CONTEXT_TOKENS": "2000000"}
    (top / "home" / "config.toml").write_text("limits.model_calls = 2000")
    for number in range(count + 6):
        (top / "user" / f"{number}.txt").write_text(f"line {number}\n" * 20)
        model.play(call("read_file", path=f"{number}.txt"))
    model.play(say("Done."))
    editor = Editor(env, top)
    editor.open(top / "user")
    assert editor.prompt("Read them all") == "end_turn"
    assert [card["status"] for card in editor.cards()] == ["completed"] * (count + 6)
    editor.stop()
    gaps = [(after - before) * 1000 for before, after in zip(model.answered, model.arrived[1:], strict=False)]
    early, late = (statistics.median(gaps[middle - 6 : middle + 5]) for middle in (10, count))
    yield "A late round (the 1,000th) against the 10th", f"{late:.1f} / {early:.1f} ms = {late / early:.1f}"


def turns(count: int, chance: random.Random) -> Iterator[entries.Entry]:
    """`count` entries, in turns of twenty, with words as unevenly spread as in real text."""

    def words(length: int) -> str:
        return " ".join(chance.choices(VOCABULARY, cum_weights=ZIPF, k=length))

    for turn in range(count // 20):
        yield entries.Prompt(parts=(Text(text=words(15)),))
        for step in range(4):
            made = ToolCall(id=f"c{turn}-{step}", name="search", arguments="{}")
            yield entries.Reply(model="openai/mock", text=words(10), calls=(made,))
            yield entries.Announced(call_id=made.id, card=Card(title=words(3)))
            yield entries.Started(call_id=made.id, allowed_by="mode ask", backend="local")
            yield entries.Result(call_id=made.id, status="done", text=words(60))
        yield entries.Note(text="A note.")
        yield entries.Reply(model="openai/mock", text=words(40))
        yield entries.TurnEnded(reason="end_turn")


async def fill(home: Path, cwd: Path, sessions: int, entries_each: int) -> str:
    ledger, chance, options = Ledger(home / "ledger.db"), random.Random(1), Options(cwd=str(cwd))

    def add(db: object, count: int) -> str:
        for _ in range(count):
            chain.extend(db, last := insert_session(db, options, "A title"), (*turns(entries_each, chance),))
        return last

    for _ in range(0, sessions, 100):
        last = await ledger.database.write(lambda db: add(db, min(sessions, 100)))
    await ledger.close()
    return last


def start_ms(env: dict[str, str], cwd: Path) -> float:
    start, editor = time.perf_counter(), Editor(env, cwd)
    editor.open(cwd)
    taken = time.perf_counter() - start
    editor.stop()
    return taken * 1000


async def searches(home: Path) -> list[Row]:
    ledger, common, rare = Ledger(home / "ledger.db"), VOCABULARY[:3], VOCABULARY[-1]
    start = time.perf_counter()
    await search(ledger.database, rare)
    rows = [
        (
            "Indexing all of it at once, which turns otherwise do bit by bit",
            f"{time.perf_counter() - start:.0f} s",
        )
    ]
    queries = {
        "a rare word": rare,
        "the commonest word": common[0],
        "the three commonest": " ".join(common),
        "a rare and a common word": f"{rare} {common[0]}",
        "a word that is nowhere": f"{common[0]} zzzz",
    }
    for label, words in queries.items():
        times = []
        for _ in range(5):
            start = time.perf_counter()
            found = await search(ledger.database, words)
            times.append((time.perf_counter() - start) * 1000)
        assert bool(found) == ("zzzz" not in words)
        rows.append((f"Searching them for {label}", f"{statistics.median(times):.0f} ms"))
    await ledger.close()
    return rows


def ledger_size(top: Path, tenths: int) -> Iterator[Row]:
    url = "http://127.0.0.1:9/v1"  # never asked
    full, empty = environment(top / "full", url), environment(top / "empty", url)
    asyncio.run(fill(top / "full" / "home", top, 1_000 * tenths, 100))
    editor = Editor(full, top)
    editor.open(top)
    yield (
        "Listing 10,000 sessions of 100 entries",
        f"{median_ms(lambda: editor.request('session/list')):.0f} ms",
    )
    editor.stop()
    yield from asyncio.run(searches(top / "full" / "home"))
    pairs = [(start_ms(full, top), start_ms(empty, top)) for _ in range(6)][1:]
    with_it, without = map(statistics.median, zip(*pairs, strict=True))
    yield "Starting with them, and with none", f"{with_it:.0f} and {without:.0f} ms"


def loading(top: Path, tenths: int) -> Iterator[Row]:
    env, times = environment(top, "http://127.0.0.1:9/v1"), []
    session = asyncio.run(fill(top / "home", top, 1, 1_000 * tenths))
    for _ in range(3):
        editor = Editor(env, top)
        editor.initialize()
        times.append(median_ms(lambda e=editor: e.load(session, top), 1))
        assert len(editor.cards()) == 200 * tenths
        editor.stop()
    yield "Loading and replaying 10,000 entries", f"{statistics.median(times):.0f} ms"


def tree_search(top: Path, tenths: int) -> Iterator[Row]:
    project, model = top / "project", clocked_model()
    for number in range(10_000 * tenths):
        (folder := project / f"{number // 2_500}" / f"{number // 50}").mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.py").write_text("x = 1\n" * 100 + "needle\n" * (number % 1_000 == 0))
    editor = Editor(environment(top, model.url), top)
    editor.open(project)
    ours, bare = [], []
    for _ in range(6):
        model.play(call("search", pattern="needle"), say("Done."))
        editor.prompt("Find it")
        ours.append((model.arrived[-1] - model.answered[-2]) * 1000)
        ripgrep = ["rg", "--line-number", "needle", str(project)]
        bare.append(median_ms(lambda r=ripgrep: subprocess.run(r, capture_output=True, check=True), 1))
    assert str(editor.cards()[-1]).count(":needle") == 10 * tenths
    editor.stop()
    mine, theirs = statistics.median(ours[1:]), statistics.median(bare[1:])
    yield (
        "A round of `search` in 100,000 files, against ripgrep",
        f"{mine:.0f} / {theirs:.0f} ms = {mine / theirs:.2f}",
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rounds, ledger_size, loading, tree_search)}
    if not shutil.which("rg") or set(sys.argv[1:]) - set(parts):
        sys.exit(f"This needs ripgrep, and takes any of: {', '.join(parts)}")
    print("| Measure | At a tenth | At full size |\n|---|---|---|")
    for name in sys.argv[1:] or parts:
        columns = []
        for size in (1, 10):
            with tempfile.TemporaryDirectory() as scratch:
                columns.append(list(parts[name](Path(scratch), size)))
        for (label, small), (_, large) in zip(*columns, strict=True):
            print(f"| {label} | {small} | {large} |", flush=True)
