"""Times eight subagents whose model takes a second each, and weighs what they add to the process."""

import statistics
import tempfile
import time
from pathlib import Path

import psutil

from tests.rig.editor import Editor
from tests.rig.machine import environment
from tests.rig.model_server import ModelServer
from tests.rig.scripted_subagents import delegates
from tests.rig.wire_formats import Says

ROUNDS, CHILDREN, FILES = 5, 8, 200


def slowly(request: object) -> Says:
    time.sleep(1)
    return Says("Done.")


def measure(folder: Path, model: ModelServer, role: str) -> tuple[float, float]:
    """Seconds for the whole turn, and MB added at its height, in a process that has answered one prompt."""
    (project := folder / "project").mkdir(parents=True)
    for number in range(FILES):
        (project / f"{number}.py").write_text("x = 1\n" * 100)
    editor = Editor(environment(folder, model.url), folder)
    editor.open(project)
    model.play(Says("Hello."))
    editor.prompt("Hello")
    process = psutil.Process(editor.process.pid)

    def weigh() -> int:
        return sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))

    before = most = weigh()
    model.play(delegates(*[{"goal": "Work", "role": role}] * CHILDREN), *[slowly] * CHILDREN, Says("Done."))
    start, ended = time.perf_counter(), list[float]()
    editor.start_prompt("Go").add_done_callback(lambda _: ended.append(time.perf_counter()))
    while not ended:
        most = max(most, weigh())
        time.sleep(0.05)
    assert model.results()[0].count(": done.") == CHILDREN
    editor.stop()
    return ended[0] - start, (most - before) / 1e6


if __name__ == "__main__":
    server = ModelServer()
    for label, name in (("readers", "explore"), ("writers, each in a worktree", "")):
        with tempfile.TemporaryDirectory() as top:
            times, sizes = zip(
                *(measure(Path(top, str(n)), server, name) for n in range(ROUNDS)), strict=True
            )
        seconds = f"median {statistics.median(times):.2f} s, most {max(times):.2f} s"
        print(f"{label}: {seconds}; at most {max(sizes):.1f} MB added")
