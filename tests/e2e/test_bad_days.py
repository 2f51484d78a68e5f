"""A full disk, a read-only home, a damaged ledger and one from the future."""

import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.rig.editor import TALARIA, RpcError
from tests.rig.machine import query, require
from tests.rig.model_server import call, say

OWN_MOUNTS = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]


@pytest.fixture
def launch_after(launch, project):
    """Starts Talaria where a shell script has changed the mounts, for it alone."""
    works = (
        shutil.which("unshare") and not subprocess.run([*OWN_MOUNTS, "true"], capture_output=True).returncode
    )
    require(works, "mount namespaces")
    return lambda script: launch(command=[*OWN_MOUNTS, f'{script}; exec "$@"', "sh", *TALARIA, "acp"])


def test_on_a_full_disk_nothing_runs_and_the_session_goes_on_once_there_is_room(
    launch_after, model, project, home
):
    editor = launch_after('cd "$TALARIA_HOME"; mount -t tmpfs -o size=2m none "$PWD"; cp config.toml "$PWD"')
    editor.open(project, mode="full")
    filler = Path(f"/proc/{editor.process.pid}/root{home}/filler")

    def fill():
        with suppress(OSError):
            filler.write_bytes(bytes(3_000_000))

    model.play([fill, *call("run_command", command="touch made")])
    with pytest.raises(RpcError, match="disk is full"):
        editor.prompt("one")
    assert filler.stat().st_size > 1_000_000
    with pytest.raises(RpcError, match="disk is full"):
        editor.prompt("two")
    assert (len(model.requests), list(project.iterdir())) == (1, [])

    filler.unlink()
    model.play(say("ok"))
    assert editor.prompt("three") == "end_turn"
    model.assert_only_grew()


@pytest.mark.thorough
def test_a_read_only_home_is_named(launch_after, cli, model, project):
    model.play(say("ok"))
    cli("run", "hello")
    editor = launch_after('mount --bind -o ro "$TALARIA_HOME" "$TALARIA_HOME"')

    with pytest.raises(RpcError, match=r"ledger\.db.*writable"):
        editor.open(project)


@pytest.mark.thorough
@pytest.mark.parametrize("harm", ["newer", "garbage", "torn", "foreign"])
def test_a_ledger_that_cannot_be_used_is_named_and_left_as_it_is(cli, model, home, project, harm):
    model.play(say("ok"), call("run_command", command="touch made"))
    cli("run", "hello")
    ledger = home / "ledger.db"
    if harm in ("newer", "foreign"):
        query(home, "PRAGMA user_version = 999" if harm == "newer" else "PRAGMA application_id = 7")
    else:
        kept = ledger.read_bytes()[: 4096 * (harm == "torn")]
        ledger.write_bytes(kept.ljust(ledger.stat().st_size, b"?"))
    before = ledger.read_bytes()

    result = cli("run", "--mode", "full", "go")

    assert result.returncode == 1
    assert {"newer": "newer Talaria", "foreign": "another program"}.get(harm, "damaged") in result.stderr
    assert (ledger.read_bytes(), list(project.iterdir()), len(model.requests)) == (before, [], 1)
