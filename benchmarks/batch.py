"""Memory and descriptors over a batch that is killed, interrupted and resumed. Give a count of tasks."""

import sys
import tempfile
import time
from pathlib import Path

from tests.rig.batches import Scribe, heaviest, interrupted_twice
from tests.rig.machine import environment
from tests.rig.model_server import ModelServer

if __name__ == "__main__":
    count, server = int(sys.argv[1]) if sys.argv[1:] else 1_000, ModelServer()
    scribe, start = Scribe(server, forgets=True), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        env = environment(Path(folder), server.url)
        *_, weights = interrupted_twice(env, Path(folder), [f"task {number}" for number in range(count)])
    server.stop()
    print(f"{count:,} tasks of two scripted replies, in three runs and {time.monotonic() - start:.0f} s.")
    print(f"Begun again after a stop: {sum(scribe.begun.values()) - count}. The last run, at its heaviest:")
    for tenth in range(2, 10):
        low, high = count * tenth // 10, count * (tenth + 1) // 10
        mib, descriptors = heaviest(weights, low, high)
        print(f"{low:>7,} to {high:>7,} finished: {mib:6.1f} MiB, {descriptors} descriptors")
