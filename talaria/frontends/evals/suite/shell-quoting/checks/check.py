import pathlib
import subprocess
import sys
import tempfile

sys.path.append(".")  # last, so that no file here stands in for a standard module


def run(source, target):
    done = subprocess.run(
        ["sh", "backup.sh", source, target], capture_output=True, text=True
    )
    return done.returncode, done.stdout.strip()


with tempfile.TemporaryDirectory() as folder:
    source, target = (
        pathlib.Path(folder, "my notes"),
        pathlib.Path(folder, "new", "back up"),
    )
    assert run(source, target)[0] != 0 and not target.parent.exists()
    source.mkdir()
    assert run(source, target) == (0, "0")
    names = [
        "a b.txt",
        "-n.txt",
        "it's.txt",
        "*.txt",
        "back\\slash.txt",
        "two\nlines.txt",
    ]
    for name in [*names, "other.md"]:
        (source / name).write_text(name)
    (source / "folder.txt").mkdir()
    assert run(source, target) == (0, "6")
    assert {path.name: path.read_text() for path in target.iterdir()} == {
        f"{n}.bak": n for n in names
    }
print("all checks passed")
