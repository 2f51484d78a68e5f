"""When a file was made, which tells one that was moved into the workspace from one that is new."""

import os
import struct
import sys
from collections.abc import Callable
from functools import cache

_CLOCK_TICK_NS = 20_000_000  # file times can lag the clock by this much
# From statx(2).
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800
_STATX = struct.Struct("=I76xqI164x")  # the mask, and the birth time's seconds and nanoseconds


def was_created_before(path: str, time_ns: int) -> bool:
    """Whether this is the only name of a file older than `time_ns`. False if the system cannot tell."""
    try:
        status = os.lstat(path)
    except OSError:
        return False
    if sys.platform == "linux":
        born_ns = _linux_birth_ns()(path)
    else:
        born_ns = int(getattr(status, "st_birthtime", status.st_ctime) * 1e9)
    return status.st_nlink == 1 and 0 < born_ns < time_ns - _CLOCK_TICK_NS


@cache
def _linux_birth_ns() -> Callable[[str], int]:
    try:
        import ctypes

        statx = ctypes.CDLL(None).statx  # Python does not offer it
    except (ImportError, OSError, AttributeError):
        return lambda path: 0

    def birth_ns(path: str) -> int:
        result = ctypes.create_string_buffer(_STATX.size)
        failed = statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, result)
        mask, seconds, nanoseconds = _STATX.unpack(result.raw)
        return 0 if failed or not mask & _STATX_BTIME else int(seconds * 10**9 + nanoseconds)

    return birth_ns
