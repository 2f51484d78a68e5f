"""Fuzzes our parsers, each case in a process that is killed at its cap. Give a number for other inputs."""

import multiprocessing
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import psutil

from tests.stress.giants import GIANTS
from tests.stress.mutants import INPUTS, make_up, mutate
from tests.stress.trial import HEADING, conclude

MUTANTS, EXAMPLES = 5_000, 500
MAX_MIB, MAX_GIANT_S, MAX_SEARCH_S = 400, 10, 60  # seconds of processor time; ten times that on the clock


def cases(start: int) -> dict[str, Callable[[], object]]:
    found = {}
    for parser in INPUTS:
        seeds = range(start * MUTANTS, (start + 1) * MUTANTS)
        found[f"{parser.__name__}: {MUTANTS:,} mutants"] = partial(mutate, parser, seeds)
        found[f"{parser.__name__}: {EXAMPLES} made up"] = partial(make_up, parser, EXAMPLES, start)
    return found | GIANTS


def run(name: str, start: int) -> None:
    warnings.simplefilter("error")
    cases(start)[name]()


def holds(name: str, start: int) -> bool:
    child = multiprocessing.Process(target=run, args=(name, start), name=name)
    child.start()
    process, max_s = psutil.Process(child.pid), MAX_GIANT_S if name in GIANTS else MAX_SEARCH_S
    peak = seconds = 0.0
    deadline, remark = time.monotonic() + 10 * max_s, ""
    while child.is_alive():
        with suppress(psutil.NoSuchProcess):
            peak, seconds = max(peak, process.memory_info().rss / 2**20), sum(process.cpu_times()[:2])
        if peak > MAX_MIB or seconds > max_s or time.monotonic() > deadline:
            remark = "FAULT: killed at its cap"
            child.kill()
        child.join(0.02)
    if child.exitcode and not remark:
        remark = "FAULT: it crashed"
    print(f"{name:<44}{peak:>6.0f} MiB{seconds:>9.1f} s  {remark}".rstrip(), flush=True)
    return not remark


if __name__ == "__main__":
    from benchmarks import fuzz  # a child that is spawned finds its function by the module's name

    if not (given := "".join(sys.argv[1:]) or "0").isdecimal():
        sys.exit(__doc__)
    print(HEADING.removesuffix("Clock").rstrip(), flush=True)
    conclude([fuzz.holds(name, int(given)) for name in cases(int(given))])
