import json
import pathlib
import subprocess
import sys

sys.path.append(".")  # last, so that no file here stands in for a standard module


def run(*options):
    return subprocess.run(
        [sys.executable, "words.py", "in.txt", *options], capture_output=True, text=True
    )


pathlib.Path("in.txt").write_text('pear fig Zoo zoo "a"')
assert run().stdout == '2 zoo\n1 "a"\n1 fig\n1 pear\n'
assert run("--top", "99").stdout == run().stdout
assert run("--top", "2").stdout == '2 zoo\n1 "a"\n'
assert list(json.loads(run("--json", "--top", "3").stdout).items()) == [
    ("zoo", 2),
    ('"a"', 1),
    ("fig", 1),
]
assert [run("--top", bad).returncode for bad in ("0", "-1", "x")] == [2, 2, 2]
print("all checks passed")
