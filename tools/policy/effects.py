"""What a call would do to the world. Paths are absolute, with links resolved."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Read:
    path: Path


@dataclass(frozen=True)
class Write:
    """Create, change, move or delete."""

    path: Path


@dataclass(frozen=True)
class Execute:
    command: str
    cwd: Path


Effect = Read | Write | Execute
