"""The system calls that change files, and the seccomp filter that reports them.

The numbers are from the kernel's unistd.h, audit.h, filter.h and seccomp.h.
"""

import errno
import os
import struct
from dataclasses import dataclass

OPEN_FOR_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_NUMBER_OFFSET, _ARCHITECTURE_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16
_IO_URING_SETUP = 425
_FLAGS_ARGUMENT = {"open": 1, "openat": 2}


@dataclass(frozen=True)
class Machine:
    architecture: int
    seccomp: int  # the number of that call
    calls: dict[int, str]


_EVERYWHERE = {437: "openat2", 452: "fchmodat2"}
MACHINES = {
    "x86_64": Machine(
        architecture=0xC000003E,
        seccomp=317,
        calls={
            2: "open",
            76: "truncate",
            82: "rename",
            83: "mkdir",
            84: "rmdir",
            85: "creat",
            86: "link",
            87: "unlink",
            88: "symlink",
            90: "chmod",
            91: "fchmod",
            133: "mknod",
            257: "openat",
            258: "mkdirat",
            259: "mknodat",
            263: "unlinkat",
            264: "renameat",
            265: "linkat",
            266: "symlinkat",
            268: "fchmodat",
            316: "renameat2",
            **_EVERYWHERE,
        },
    ),
    "aarch64": Machine(
        architecture=0xC00000B7,
        seccomp=277,
        calls={
            33: "mknodat",
            34: "mkdirat",
            35: "unlinkat",
            36: "symlinkat",
            37: "linkat",
            38: "renameat",
            45: "truncate",
            52: "fchmod",
            53: "fchmodat",
            56: "openat",
            276: "renameat2",
            **_EVERYWHERE,
        },
    ),
}


def build_filter(machine: Machine, *, reports_reads: bool, forbids_io_uring: bool) -> bytes:
    """io_uring changes files without system calls, so the filter would not see what it does."""
    program = [
        _instruction(_LOAD, _ARCHITECTURE_OFFSET),
        _instruction(_IF_EQUAL, machine.architecture, skip_if_true=1),
        _instruction(_RETURN, _ALLOW),
        _instruction(_LOAD, _NUMBER_OFFSET),
    ]
    if forbids_io_uring:
        program += _for_call(_IO_URING_SETUP, [_instruction(_RETURN, _FAIL | errno.EPERM)])

    for number, name in machine.calls.items():
        if name in _FLAGS_ARGUMENT and not reports_reads:
            program += _for_call(number, _notify_if_writing(_FLAGS_ARGUMENT[name]))
        else:
            program += _for_call(number, [_instruction(_RETURN, _NOTIFY)])

    return b"".join([*program, _instruction(_RETURN, _ALLOW)])


def _for_call(number: int, body: list[bytes]) -> list[bytes]:
    return [_instruction(_IF_EQUAL, number, skip_if_false=len(body)), *body]


def _notify_if_writing(flags_argument: int) -> list[bytes]:
    return [
        _instruction(_LOAD, _ARGUMENTS_OFFSET + 8 * flags_argument),
        _instruction(_IF_ANY_BIT, OPEN_FOR_WRITING, skip_if_false=1),
        _instruction(_RETURN, _NOTIFY),
        _instruction(_RETURN, _ALLOW),
    ]


def _instruction(code: int, value: int, *, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, value)
