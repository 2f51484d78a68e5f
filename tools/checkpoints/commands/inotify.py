"""Linux's notifications about the files in a folder, one by one and in order. See inotify(7).

watchfiles will not do here: it merges events, and leaves out those for opening and closing.
"""

import errno
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

MODIFY, ATTRIB, CLOSE_WRITE, CLOSE_NOWRITE, OPEN = 0x2, 0x4, 0x8, 0x10, 0x20
MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x40, 0x80, 0x100, 0x200
OVERFLOW, IS_FOLDER = 0x4000, 0x4000_0000

_WANTED = MODIFY | ATTRIB | CLOSE_WRITE | CLOSE_NOWRITE | OPEN | MOVED_FROM | MOVED_TO | CREATE | DELETE
_EXCLUDE_UNLINKED = 0x400_0000
_HEADER = struct.Struct("iIII")  # the watch, the mask, a cookie, and the length of the name that follows
_READ_BYTES = 64 * 1024


class InotifyEvent(NamedTuple):
    path: str
    mask: int
    cookie: int  # the same for both ends of a rename


class Inotify:
    def __init__(self) -> None:
        import ctypes

        self._libc = ctypes.CDLL(None, use_errno=True)
        self.misses_folders = False
        self._folders: dict[int, str] = {}
        self.descriptor: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self.descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def watch(self, folder: str) -> None:
        """A folder that is missing, or past the system's limit, gives no events."""
        import ctypes

        watch = self._libc.inotify_add_watch(
            self.descriptor, os.fsencode(folder), _WANTED | _EXCLUDE_UNLINKED
        )
        if watch >= 0:
            self._folders[watch] = folder
        elif ctypes.get_errno() not in (errno.ENOENT, errno.ENOTDIR):
            self.misses_folders = True

    def read(self) -> Iterator[InotifyEvent]:
        """The events so far. It does not wait for more."""
        while True:
            try:
                data = os.read(self.descriptor, _READ_BYTES)
            except BlockingIOError:
                return
            yield from self._parse(data)
            if len(data) < _READ_BYTES // 2:
                return

    def close(self) -> None:
        os.close(self.descriptor)

    def _parse(self, data: bytes) -> Iterator[InotifyEvent]:
        start = 0
        while start < len(data):
            watch, mask, cookie, length = _HEADER.unpack_from(data, start)
            start += _HEADER.size + length
            name = os.fsdecode(data[start - length : start].rstrip(b"\0"))
            yield InotifyEvent(os.path.join(self._folders.get(watch, ""), name), mask, cookie)
