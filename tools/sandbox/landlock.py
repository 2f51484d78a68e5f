"""The sandbox on Linux without bubblewrap: `landlock.py BOUNDS PROGRAM...` confines itself and runs PROGRAM.

It imports nothing of Talaria's, so that it starts quickly. The numbers are from the kernel's landlock.h,
seccomp.h and audit.h.
"""

import ctypes
import json
import os
import signal
import struct
import sys

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_ALL = (1 << 15) - 1  # as of version 3, the first that covers truncation
_MAKE_DEVICE = 1 << 6 | 1 << 11
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_SCOPES = 3  # abstract sockets and signals, from version 6
_NO_NEW_PRIVS, _SET_SECCOMP, _DROP_CAPABILITY = 38, 22, 24
_SET_CHILD_SUBREAPER = 36
_MACHINES = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}  # architecture, and socket()
_IO_URING_SETUP = 425
_DEVICES = ("null", "zero", "full", "random", "urandom", "shm")

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: int | bytes | None) -> int:
    values = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    if (result := int(getattr(_libc, function)(*values))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _around(folder: str, hidden: list[str]) -> list[str]:
    """The fewest paths that make up all of `folder` but for `hidden`. Landlock can only allow."""
    if folder in hidden or os.path.islink(folder):
        return []
    if not any(path.startswith(folder.rstrip("/") + "/") for path in hidden):
        return [folder]
    try:
        return [path for name in os.listdir(folder) for path in _around(os.path.join(folder, name), hidden)]
    except OSError:
        return []


def _confine_files(readable: list[str], writable: list[str], hidden: list[str]) -> None:
    if (version := _call("syscall", _CREATE_RULESET, None, 0, 1)) < 3:
        raise OSError("Landlock is older than Linux 6.2's")
    attributes = struct.pack("QQQ", _ALL, 0, _SCOPES) if version >= 6 else struct.pack("Q", _ALL)
    ruleset = _call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    rules = [
        ("/", _READ_DIR),
        *((path, _EXECUTE | _READ_FILE) for path in (*_around("/", [*hidden, "/dev"]), *readable)),
    ]
    rules += [(path, _ALL & ~_MAKE_DEVICE) for path in (*writable, *(f"/dev/{name}" for name in _DEVICES))]
    for path, access in rules:
        try:
            descriptor = os.open(path, os.O_PATH)
        except OSError:
            continue
        rule = struct.pack("=Qi", access if os.path.isdir(path) else access & _FOR_FILES, descriptor)
        _call("syscall", _ADD_RULE, ruleset, 1, rule, 0)
        os.close(descriptor)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)


def _confine_sockets(network: bool) -> None:
    """Landlock knows nothing of UDP or of sockets that are files, so no socket is to be made at all."""
    architecture, socket_call = _MACHINES[os.uname().machine]
    load, equal, at_least, finish = 0x20, 0x15, 0x35, 0x06
    deny, allow = (finish, 0, 0, 0x00050000 | 13), (finish, 0, 0, 0x7FFF0000)
    program = [(load, 0, 0, 4), (equal, 1, 0, architecture), deny, (load, 0, 0, 0)]
    program += [(at_least, 0, 1, 0x40000000), deny, (equal, 0, 1, _IO_URING_SETUP), deny]
    program += [(equal, 1, 0, socket_call), allow, (load, 0, 0, 16)]
    for family in (2, 10, 16) if network else ():  # IPv4, IPv6, and netlink for looking up names
        program += [(equal, 0, 1, family), allow]
    filters = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in (*program, deny)))
    _call("prctl", _SET_SECCOMP, 2, struct.pack("HP", len(program) + 1, ctypes.addressof(filters)), 0, 0)


def main(bounds: str, argv: list[str]) -> None:
    given = json.loads(bounds)
    for capability in range(64) if os.geteuid() == 0 else ():
        _libc.prctl(_DROP_CAPABILITY, capability, 0, 0, 0)
    _call("prctl", _NO_NEW_PRIVS, 1, 0, 0, 0)
    _confine_files(given["readable"], given["writable"], given["hidden"])
    _confine_sockets(given["network"])
    # Most distributions let Talaria's watch inspect only its descendants, which orphans must therefore stay.
    _call("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvp(argv[0], argv)


if __name__ == "__main__":
    try:
        main(sys.argv[1], sys.argv[2:])
    except (OSError, KeyError) as error:
        sys.exit(f"landlock: {error}")
