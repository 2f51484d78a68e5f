"""Kills Talaria at random instants, and counts what was lost or repeated. Takes the number of kills."""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.rig.crashes import Crashes
from tests.rig.model_server import ModelServer

KILLS_PER_SESSION = 20


def main(kills: int) -> int:
    model, faults, moments, accepted = ModelServer(), Counter[str](), Counter[str](), 0
    for seed, done in enumerate(range(0, kills, KILLS_PER_SESSION)):
        with tempfile.TemporaryDirectory() as folder:
            crashes = Crashes(Path(folder), model, seed)
            for _ in range(min(KILLS_PER_SESSION, kills - done)):
                crashes.crash()
            crashes.finish()
        faults.update(crashes.faults)
        moments.update(crashes.moments)
        accepted += len(crashes.accepted)
        print(f"seed {seed}: {moments.total()} kills, {faults.total()} faults", file=sys.stderr)
    print(f"{moments.total()} kills, {accepted} accepted prompts")
    print("Faults:", ", ".join(f"{count} {name}" for name, count in faults.items()))
    print(
        "Last entry before the kill:", ", ".join(f"{count} {kind}" for kind, count in moments.most_common())
    )
    return int(faults.total() > 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 1_000))
