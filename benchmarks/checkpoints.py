"""Times checkpoints in a repository of 50,000 files, as an editor sees them."""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tests.rig.editor import Editor
from tests.rig.machine import environment
from tests.rig.model_server import ModelServer, call, say

FILES, FOLDERS, ROUNDS = 50_000, 5_000, 20
THINKING_S = 1  # between one command and the next


def make_project(project: Path) -> None:
    for number in range(FILES):
        path = project / f"package{number % 50}" / f"folder{number % FOLDERS}" / f"file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"value = {number}\n" * 150)
    (project / ".gitignore").write_text("".join(f"build{number}/\n*.ext{number}\n" for number in range(50)))
    subprocess.run(["git", "init", "-q", project], check=True)


def time_turn(editor: Editor, model: ModelServer, number: int) -> tuple[float, float, float]:
    """Seconds to the first word, from the call to its start, and from its output to the next request."""

    def when(condition: object) -> float:
        editor.wait_for(condition)
        return time.perf_counter()

    command = f"echo {number} >> package0/folder0/file0.py; touch new{number}"
    model.play([*say("Now.")[:1], *call("run_command", command=command)], say("Done."))
    editor.messages.clear()
    time.sleep(THINKING_S)
    sent, reply = time.perf_counter(), editor.start_prompt("go")
    spoke = when(editor.text)
    started = when(lambda: any(update.get("status") == "in_progress" for update in editor.updates()))
    reply.result()
    return spoke - sent, started - spoke, time.perf_counter() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, model = Path(name), ModelServer()
        make_project(folder / "project")
        for process in ("first process", "next process"):
            editor = Editor(environment(folder, model.url), folder)
            editor.open(folder / "project", mode="full")
            model.play(say("Warm."))
            editor.prompt("warm up")
            first, *later = [time_turn(editor, model, number) for number in range(ROUNDS + 1)]
            editor.stop()
            print(f"{process}: first word {first[0]:.3f} s, first checkpoint {first[1]:.2f} s")
            for label, times in zip(
                ("first word", "before", "command and after"), zip(*later, strict=True), strict=True
            ):
                print(f"  then, {label}: median {statistics.median(times):.3f} s, most {max(times):.3f} s")


if __name__ == "__main__":
    main()
