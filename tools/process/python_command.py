"""Builds the command lines that run Talaria's own Python scripts and modules."""

import sys


def python_command(script: str) -> list[str]:
    """The arguments that run one of our own scripts, out of reach of the user's modules."""
    return [sys.executable, "-E", "-P", script]
