"""Times a command with and without the watch on its writes."""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tools.sandbox.watch.watch import SyscallWatch

FILES = 5_000
RUNS = 7
MAKE_AND_REMOVE = f"seq {FILES} | xargs touch && seq {FILES} | xargs rm"


def seconds_of(command: str, *, is_watched: bool) -> float:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        argv = ["/bin/sh", "-c", command]
        started = time.perf_counter()
        if is_watched:
            watch = SyscallWatch([folder], [], is_confined=False)
            subprocess.run([*watch.prefix, *argv], cwd=folder, pass_fds=[watch.descriptor], check=True)
            watch.finish()
        else:
            subprocess.run(argv, cwd=folder, check=True)
        return time.perf_counter() - started


def added_seconds(command: str) -> float:
    return statistics.median(
        seconds_of(command, is_watched=True) - seconds_of(command, is_watched=False) for _ in range(RUNS)
    )


def main() -> None:
    for_command = added_seconds("true")
    for_write = (added_seconds(MAKE_AND_REMOVE) - for_command) / (2 * FILES)
    print(f"The watch adds {for_command * 1e3:.0f} ms to a command, and {for_write * 1e6:.0f} µs to a write.")


if __name__ == "__main__":
    main()
