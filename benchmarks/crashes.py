"""Kills Talaria at random instants of turns, undos and redos, and counts what was lost or repeated.

Takes the number of kills.
"""

import os
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.rig.crashes.turns import Crashes
from tests.rig.crashes.undos import UndoCrashes
from tests.rig.model_server import ModelServer

KILLS_PER_SESSION = 20
SESSIONS_PER_UNDO_SESSION = 4


def run_session(seed: int, kills: int) -> Crashes | UndoCrashes:
    model = ModelServer()
    with tempfile.TemporaryDirectory() as folder:
        kind = UndoCrashes if seed % SESSIONS_PER_UNDO_SESSION == 1 else Crashes
        crashes = kind(Path(folder), model, seed)
        for _ in range(kills):
            crashes.crash()
        crashes.finish()
    model.stop()
    return crashes


def main(kills: int) -> int:
    faults, moments, accepted = Counter[str](), Counter[str](), 0
    counts = [min(KILLS_PER_SESSION, kills - done) for done in range(0, kills, KILLS_PER_SESSION)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for seed, crashes in enumerate(pool.map(run_session, range(len(counts)), counts)):
            faults.update(crashes.faults)
            moments.update(crashes.moments)
            accepted += len(crashes.accepted)
            print(f"seed {seed}: {moments.total()} kills, {faults.total()} faults", file=sys.stderr)
    print(f"{moments.total()} kills, {accepted} accepted prompts")
    print("Faults:", ", ".join(f"{count} {name}" for name, count in faults.items()))
    print("Where the kills fell:", ", ".join(f"{count} {kind}" for kind, count in moments.most_common()))
    return int(faults.total() > 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 1_000))
