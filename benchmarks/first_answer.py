"""Times `talaria acp` from its launch to the end of its first answer, on each wire format.

The formats take turns, so that a busy machine slows them alike. CPU time includes child processes.
"""

import argparse
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.attach import UncheckedEditor
from tests.rig.machine import environment
from tests.rig.model_server import ModelServer
from tests.rig.wire_formats import Says

MAX_RATIO = 1.3


@dataclass(frozen=True)
class Route:
    model: str
    wire: str
    address_suffix: str = ""


ROUTES = {
    "Chat Completions": Route("deepseek/deepseek-v4-pro", "chat"),
    "Messages": Route("anthropic/claude-sonnet-5-5", "messages"),
    "Responses": Route("openai/gpt-5.5", "responses"),
    "Gemini": Route("gemini/gemini-pro-latest", "gemini", "beta"),
    "Gemini by LiteLLM": Route("gemini/gemini-pro-latest", "litellm"),
}


@dataclass(frozen=True)
class Timing:
    wall_s: float
    cpu_s: float


def time_first_answer(route: Route, server: ModelServer, folder: Path) -> Timing:
    provider = route.model.partition("/")[0]
    env = environment(folder) | {"TALARIA_MODEL": route.model, f"{provider.upper()}_API_KEY": "key"}
    table = f'[providers.{provider}]\nbase_url = "{server.url}{route.address_suffix}"\nwire = "{route.wire}"'
    (folder / "home" / "config.toml").write_text(table)
    project = folder / "user"
    server.reset()
    server.play(Says("Hello."))

    began = time.perf_counter()
    editor = UncheckedEditor(env, project)
    try:
        editor.initialize()
        session = editor.request("session/new", cwd=str(project), mcpServers=[])["sessionId"]
        prompt = [{"type": "text", "text": "Hi"}]
        ending = editor.request("session/prompt", sessionId=session, prompt=prompt)
        timing = Timing(time.perf_counter() - began, cpu_seconds(psutil.Process(editor.process.pid)))
    finally:
        editor.stop()

    if ending["stopReason"] != "end_turn" or len(server.bodies) != 1 or server.faults:
        sys.exit(f"{route.model} did not answer in one request: {ending} {server.faults}")
    return timing


def cpu_seconds(process: psutil.Process) -> float:
    times = [each.cpu_times() for each in (process, *process.children(recursive=True))]
    return sum(each.user + each.system + each.children_user + each.children_system for each in times)


def measure(rounds: int) -> dict[str, Timing]:
    """Each route's medians. A first round, which fills the caches, is not counted."""
    server = ModelServer()
    timings: dict[str, list[Timing]] = {name: [] for name in ROUTES}
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(1 + rounds):
            for name, route in ROUTES.items():
                timings[name].append(time_first_answer(route, server, Path(folder, route.wire)))
    server.stop()

    return {
        name: Timing(
            statistics.median(timing.wall_s for timing in runs[1:]),
            statistics.median(timing.cpu_s for timing in runs[1:]),
        )
        for name, runs in timings.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    medians = measure(max(parser.parse_args().rounds, 1))

    baseline_s = min(medians["Chat Completions"].wall_s, medians["Messages"].wall_s)
    print(f"{'':20}{'wall':>8}{'CPU':>8}{'ratio':>8}")
    for name, median in medians.items():
        print(f"{name:20}{median.wall_s:6.2f} s{median.cpu_s:6.2f} s{median.wall_s / baseline_s:8.2f}")

    for name in ("Responses", "Gemini"):
        if medians[name].wall_s > MAX_RATIO * baseline_s:
            sys.exit(f"{name} takes over {MAX_RATIO} times as long as Chat Completions or Messages.")


if __name__ == "__main__":
    main()
