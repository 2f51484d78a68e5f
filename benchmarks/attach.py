"""Times an editor's start with `talaria acp --attach`, beside `talaria acp` and Python alone."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.rig.editor import TALARIA, Editor
from tests.rig.machine import environment
from tests.rig.model_server import ModelServer
from tests.rig.resident import Served

ROUNDS = 20


class UncheckedEditor(Editor):
    def _violation(self, message: object, method: object) -> None:
        """The schema's check would be most of what is measured."""


def time_start(env: dict[str, str], folder: Path, *flags: str) -> tuple[float, float, float]:
    began = time.perf_counter()
    editor = UncheckedEditor(env, folder, (*TALARIA, "acp", *flags))
    editor.initialize()
    greeted = time.perf_counter()
    editor.request("session/new", cwd=str(folder), mcpServers=[])
    opened = time.perf_counter()
    memory = psutil.Process(editor.process.pid).memory_info().rss
    editor.stop()
    return (greeted - began) * 1e3, (opened - began) * 1e3, memory / 2**20


def time_python(env: dict[str, str]) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", ""], env=env, check=True)
    return (time.perf_counter() - began) * 1e3


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        env, folder = environment(Path(name), ModelServer().url), Path(name) / "user"
        print(f"python alone: {statistics.median(time_python(env) for _ in range(ROUNDS)):.0f} ms")
        with Served(env, folder):
            for flags in (["--attach"], []):
                runs = [time_start(env, folder, *flags) for _ in range(ROUNDS)]
                greeted, opened, memory = map(statistics.median, zip(*runs, strict=True))
                print(f"acp {flags}: initialize {greeted:.0f} ms, session {opened:.0f} ms, {memory:.0f} MiB")
