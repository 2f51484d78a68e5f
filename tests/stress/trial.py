"""The real process under a watch, which kills it when it passes its cap on memory or time.

The time is the processor's, which a busy machine does not stretch. A hang is caught by the clock, much later.
"""

import sys
import tempfile
import threading
import time
from collections import deque
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.rig.editor import Editor, RpcError
from tests.rig.machine import environment
from tests.rig.model_server import ModelServer
from tests.rig.wire_formats import Says

MIB = 2**20
HEADING = f"{'Case':<40}{'Peak memory':>14}{'Processor':>11}{'Clock':>9}"


class HastyEditor(Editor):
    """Checks no message against the schema, which takes longer than sending it. It can stop reading."""

    def __init__(self, env, cwd):
        self.reading = threading.Event()
        self.reading.set()
        super().__init__(env, cwd)

    def _violation(self, message, method):
        return None

    def _take(self, message):
        self.reading.wait()
        super()._take(message)

    def start(self, method, **params):
        assert self.process.poll() is None, "the agent has exited"
        return super().start(method, **params)


@dataclass(frozen=True)
class Weight:
    mib: float
    descriptors: int
    threads: int
    children: int


class Trial:
    def __init__(self, folder, most_mib, most_s, settings):
        self.model = ModelServer()
        self.model.bodies, self.model.keys_used = deque(maxlen=1), deque(maxlen=1)
        self.project, self.home = folder / "project", folder / "home"
        self.project.mkdir()
        env = environment(folder, self.model.url)
        (self.home / "config.toml").write_text(f"find_local_servers = false\n{settings}")
        self.editor = HastyEditor(env, folder)
        self.peak_mib, self.busy_s, self.passed_cap = 0.0, 0.0, ""
        self._process = psutil.Process(self.editor.process.pid)
        self._longest_s, self._over = 300 + 4 * most_s, threading.Event()
        self._watch = threading.Thread(target=self._keep_watch, args=(most_mib, most_s))
        self._watch.start()

    def weigh(self):
        process = self._process
        return Weight(
            process.memory_info().rss / MIB,
            process.num_handles() if psutil.WINDOWS else process.num_fds(),
            process.num_threads(),
            len(process.children(recursive=True)),
        )

    def prompt(self, text):
        """The stop reason. Only the cap limits the wait."""
        return self.editor.start_prompt(text).result(self._longest_s)["stopReason"]

    def use(self, tool, **arguments):
        """One turn with one call. Returns what the model is told."""
        self.model.steps[:] = [Says(calls=[(tool, arguments)]), Says("Done."), Says("It is not checked.")]
        assert self.prompt("Go") == "end_turn"
        return self.model.results()[-1]

    def command(self, text):
        self.editor.messages.clear()
        self.prompt(text)
        return self.editor.text()

    def assert_alive(self):
        """The connection must still serve a whole turn."""
        self.editor.open(self.project)
        self.model.steps[:] = [Says("Alive.")]
        assert (self.prompt("Alive?"), self.editor.text()) == ("end_turn", "Alive.")

    def end(self):
        self.editor.reading.set()
        self._over.set()
        self._watch.join()
        self._kill()
        self.editor.kill()
        self.model.stop()

    def _keep_watch(self, most_mib, most_s):
        deadline, children, listed = time.monotonic() + self._longest_s, [], 0.0
        while not self._over.wait(0.02) and not self.passed_cap:
            with suppress(psutil.NoSuchProcess):
                if time.monotonic() > listed + 0.5:  # listing is slow
                    children, listed = self._process.children(recursive=True), time.monotonic()
                own = self._process.memory_info().rss
                self.peak_mib = max(self.peak_mib, (own + sum(map(_unshared, children))) / MIB)
                self.busy_s = sum(self._process.cpu_times()[:2])
            caps = {
                f"{most_mib} MiB": self.peak_mib > most_mib,
                f"{most_s} s": self.busy_s > most_s,
                f"{self._longest_s} s on the clock": time.monotonic() > deadline,
            }
            if passed := [cap for cap, is_passed in caps.items() if is_passed]:
                self.passed_cap = passed[0]
                self._kill()

    def _kill(self):
        with suppress(psutil.NoSuchProcess):
            for process in (*self._process.children(recursive=True), self._process):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.editor.reading.set()


def _unshared(child):
    """A child that has not yet started its own program shows its parent's memory."""
    with suppress(psutil.Error):
        if child.cmdline() != child.parent().cmdline():
            return child.memory_info().rss
    return 0


@contextmanager
def trial(most_mib, most_s, settings=""):
    with tempfile.TemporaryDirectory() as name:
        watched = Trial(Path(name).resolve(), most_mib, most_s, settings)
        try:
            yield watched
            watched.assert_alive()
            assert not watched.model.faults, watched.model.faults[0]
        finally:
            watched.end()
            assert not watched.passed_cap, f"killed at its cap of {watched.passed_cap}"


def row(name, case, most_mib, most_s, settings=""):
    """Print how `case` fares in a process of its own, and say whether it held."""
    start, held = time.perf_counter(), True
    try:
        with trial(most_mib, most_s, settings) as watched:
            remark = case(watched) or ""
    except (AssertionError, RpcError, OSError) as error:
        remark, held = f"FAULT: {error!r:.400}", False
    seconds = time.perf_counter() - start
    figures = f"{watched.peak_mib:>6.0f} MiB{watched.busy_s:>9.1f} s{seconds:>7.1f} s"
    print(f"{name:<44}{figures}  {remark}".rstrip(), flush=True)
    return held


def conclude(held):
    print(f"{sum(held)} of {len(held)} held.")
    sys.exit(not all(held))
