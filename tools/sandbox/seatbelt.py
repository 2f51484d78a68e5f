"""The sandbox on macOS: a profile for sandbox-exec. In it, the last rule that fits wins."""

from pathlib import Path

from tools.sandbox.allowed_paths import AllowedPaths

_BASE = """(version 1)
(deny default)
(allow process-exec process-fork sysctl-read file-read* ipc-posix-sem ipc-posix-shm pseudo-tty)
(allow signal process-info* (target same-sandbox))
(allow file-write-data file-ioctl (literal "/dev/null") (literal "/dev/zero") (regex #"^/dev/fd/"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
"""
_NETWORK = """(allow network* (local ip) (remote ip))
(allow system-socket)
(allow network-outbound (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name "com.apple.trustd.agent"))
(allow mach-lookup (global-name "com.apple.SystemConfiguration.configd"))
"""


def arguments(program: str, bounds: AllowedPaths) -> list[str]:
    """Paths go in as parameters, so that no name can be read as part of the profile."""
    paths: list[Path] = []

    def rule(action: str, given: list[Path], match: str = "subpath") -> str:
        first = len(paths)
        paths.extend(given)
        filters = " ".join(f'({match} (param "P{number}"))' for number in range(first, len(paths)))
        return f"({action} {filters})\n" if given else ""

    profile = _BASE + _NETWORK * bounds.network
    profile += rule("allow file-write*", bounds.roots if bounds.writes else [])
    profile += rule("deny file-write*", bounds.frozen)
    profile += rule("deny file-write-unlink", bounds.pinned, "literal")
    profile += rule("deny file-read-data file-write*", bounds.hidden)
    profile += rule("allow file-read-data", [*bounds.readable, bounds.cache])
    profile += rule("allow file-write*", [bounds.tmp, bounds.cache])
    return [program, "-p", profile, *(f"-DP{number}={path}" for number, path in enumerate(paths)), "--"]
