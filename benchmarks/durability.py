"""Times turns that wait for the disk, on the disk that holds the temporary folder."""

import statistics
import tempfile
import time
from pathlib import Path

from tests.rig.editor import Editor
from tests.rig.machine import environment
from tests.rig.model_server import ModelServer, call, say

ROUNDS = 30
MANY_FILES = "mkdir {n}; cd {n}; for i in $(seq 1500); do echo {n} $i > $i; done"
TURNS = {
    "An answer": lambda n: [],
    "A read": lambda n: [call("read_file", path="notes")],
    "An edit": lambda n: [call("write_file", path="notes", content=f"{n}\n")],
    "A command that writes a file": lambda n: [call("run_command", command=f"echo {n} > made")],
    "A command that writes 1,500": lambda n: [call("run_command", command=MANY_FILES.format(n=n))],
}


def time_prompt(editor: Editor, prompt: str) -> float:
    started = time.perf_counter()
    editor.prompt(prompt)
    return (time.perf_counter() - started) * 1_000


def report(name: str, times: list[float]) -> None:
    print(f"{name}: median {statistics.median(times):.1f} ms", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder, model = Path(name), ModelServer()
        (folder / "project").mkdir()
        (folder / "project" / "notes").touch()
        editor = Editor(environment(folder, model.url), folder)
        editor.open(folder / "project", mode="full")
        for title, steps in TURNS.items():
            times = []
            for number in range(3 if "1,500" in title else ROUNDS):
                model.steps.clear()
                model.play(*steps(number), say("Done."), say("It is not checked."))
                times.append(time_prompt(editor, "go"))
            report(title, times)
        report("Undoing those 1,500", [time_prompt(editor, "/undo") for _ in range(3)])
        report("Redoing them", [time_prompt(editor, "/redo") for _ in range(3)])
        editor.stop()
