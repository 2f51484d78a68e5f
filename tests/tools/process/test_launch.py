import asyncio
import os
import subprocess
import tempfile
import time

import psutil
import pytest

from tools.process.launch import run_blocking, run_cancellable, run_monitored, start_detached
from tools.process.python_command import bare_python_command


def python(code):
    return bare_python_command("-c", code)


def wait_for_pid(path):
    while not (path.exists() and path.read_text()):
        time.sleep(0.01)
    return int(path.read_text())


def sleeper(pid_file):
    return python(f"import os, time; open({str(pid_file)!r}, 'w').write(str(os.getpid())); time.sleep(60)")


@pytest.mark.parametrize("stdin", [b"given", b"", None])
def test_a_blocking_run_reads_only_the_input_that_it_is_given(stdin):
    result = run_blocking(python("import sys; sys.stdout.write(sys.stdin.read()); sys.exit(3)"), stdin=stdin)
    assert (result.returncode, result.stdout) == (3, stdin or b"")


def test_a_blocking_run_times_out():
    with pytest.raises(subprocess.TimeoutExpired):
        run_blocking(python("import time; time.sleep(60)"), timeout_s=0.1)


def test_a_monitored_program_is_killed_when_its_check_raises(tmp_path):
    pids = []

    def refuse():
        pids.append(wait_for_pid(tmp_path / "pid"))
        raise ValueError("too large")

    with tempfile.TemporaryFile() as file, pytest.raises(ValueError, match="too large"):
        run_monitored(
            sleeper(tmp_path / "pid"),
            refuse,
            stdin=file,
            stdout=file,
            stderr=file,
            cwd=tmp_path,
            env=os.environ,
        )
    assert not psutil.pid_exists(pids[0])


async def test_a_cancel_kills_the_program(tmp_path):
    task = asyncio.create_task(run_cancellable(sleeper(tmp_path / "pid"), stdin=b""))
    pid = await asyncio.to_thread(wait_for_pid, tmp_path / "pid")
    task.cancel()
    await asyncio.wait([task])
    assert not psutil.pid_exists(pid)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no sessions")
def test_a_detached_program_has_a_session_of_its_own(tmp_path):
    start_detached(sleeper(tmp_path / "pid"), os.environ)
    pid = wait_for_pid(tmp_path / "pid")
    session = os.getsid(pid)
    psutil.Process(pid).kill()
    assert session == pid
