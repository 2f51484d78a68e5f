"""Races ACP agents against a scripted model on loopback, and prints medians and ratios.

`install` fetches the peers, with the network. `run`, the default, has no network but loopback.
"""

import argparse
import asyncio
import compileall
import gc
import json
import os
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from benchmarks.race import agents, machine, report
from benchmarks.race.agents import FLOOR, TALARIA, Agent, RaceError
from benchmarks.race.install import install
from benchmarks.race.runs import race
from benchmarks.race.stages import STAGES

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = ("talaria", "acp_server", "agent", "tools", "sessions")
NEEDS = {"memory": ("read", "echo", "memory"), "cancel": ("cancel-stream", "cancel-command")}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python3 dev.py bench race",
        description=__doc__,
        epilog=agents.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, cache = parser.add_argument, agents.default_cache()
    add("step", nargs="?", choices=("install", "run"), default="run")
    add("--only", type=_names, metavar="A,B", help="race only these agents, and the floor")
    add("--agent", type=Path, action="append", default=[], metavar="TOML", help="add or replace an agent")
    add("--measures", type=_names, default=report.MEASURES, metavar="A,B", help=", ".join(report.MEASURES))
    add("--runs", type=int, default=4, metavar="N", help="launches of each agent (default: 4)")
    add("--spread", action="store_true", help="show the lowest and highest run beside each median")
    add("--json", type=Path, metavar="FILE", help="also write every sample to this file")
    add("--cache", type=Path, default=cache, metavar="DIR", help="where the peers are installed")
    return parser


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _run(chosen: list[Agent], options: argparse.Namespace) -> int:
    cache = options.cache.resolve()
    if missing := [
        each.name for each in chosen if each.install and not each.install.stamp_in(cache).exists()
    ]:
        raise RaceError(
            f"Not installed in {cache}: {', '.join(missing)}. Run the `install` step, or choose with --only."
        )
    machine.isolate()
    if options.json:
        options.json.touch()  # a bad path is better found before the race than after it
    for package in PACKAGES:
        compileall.compile_dir(ROOT / package, quiet=2)
    needed = {stage for measure in options.measures for stage in NEEDS.get(measure, (measure,))}
    stages, load = [stage for stage in STAGES if stage in needed], os.getloadavg()[0]
    gc.disable()  # a collection here would be charged to the agent
    with tempfile.TemporaryDirectory(prefix="race-") as scratch:
        results = asyncio.run(race(chosen, stages, options.runs, Path(scratch), cache))
    cores = len(os.sched_getaffinity(0))
    packages = {each.name: each.install.package for each in chosen if each.install}
    print(report.table(results, options.measures, options.spread))
    print(f"\nMedians. Runs: {options.runs}. Cores: {cores}. Load beforehand: {load:.1f}.")
    print(f"`{FLOOR}` is a stub that only passes bytes on: the harness adds no more than its times.")
    if packages:
        print(f"Peers: {', '.join(f'`{package}`' for package in packages.values())}.")
    if options.json:
        runs = {name: [asdict(run) for run in each] for name, each in results.items()}
        raw = {"cores": cores, "load": load, "packages": packages, "runs": runs}
        options.json.write_text(json.dumps(raw, indent=1) + "\n")
    return int(any(run.failures for name in (TALARIA, FLOOR) for run in results.get(name, ())))


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    everyone = [agents.talaria(), *agents.peers(), *map(agents.described, options.agent), agents.floor()]
    known = {agent.name: agent for agent in everyone}
    for given, valid in ((options.only or (), known), (options.measures, report.MEASURES)):
        if unknown := [name for name in given if name not in valid]:
            parser.error(f"There is no {unknown[0]!r}. Choose from {', '.join(valid)}.")
    if options.runs < 1:
        parser.error("--runs must be at least 1.")
    chosen = [agent for name, agent in known.items() if name in (*(options.only or known), FLOOR)]
    if options.step == "run":
        return _run(chosen, options)
    for agent in chosen:
        if agent.install:
            install(agent.install, options.cache.resolve())
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (RaceError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(1)
