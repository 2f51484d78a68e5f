"""Times commands that change ignored files, and their undo, as an editor sees them."""

import os
import tempfile
import time
from pathlib import Path

from tests.rig.editor import Editor
from tests.rig.machine import environment
from tests.rig.model_server import ModelServer, call, say

FILES = 5_000
LARGE_MIB = 512
LAST_WEEK = time.time() - 7 * 24 * 3600
COMMANDS = {
    f"Delete a file of {LARGE_MIB} MiB": "rm data/large",
    f"Delete {FILES:,} ignored files": "rm -r data/small",
    f"Install {FILES:,} files in node_modules": "cp -r data/small node_modules",
}


def make_project(project: Path) -> None:
    for number in range(FILES):
        path = project / "data" / "small" / f"folder{number % 50}" / f"{number}.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{number}\n" * 500)
    (project / "data" / "large").write_bytes(os.urandom(1024 * 1024) * LARGE_MIB)
    (project / ".gitignore").write_text("data/\nnode_modules/\n")
    for path in project.rglob("*"):
        os.utime(path, (LAST_WEEK, LAST_WEEK))
    os.sync()


def seconds_for(editor: Editor, prompt: str) -> float:
    started = time.perf_counter()
    editor.prompt(prompt)
    return time.perf_counter() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, model = Path(name), ModelServer()
        make_project(folder / "project")
        editor = Editor(environment(folder, model.url), folder)
        editor.open(folder / "project", mode="auto")
        model.play(call("run_command", command="touch warm"), say("Done."))
        editor.prompt("go")

        for title, command in COMMANDS.items():
            model.play(call("run_command", command=command), say("Done."))
            turn_s = seconds_for(editor, "go")
            print(
                f"{title}: the turn {turn_s:.1f} s, its undo {seconds_for(editor, '/undo'):.1f} s", flush=True
            )
        editor.stop()
        model.stop()


if __name__ == "__main__":
    main()
