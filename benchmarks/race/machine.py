"""Where agents run: no network but loopback, a scratch HOME, and no process that outlives its run."""

import ctypes
import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from string import Template

import psutil

from benchmarks.race.agents import Agent, RaceError

FILES = 30
CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
SIOCSIFFLAGS, IFF_UP, PR_SET_CHILD_SUBREAPER = 0x8914, 1, 36


def isolate() -> None:
    """Move this process, which must have one thread, into a network namespace of its own."""
    if sys.platform != "linux":
        raise RaceError("Agents are raced only in a loopback-only network namespace, which needs Linux.")
    libc, user, group = ctypes.CDLL(None, use_errno=True), os.getuid(), os.getgid()
    try:
        if libc.unshare(CLONE_NEWNET):
            if libc.unshare(CLONE_NEWUSER | CLONE_NEWNET):
                raise OSError(os.strerror(ctypes.get_errno()))
            Path("/proc/self/setgroups").write_text("deny")
            Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
            Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
        with socket.socket() as handle:
            fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    except OSError as error:
        raise RaceError(
            f"Agents are raced only in a loopback-only network namespace, and none can be made ({error}). "
            "Allow unprivileged user namespaces, or run as root."
        ) from error
    libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # an agent's daemons stay in the tree


def tree() -> list[psutil.Process]:
    """Every process of the one agent that is running."""
    return psutil.Process().children(recursive=True)


def memory_mib() -> float:
    """PSS, but with no discount for sharing a library with outsiders, as Talaria does with this harness."""
    shares, largest = Counter[str](), Counter[str]()
    for process in tree():
        with suppress(psutil.NoSuchProcess):
            for mapping in process.memory_maps():
                shares[mapping.path] += mapping.pss
                largest[mapping.path] = max(largest[mapping.path], mapping.rss)
    return (shares | largest).total() / 2**20


def cpu_s() -> float:
    total = 0.0
    for process in tree():
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def is_running(*command: str) -> bool:
    for process in tree():
        with suppress(psutil.NoSuchProcess):
            if tuple(process.cmdline()) == command:
                return True
    return False


def kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def prepare_launch(
    agent: Agent, folder: Path, url: str, cache: Path, model: str = "mock"
) -> tuple[list[str], dict[str, str]]:
    """Makes the agent's HOME and TMPDIR in `folder`, and returns its command and its environment."""
    home = folder / "home"
    temporary = folder / "tmp"
    home.mkdir()
    temporary.mkdir()

    def fill(text: str) -> str:
        return Template(text).safe_substitute(URL=url, HOME=home, MODEL=model)

    for name, text in agent.files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(fill(text), "utf-8")

    programs = agent.install.programs_in(cache) if agent.install else []
    env = {
        "PATH": os.pathsep.join([*map(str, programs), os.environ["PATH"]]),
        "HOME": str(home),
        "TMPDIR": str(temporary),
        "LANG": "C.UTF-8",
        "SHELL": "/bin/bash",
        "DO_NOT_TRACK": "1",
    } | {name: fill(value) for name, value in agent.env.items()}
    return [fill(word) for word in agent.command], env


class Place:
    """One agent's HOME and project."""

    def __init__(self, folder: Path, agent: Agent, url: str, cache: Path) -> None:
        self._live, self._kept = folder / "live", folder / "kept"
        self.project, self.log = self._live / "project", folder / "stderr"
        self.project.mkdir(parents=True)
        self.command, self.env = prepare_launch(agent, self._live, url, cache)
        self._write_project()

    def file(self, number: int) -> tuple[Path, str]:
        """A file of the project, and a word that is found only on its last line."""
        return self.project / f"module_{number}.py", f"last_line_of_{number}_"

    def keep(self) -> None:
        shutil.copytree(self._live, self._kept, symlinks=True, copy_function=_copy)

    def restore(self) -> None:
        """Go back to what `keep` saw, so that every run is the second launch in this HOME."""
        shutil.rmtree(self._live)
        shutil.copytree(self._kept, self._live, symlinks=True)
        self._git("update-index", "-q", "--refresh")

    def _write_project(self) -> None:
        for number in range(FILES):
            path, word = self.file(number)
            body = "".join(f"def add_{number}_{n}(value):\n    return value + {n}\n\n\n" for n in range(12))
            path.write_text(f"{body}{word} = True\n")
        self._git("init", "-q", "-b", "main")
        self._git("add", ".")
        self._git("-c", "user.name=Race", "-c", "user.email=race@example.com", "commit", "-qm", "Start")

    def _git(self, *arguments: str) -> None:
        subprocess.run(["git", *arguments], cwd=self.project, env=self.env, check=True)


def _copy(source: str, target: str) -> None:
    if Path(source).is_file():  # not a socket or a pipe that was left behind
        shutil.copy2(source, target)
