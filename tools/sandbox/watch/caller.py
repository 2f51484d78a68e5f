"""Reads the paths in a waiting system call, as the process that made it sees them."""

import ctypes
import errno
import os
import re
import struct
from functools import cache

AT_FDCWD = -100

_MAX_PATH_BYTES = 4096
_MAX_LINKS = 40
_OWN_PROC = re.compile(r"/proc/(?:self|thread-self)(/.*)?", re.DOTALL)


class CallingProcess:
    """Every method raises OSError if the process is gone, or may not be inspected."""

    def __init__(self, thread_id: int) -> None:
        self._thread_id = thread_id
        self._proc = f"/proc/{thread_id}"

    def memory(self, address: int, size: int) -> bytes:
        """Fewer than `size` bytes, if the caller's memory ends before that."""
        buffer = ctypes.create_string_buffer(size)
        ours = struct.pack("PN", ctypes.addressof(buffer), size)
        theirs = struct.pack("PN", address, size)
        one, no_flags = ctypes.c_ulong(1), ctypes.c_ulong(0)
        count = _libc().process_vm_readv(self._thread_id, ours, one, theirs, one, no_flags)
        if count < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return buffer.raw[:count]

    def path_of(self, descriptor: int) -> str:
        """`descriptor` is an argument as the kernel gives it, in which AT_FDCWD is not negative."""
        number = ctypes.c_int(descriptor).value
        name = "cwd" if number == AT_FDCWD else f"fd/{number}"
        return os.readlink(f"{self._proc}/{name}")

    def path(self, folder: int, address: int, *, follow: bool) -> str:
        """The real path of the name at `address`. With `follow` off, a final link stands for itself."""
        name = os.fsdecode(self.memory(address, _MAX_PATH_BYTES).partition(b"\0")[0])
        start = "/" if name.startswith("/") else self.path_of(folder)
        return self._resolve(start, name, follow)

    def _resolve(self, start: str, name: str, follow: bool) -> str:
        """os.path.realpath would not do: a sandbox has its own /tmp, and each process its own /proc/self."""
        resolved = start
        waiting = _parts_reversed(name)
        links_followed = 0
        while waiting:
            part = waiting.pop()
            if part == "..":
                resolved = os.path.dirname(resolved)
                continue

            candidate = os.path.join(resolved, part)
            target = self._link_target(candidate) if waiting or follow else None
            if target is None:
                resolved = candidate
                continue

            links_followed += 1
            if links_followed > _MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            if target.startswith("/"):
                resolved = "/"
            waiting += _parts_reversed(target)
        return resolved

    def _link_target(self, path: str) -> str | None:
        own = _OWN_PROC.fullmatch(path)
        seen_from_here = self._proc + (own[1] or "") if own else f"{self._proc}/root{path}"
        try:
            return os.readlink(seen_from_here)
        except OSError as error:
            if error.errno in (errno.EINVAL, errno.ENOENT, errno.ENOTDIR):
                return None
            raise


def _parts_reversed(name: str) -> list[str]:
    return [part for part in reversed(name.split("/")) if part not in ("", ".")]


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)
