"""How the processes of a command are told from all others.

Each inherits a mark in its environment. Daemons often overwrite theirs, so on Linux it also inherits a
brand: a number kept as its limit on file locks, which the kernel has ignored since 2.4.25.
"""

import sys
import zlib
from functools import cache

from tools.process.environment import find_program

COMMAND_MARK_VARIABLE = "TALARIA_COMMAND"
# bash calls that limit -x, and dash -w.
APPLY_NUMERIC_MARK = f'{{ ulimit -Sx "${{{COMMAND_MARK_VARIABLE}##*/}}" || ulimit -Sw "${{{COMMAND_MARK_VARIABLE}##*/}}"; }} 2>/dev/null'

_DIGITS = (7, 7, 4)
_RLIMIT_LOCKS = 10


def numeric_mark(mark: str) -> str:
    """`mark` is HOST/OWNER/NUMBER/. Where it leaves parts out, this is a pattern for all that fit."""
    host, owner, number = (*mark.split("/"), "", "")[:3]
    values = (zlib.crc32(host.encode()), zlib.crc32(owner.encode()), int(number or 0))
    return "1" + "".join(
        str(value % 10**digits).zfill(digits) if part else "." * digits
        for part, value, digits in zip((host, owner, number), values, _DIGITS, strict=True)
    )


def numeric_mark_prefix(mark: str) -> list[str]:
    """The arguments to put before a program's, to give it the brand of `mark`."""
    if sys.platform != "linux":
        return []
    if prlimit := _prlimit():  # a shell in between would drop or change some variables
        return [prlimit, f"--locks={numeric_mark(mark)}:", "--"]
    return ["/bin/sh", "-c", f'{APPLY_NUMERIC_MARK}; exec "$@"', "talaria"]


@cache
def _prlimit() -> str | None:
    import resource  # which Windows lacks

    is_unbounded = resource.getrlimit(_RLIMIT_LOCKS)[1] == resource.RLIM_INFINITY
    return find_program("prlimit", "/usr/bin:/bin") if is_unbounded else None
