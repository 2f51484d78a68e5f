"""Counts each kind of turn's syncs, and times its wait for the disk of the temporary folder. Needs strace."""

import re
import statistics
import tempfile
from pathlib import Path

from tests.rig.editor import TALARIA, Editor
from tests.rig.machine import environment
from tests.rig.model_server import ModelServer, call, say

MANY_FILES = "mkdir {n}; cd {n}; for i in $(seq 1500); do echo {n} $i > $i; done"
# The prompt, the model's calls in a given round, and the number of rounds.
TURNS = {
    "An answer": ("go", lambda n: [], 15),
    "A read": ("go", lambda n: [call("read_file", path="notes")], 15),
    "An edit": ("go", lambda n: [call("write_file", path="notes", content=f"{n}\n")], 15),
    "A command that writes a file": ("go", lambda n: [call("run_command", command=f"echo x{n} > made")], 15),
    "One that writes 1,500": ("go", lambda n: [call("run_command", command=MANY_FILES.format(n=n))], 1),
    "Undoing that": ("/undo", lambda n: [], 1),
    "Redoing it": ("/redo", lambda n: [], 1),
}
STRACE = ["strace", "-qq", "-ff", "--seccomp-bpf", "-ttt", "-T", "-e", "trace=fsync,fdatasync", "-o"]
SYNC = re.compile(r"(?m)^([\d.]+) f\w*sync.*<([\d.]+)>$")


def syncs_in(folder: Path) -> set[tuple[float, float]]:
    """When each began, and how long it took."""
    found = (match for log in folder.glob("trace.*") for match in SYNC.findall(log.read_text()))
    return {(float(start), float(seconds)) for start, seconds in found}


def milliseconds_in(syncs: set[tuple[float, float]]) -> float:
    """Syncs that overlap count once."""
    total, reached = 0.0, 0.0
    for start, seconds in sorted(syncs):
        total += max(start + seconds - max(start, reached), 0)
        reached = max(reached, start + seconds)
    return total * 1_000


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder, model = Path(name), ModelServer()
        (folder / "project").mkdir()
        (folder / "project" / "notes").touch()
        editor = Editor(environment(folder, model.url), folder, [*STRACE, folder / "trace", *TALARIA, "acp"])
        editor.open(folder / "project", mode="full")

        for title, (prompt, calls_in, rounds) in TURNS.items():
            turns = []
            for number in range(rounds):
                earlier = syncs_in(folder)
                model.steps.clear()
                model.play(*calls_in(number), say("Done."), say("It is not checked."))
                editor.prompt(prompt)
                turns.append(syncs_in(folder) - earlier)
            count, wait = (statistics.median(map(measure, turns)) for measure in (len, milliseconds_in))
            print(f"{title}: {count:.0f} syncs, {wait:.1f} ms", flush=True)
        editor.stop()
