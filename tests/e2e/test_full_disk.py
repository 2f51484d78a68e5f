"""Deleting sessions frees space on a disk that has none."""

import json
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.rig.machine import query, require
from tests.rig.model_server import call, say

pytestmark = pytest.mark.thorough

MIB = 1024 * 1024


@pytest.fixture
def small_home(home):
    settings = (home / "config.toml").read_bytes()
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "none", home], capture_output=True)
    require(mount.returncode == 0, "the right to mount")
    (home / "config.toml").write_bytes(settings)
    yield home
    subprocess.run(["umount", "--lazy", home], check=True)


def fill(folder):
    with suppress(OSError), (folder / "filler").open("ab", buffering=0) as file:
        while file.write(bytes(4_096)):
            pass


def test_pruning_frees_the_ledgers_and_the_checkpoints_space(small_home, launch, cli, model, project):
    editor = launch()
    doomed = editor.open(project, mode="full")["sessionId"]
    model.play(*(say(f"doomedword {os.urandom(40_000).hex(' ', 4)}") for _ in range(10)))
    model.play(call("run_command", command="head -c 3000000 /dev/urandom > big"), say("Made."))
    model.play(call("run_command", command="rm big"), say("Removed."))
    for _ in range(12):
        editor.prompt("go")
    kept = editor.open(project, mode="full")["sessionId"]
    model.play(call("run_command", command="echo kept > made"), say("Made."))
    editor.prompt("keptword")
    editor.stop()
    query(small_home, "UPDATE sessions SET updated = '2001-01-01T00:00:00+00:00' WHERE id = ?", doomed)
    ledger_bytes = (small_home / "ledger.db").stat().st_size

    fill(small_home)
    refused = cli("run", "hello " * 20_000)
    fill(small_home)
    assert len(json.loads(cli("sessions", "list", "--json").stdout)) >= 2
    fill(small_home)
    deleted = cli("sessions", "prune", "--older-than", "30d")

    assert (refused.returncode, "disk is full" in refused.stderr) == (1, True), refused.stderr
    assert "Traceback" not in refused.stderr + deleted.stderr
    assert deleted.returncode == 0, deleted.stderr
    assert (small_home / "ledger.db").stat().st_size < ledger_bytes / 3
    assert shutil.disk_usage(small_home).free > 3 * MIB
    assert b"doomedword" not in (small_home / "ledger.db").read_bytes()
    assert cli("sessions", "search", "keptword").stdout.startswith(kept[:8])
    assert cli("run", "--session", kept, "/undo").returncode == 0
    assert list(project.iterdir()) == []


def test_a_ledger_from_an_earlier_release_opens_and_shrinks_on_a_full_disk(small_home, cli):
    shutil.copy(Path(__file__).parents[1] / "sessions" / "released" / "4" / "ledger.db", small_home)
    query(small_home, "UPDATE entries SET body = body || printf('%.*c', 100000, ' ')")
    (session,) = json.loads(cli("sessions", "list", "--json").stdout)

    fill(small_home)
    deleted = cli("sessions", "delete", session["id"])

    assert deleted.returncode == 0, deleted.stderr
    assert shutil.disk_usage(small_home).free > 3 * MIB


def test_a_flood_of_output_leaves_room_for_the_ledger(small_home, cli, model):
    model.play(call("run_command", command="yes | head -c 26000000"), say("Done."))

    assert cli("run", "--mode", "full", "go").returncode == 0
    assert "the first" in model.results()[0]
