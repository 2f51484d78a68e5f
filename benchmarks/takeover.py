"""Times how long a waiting prompt takes to be answered once the process ahead of it is killed."""

import statistics
import tempfile
import time
from pathlib import Path

from tests.rig.editor import Editor
from tests.rig.machine import environment
from tests.rig.model_server import STALL, ModelServer, delta, say

ROUNDS = 10


def time_takeover(folder: Path, model: ModelServer) -> float:
    holder, waiter = (Editor(environment(folder, model.url), folder) for _ in range(2))
    holder.open(folder / "user")
    waiter.initialize()
    waiter.load(holder.session, folder / "user")
    model.play([delta(content="Half"), STALL], say("Whole."))
    holder.start_prompt("one")
    holder.wait_for(holder.text)
    reply = waiter.start_prompt("two")
    waiter.wait_for(waiter.cards)
    killed = time.perf_counter()
    holder.kill()
    reply.result()
    seconds = time.perf_counter() - killed
    waiter.stop()
    return seconds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        server = ModelServer()
        times = [time_takeover(Path(name), server) for _ in range(ROUNDS)]
    print(f"kill to answer: median {statistics.median(times):.2f} s, most {max(times):.2f} s")
