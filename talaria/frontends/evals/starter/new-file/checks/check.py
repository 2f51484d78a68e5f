import subprocess
import sys


def output(*arguments):
    return subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, check=True
    ).stdout


assert output("sort_names.py").strip().splitlines() == [
    "Ahmed",
    "Carlos",
    "Mina",
    "Zoe",
]
with open("names.txt", "w") as file:
    file.write("Pia\nBo\nKai\n")
assert output("sort_names.py").strip().splitlines() == ["Bo", "Kai", "Pia"]
print("all checks passed")
