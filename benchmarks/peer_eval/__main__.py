"""Gives a peer agent the tasks of `talaria eval`, with the same checks and time limit, one at a time.

Install the peer first: python3 dev.py bench race install --only fast-agent

Tokens are those that the model server reports, as in `talaria eval`. Neither the time limit nor the times
include the peer's launch. Through Ollama's /v1 endpoint a peer cannot choose the context window, so start
Ollama with OLLAMA_CONTEXT_LENGTH set.
"""

import argparse
import asyncio
import json
import os
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from agent.base.errors import EXPECTED_ERRORS
from agent.host.host import Host
from agent.transcript.narrator import describe_ending
from benchmarks.peer_eval.peer import Peer
from benchmarks.peer_eval.relay import open_relay
from benchmarks.race import agents
from benchmarks.race.agents import RaceError
from benchmarks.race.client import NotDoneError
from sessions.ledger.values import total_usage
from talaria.frontends.evals.attempts import Attempt, AttemptRunner
from talaria.frontends.evals.report import EvalReport
from talaria.frontends.evals.run import EvalPlan, EvalProgress
from talaria.frontends.evals.tasks import STARTER_SUITE, EvalTask, load_suite
from talaria.terminal.output import Printer

FAST_AGENT = Path(agents.__file__).with_name("peers") / "fast-agent.toml"


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python3 dev.py bench peer_eval",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "suite",
        nargs="?",
        type=Path,
        default=STARTER_SUITE,
        help="a folder of tasks (default: the starter suite)",
    )
    add("--url", required=True, help="the Chat Completions server, such as http://127.0.0.1:11434/v1")
    add("--model", required=True, metavar="NAME", help="the model's name on that server")
    add("--task", action="append", default=[], metavar="PATTERN", help="only these tasks")
    add(
        "--max-seconds", type=float, default=EvalPlan.max_seconds, help="for each task (default: %(default)s)"
    )
    add("--agent", type=Path, default=FAST_AGENT, metavar="TOML", help="as for race (default: fast-agent)")
    add("--cache", type=Path, default=agents.default_cache(), metavar="DIR", help="where it is installed")
    add("--json", type=Path, metavar="FILE", help="also write the results, with the peer's replies")
    options = parser.parse_args()
    if not options.max_seconds > 0:
        parser.error("--max-seconds must be above 0.")
    return options


def _find_peer(options: argparse.Namespace) -> Peer:
    agent = agents.described(options.agent)
    cache = options.cache.resolve()
    if agent.install and not agent.install.stamp_in(cache).exists():
        raise RaceError(
            f"{agent.name} is not installed in {cache}. "
            f"Run: python3 dev.py bench race install --only {agent.name} --cache {cache}"
        )
    if not shutil.which("bwrap"):
        raise RaceError(
            "The peer runs a model's commands unasked, so it needs a sandbox. Install bubblewrap."
        )
    return Peer(agent, cache, options.model, options.suite.resolve(), options.max_seconds)


async def _attempt(
    peer: Peer, examiner: AttemptRunner, task: EvalTask, project: Path, server_url: str
) -> tuple[Attempt, dict[str, object]]:
    """The result as `talaria eval` would give it, and what only a peer's attempt has."""
    started = time.monotonic()
    await examiner.set_up(task, project)
    async with open_relay(server_url) as relay:
        turn = await peer.run_turn(task.prompt, project, relay.url)

    if relay.failure:
        attempt = Attempt(task.name, "error", relay.failure)
    elif turn.error:
        attempt = Attempt(task.name, "error", f"The peer failed: {turn.error}")
    else:
        attempt = await examiner.check(task, project)
    if turn.ran_out_of_time:
        detail = f"{describe_ending('max_time')}. {attempt.detail}".strip()
        attempt = replace(attempt, stop_reason="max_time", detail=detail)

    seconds = time.monotonic() - started - turn.launch_seconds
    extras = {
        "launch_seconds": round(turn.launch_seconds, 2),
        "requests": relay.completions,
        "requests_without_usage": relay.completions - len(relay.usages),
        "said": turn.said,
    }
    return replace(attempt, usage=total_usage(relay.usages), seconds=round(seconds, 2)), extras


async def _run(peer: Peer, tasks: list[EvalTask], options: argparse.Namespace, scratch: Path) -> EvalReport:
    progress = EvalProgress(len(tasks))
    extras_by_task = {}
    async with Host({**os.environ, "TALARIA_HOME": str(scratch / "talaria")}) as host:
        examiner = AttemptRunner(host, (await host.settings()).settings, {}, progress.show_notice)
        for task in tasks:
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                project = Path(folder, "project")
                attempt, extras_by_task[task.name] = await _attempt(
                    peer, examiner, task, project, options.url
                )
            progress.add(attempt)

    seconds = round(sum(attempt.seconds for attempt in progress.finished), 2)
    label = f"{peer.model} through {peer.agent.name}"
    report = EvalReport(label, None, "bubblewrap", progress.finished, len(tasks), seconds)
    if options.json:
        options.json.write_text(json.dumps(report.as_json() | {"peer": extras_by_task}, indent=2) + "\n")
    return report


def main() -> int:
    options = _parse_options()
    peer = _find_peer(options)
    tasks = load_suite(peer.suite, options.task)
    if options.json:
        options.json.touch()  # a bad path is better found before the run than after it

    with tempfile.TemporaryDirectory(prefix="peer-eval-") as scratch:
        report = asyncio.run(_run(peer, tasks, options, Path(scratch).resolve()))
    report.show(Printer(sys.stdout))
    return 0 if report.passed == report.planned else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except NotDoneError as error:
        sys.exit(f"The peer did not start: {error}")
    except (RaceError, OSError, *EXPECTED_ERRORS) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(1)
