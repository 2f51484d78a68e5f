"""The table of medians, ratios and targets."""

from dataclasses import dataclass
from statistics import median

from benchmarks.race.agents import FLOOR, TALARIA
from benchmarks.race.runs import Run


@dataclass(frozen=True)
class Row:
    measure: str
    figure: str
    label: str
    ratio: float | None = None  # the target, as a ratio to the best peer
    limit: float | None = None  # or as a value
    worst: bool = False  # the worst run counts, not the median one


ROWS = (
    Row("launch", "launch", "Launch to `session/new` reply, ms", ratio=0.5),
    Row("first-word", "first-word", "Launch to first streamed word, ms", ratio=0.5),
    Row("warm", "warm", "Prompt to first word, warm, ms", ratio=0.33),
    Row("read", "read", "Between model calls, reading a file, ms", ratio=0.25),
    Row("echo", "echo", "Between model calls, running `echo`, ms", ratio=0.25),
    Row("relay", "relay", "Relaying a 5,000-chunk answer, ms", ratio=0.5),
    Row("relay", "held", "Longest that one of those chunks was held, ms", limit=20),
    Row("relay", "held-paced", "Longest that a chunk was held, at one every 5 ms, ms", limit=20),
    Row("cancel", "cancel-stream", "Cancel to reply, in a stream, ms", ratio=1),
    Row("cancel", "cancel-command", "Cancel to reply, in a command, ms", ratio=1),
    Row("memory", "memory", "Memory of the process tree after 60 rounds, MiB", ratio=0.5),
    Row("request", "request", "First request, KB", limit=12),
    Row("request", "tools", "Tools in it"),
    Row("request", "side-requests", "Side requests for completions in a run", limit=0, worst=True),
    Row("request", "lookups", "Other requests to the server in a run"),
    Row("echo", "approvals", "Approvals asked in a run"),
)
MEASURES = tuple(dict.fromkeys(row.measure for row in ROWS))


def _values(row: Row, runs: list[Run]) -> list[float]:
    return [median(run.samples[row.figure]) for run in runs if row.figure in run.samples]


def _figure(row: Row, runs: list[Run]) -> float | None:
    values = _values(row, runs)
    return None if not values else max(values) if row.worst else median(values)


def _number(value: float) -> str:
    whole = value >= 100 or value == int(value)
    return f"{value:,.{0 if whole else 1 if value >= 10 else 2}f}"


def _cell(row: Row, runs: list[Run], spread: bool) -> str:
    values, figure = _values(row, runs), _figure(row, runs)
    if figure is None:
        return "failed"
    if len(values) < len(runs):
        return f"{_number(figure)} ({len(runs) - len(values)} of {len(runs)} runs failed)"
    low, high = _number(min(values)), _number(max(values))
    return _number(figure) + (f" ({low} to {high})" if spread and low != high else "")


def _verdict(row: Row, results: dict[str, list[Run]]) -> list[str]:
    """The ratio, the target, and whether it is met."""
    if row.ratio is None and row.limit is None:
        return ["", "", ""]
    target = f"{row.ratio:g}" if row.ratio else f"at most {row.limit:g}"
    if TALARIA not in results:
        return ["", target, ""]
    ours = _figure(row, results[TALARIA])
    if ours is None or len(_values(row, results[TALARIA])) < len(results[TALARIA]):
        return ["", target, "**no**"]
    if row.limit is not None:
        return ["", target, "yes" if ours <= row.limit else "**no**"]
    peers = [_figure(row, runs) for name, runs in results.items() if name not in (TALARIA, FLOOR)]
    if not (best := min(filter(None, peers), default=None)) or not row.ratio:
        return ["", target, "no peer"]
    return [f"{ours / best:.3f}", target, "yes" if ours / best <= row.ratio else "**no**"]


def _plain(text: str) -> str:
    return "".join(c if c.isprintable() and c not in "`|" else " " for c in text)


def table(results: dict[str, list[Run]], measures: list[str], spread: bool) -> str:
    head = ["Measure", *map(_plain, results), "Ratio to best peer", "Target", "Met"]
    rows = [head, ["---", *["--:"] * (len(head) - 2), "---"]] + [
        [row.label, *(_cell(row, runs, spread) for runs in results.values()), *_verdict(row, results)]
        for row in ROWS
        if row.measure in measures
    ]
    failures = {
        (name, stage): f"- {_plain(name)} failed {stage}: `{_plain(reason)}`"
        for name, runs in results.items()
        for run in runs
        for stage, reason in run.failures.items()
    }
    lines = ["| " + " | ".join(cells) + " |" for cells in rows]
    return "\n".join([*lines, "", *failures.values()]).strip()
