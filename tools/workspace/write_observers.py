"""How to hear of each change that a command is about to make to the workspace's files."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable


@dataclass(frozen=True)
class WriteAttempt:
    """An attempt to change `path`, which is real, absolute and inside the workspace. It may still fail.

    contents: the file is opened for writing, or truncated. It may not exist yet.
    entry: the name is made, removed, replaced or moved away. A folder moves with all that it holds.
    attributes: its permissions are set.
    """

    path: str
    kind: Literal["contents", "entry", "attributes"]
    moves_to: str | None = None  # Set for the source of a rename whose target is in the workspace too.
    moves_out: bool = False  # Set for the source of a rename whose target is outside.


class RefusedWriteError(Exception):
    """The write must not happen. The message goes to the model."""


class WriteObserver(Protocol):
    """Hears of a command's writes. It is called in a thread of the command's own, while the command waits."""

    def watch_started(self) -> None:
        """Called before the first write, and not at all for a command that cannot be watched."""

    def before_write(self, write: WriteAttempt) -> None:
        """Raise RefusedWriteError to make the write fail."""


@runtime_checkable
class OutsideObserver(WriteObserver, Protocol):
    def before_write_outside(self, write: WriteAttempt) -> None:
        """Like `before_write`, for a path that is not in the workspace."""


_observers: ContextVar[tuple[WriteObserver, ...]] = ContextVar("write_observers", default=())


@contextmanager
def observing_writes(observer: WriteObserver) -> Iterator[None]:
    """Report to `observer` the commands that this task, or a task that it starts, runs in the block."""
    token = _observers.set((*_observers.get(), observer))
    try:
        yield
    finally:
        _observers.reset(token)


def write_observers() -> tuple[WriteObserver, ...]:
    """Return the observers of every enclosing `observing_writes` block."""
    return _observers.get()
