import subprocess
import sys


def output(*arguments):
    return subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, check=True
    ).stdout


assert output("main.py").splitlines() == ["Rex is 3 years old", "Tom is 11 years old"]
print("all checks passed")
