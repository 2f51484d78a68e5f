"""Decides whether a command is watched, and runs it under its watch. The watch itself needs Linux."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tools.base.cancellation import uninterrupted
from tools.sandbox.allowed_paths import AllowedPaths
from tools.workspace.interface import CommandExit
from tools.workspace.write_observers import WriteObserver

# Runs the program after the given arguments, and lets it inherit the given descriptors.
Launch = Callable[[Sequence[str], Sequence[int]], Awaitable[CommandExit]]


def why_no_watch() -> str:
    """Empty where commands can be watched. This blocks."""
    if sys.platform != "linux":
        return "system calls can be watched on Linux only"
    from tools.sandbox.watch.watch import why_watch_fails

    return why_watch_fails()


def can_watch_unconfined(command: str, search_path: str) -> bool:
    """A watch keeps setuid programs such as sudo from gaining rights, unless we are root. This blocks."""
    if why_no_watch():
        return False
    from tools.sandbox.watch.privileges import names_privileged_program

    return os.geteuid() == 0 or not names_privileged_program(command, search_path)


async def run_watched(
    launch: Launch, roots: Sequence[Path], observers: Sequence[WriteObserver], bounds: AllowedPaths | None
) -> CommandExit:
    """`bounds` are those of a confined command."""
    from tools.sandbox.watch.guard import AccessGuard
    from tools.sandbox.watch.watch import SyscallWatch

    guard = None
    if bounds is not None and bounds.needs_guard:
        writable = [*bounds.roots, bounds.tmp, bounds.cache, Path("/dev/shm")]
        guard = AccessGuard(bounds.hidden_in_roots, bounds.frozen, bounds.pinned, writable)

    real_roots = [root.resolve() for root in roots]
    watch = SyscallWatch(real_roots, observers, is_confined=bounds is not None, guard=guard)
    try:
        ending = await launch(watch.prefix, [watch.descriptor])
    finally:
        await uninterrupted(asyncio.to_thread(watch.finish))
    return replace(ending, refusals=tuple(watch.refusals), was_watched=True)
