"""Builds the command lines that run Talaria's own Python scripts and modules."""

import sys


def python_command(*arguments: str) -> list[str]:
    """Return the command line for a script, or for `"-m", module`, and its arguments.

    -E and -P keep the user's modules, on PYTHONPATH or in the current folder, from standing in for ours.
    """
    return [sys.executable, "-E", "-P", *arguments]


def bare_python_command(*arguments: str) -> list[str]:
    """Like `python_command`, for a script that needs only the standard library. It starts faster."""
    return [sys.executable, "-I", "-S", *arguments]
