"""Installs this checkout into .venv and runs it. It needs only Python 3.11 or later.

python3 dev.py demo    watch Talaria fix a failing test
python3 dev.py test    run the tests (further arguments go to pytest)
python3 dev.py coverage    report the branch coverage of the tests that ran with TALARIA_TEST_COVERAGE=1
python3 dev.py lint    run ruff, mypy and import-linter
python3 dev.py docs    generate the command and settings references in docs/reference
python3 dev.py bench NAME    run benchmarks/NAME.py
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")

PYTEST = ["pytest", "-q", "-n", "logical", "--dist", "worksteal", "--maxprocesses", "8"]
if os.environ.get("TALARIA_TEST_COVERAGE"):
    PYTEST = ["coverage", "run", "-m", *PYTEST]

# Each task has the extras that it installs, and the commands that it runs.
TASKS = {
    "demo": ("", [["talaria", "demo"]]),
    "test": ("[test]", [PYTEST]),
    "coverage": ("[test]", [["coverage", "combine", "--quiet"], ["python", "scripts/coverage_summary.py"]]),
    "bench": ("[test]", [["python", "-m", "benchmarks"]]),
    "docs": (
        "",
        [["python", "-m", "scripts.command_reference"], ["python", "-m", "scripts.settings_reference"]],
    ),
    "lint": ("[test,lint]", [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]]),
}


def install(extras: str) -> None:
    """Install the pinned dependencies, unless these very ones are there already."""
    wanted = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    stamp = ENVIRONMENT / f"installed-{hashlib.sha256(wanted + f'{ROOT}{extras}'.encode()).hexdigest()[:16]}"
    if stamp.exists():
        return
    print("Installing into .venv ...", file=sys.stderr)
    if not (PROGRAMS / ("pip.exe" if os.name == "nt" else "pip")).exists():
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    run(
        [
            "python",
            "-m",
            "pip",
            "install",
            "--quiet",
            "--constraint",
            "constraints.txt",
            "--editable",
            f".{extras}",
        ]
    )
    stamp.touch()


def run(command: list[str]) -> None:
    if code := subprocess.call([str(PROGRAMS / command[0]), *command[1:]], cwd=ROOT):
        sys.exit(code)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 - this runs before anything is installed
        sys.exit("Talaria needs Python 3.11 or later.")
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    extras, commands = TASKS[sys.argv[1]]
    install(extras)
    for command in commands:
        run(command + sys.argv[2:])


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(1)
