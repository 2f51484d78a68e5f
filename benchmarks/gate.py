"""How many everyday commands run unasked, and how long the gate takes over a verdict."""

import statistics
import tempfile
import time
from pathlib import Path

from tests.tools.policy.conftest import Scene
from tests.tools.policy.test_corpus import CHANGES, READS
from tools.policy.effects import Execute
from tools.policy.verdicts import Allow

HUGE = {
    "1 MB": "echo " + "a" * 1_000_000,
    "4,000 nested substitutions": "echo " + "$(echo " * 4_000 + ")" * 4_000,
    "9,000 commands": "ls; " * 9_000,
}


def milliseconds(scene: Scene, command: str) -> float:
    gate, times = scene.gate(sandbox=True), []
    for _ in range(5):
        start = time.perf_counter()
        gate.judge([Execute(command, scene.project)])
        times.append((time.perf_counter() - start) * 1_000)
    return statistics.median(times)


def main(scene: Scene) -> None:
    for label, commands in {"read": READS, "change something": CHANGES}.items():
        unasked = [
            sum(isinstance(scene.judge(c, sandbox=has), Allow) for c in commands) for has in (True, False)
        ]
        print(f"{len(commands)} that {label}: {unasked[0]} run unasked, or {unasked[1]} with no sandbox")
    times = [milliseconds(scene, command) for command in (*READS, *CHANGES)]
    median, ninth_tenth = statistics.quantiles(times, n=10)[4::4]
    print(f"a verdict: median {median:.2f} ms, 90% under {ninth_tenth:.2f} ms")
    for label, command in HUGE.items():
        print(f"{label}: {milliseconds(scene, command):.1f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Scene(Path(folder)))
