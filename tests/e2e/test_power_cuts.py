"""What must be on the disk, and when: seen in the system calls, and on a disk that is cut off."""

import re
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from tests.rig.editor import TALARIA, Editor
from tests.rig.machine import environment, eventually, query, require_program
from tests.rig.model_server import STALL, call, delta, say

pytestmark = pytest.mark.thorough

CALLS = "fsync,fdatasync,pwrite64,write,sendto,execve,rename,renameat,renameat2"
TURN_REPORTED = r"write\(.*stopReason"
MODEL_ASKED = r"sendto\(.*POST /"


def synced(name):
    return rf"f(data)?sync\(\d+<[^>]*{name}>"


def stored(words):
    return rf"pwrite64\(\d+<[^>]*ledger\.db-wal>.*{words}"


LEDGER_SYNCED = synced(r"ledger\.db-wal")


def assert_in_order(lines, *patterns):
    """Only what comes before the first match of the last pattern counts."""
    end = next(place for place, line in enumerate(lines) if re.search(patterns[-1], line))
    rest = iter(lines[:end])
    for pattern in patterns[:-1]:
        assert any(re.search(pattern, line) for line in rest), f"{pattern} is missing or out of order"


@pytest.fixture
def traced(launch, project, model, tmp_path):
    """Runs a turn, and returns the system calls that were made for it."""
    log = tmp_path / "trace"
    strace = [require_program("strace"), "-f", "-qq", "-y", "-s", "4096", "-e", f"trace={CALLS}", "-o", log]
    editor = launch(command=[*strace, *TALARIA, "acp"])
    editor.open(project, mode="full")

    def turn(prompt, *steps):
        start = log.stat().st_size
        model.steps.clear()
        model.play(*steps)
        editor.prompt(prompt)

        def lines():
            text = log.read_bytes()[start:].decode()
            return re.search(TURN_REPORTED, text) and text.splitlines()

        return eventually(lines)

    return turn


def test_each_record_is_synced_before_what_rests_on_it_and_reads_do_not_wait(traced, project):
    (project / "notes").write_text("old\n")

    calls = traced("first-prompt", call("read_file", path="notes"), say("Read."))
    assert_in_order(calls, stored("first-prompt"), LEDGER_SYNCED, MODEL_ASKED)
    assert_in_order(calls, stored("turn_ended"), LEDGER_SYNCED, TURN_REPORTED)
    assert sum(bool(re.search(LEDGER_SYNCED, line)) for line in calls) <= 3  # the third is the title's

    calls = traced("edit", call("write_file", path="notes", content="new\n"), say("Done."), say("Unchecked."))
    replaced = r'rename.*/project/notes"'
    checkpoint = (synced(r"/tmp_obj_\w+"), synced("/objects/.."), synced(r"/held/[\w-]+"))
    assert_in_order(calls, *checkpoint, stored("changed"), LEDGER_SYNCED, synced(r"\.tmp"), replaced)
    assert_in_order(calls, replaced, synced("/project"), stored("turn_ended"), LEDGER_SYNCED, TURN_REPORTED)

    (project / "other").write_text("the user's\n")
    calls = traced("run", call("run_command", command="echo made > other"), say("Done."))
    launched = r"execve\(.*echo made > other"
    assert_in_order(calls, synced(r"/tmp_obj_\w+"), synced("/objects/.."), LEDGER_SYNCED, launched)
    assert_in_order(
        calls, launched, synced("/project/other"), stored("changed"), LEDGER_SYNCED, TURN_REPORTED
    )

    assert_in_order(traced("/undo"), stored("undone"), LEDGER_SYNCED, r'rename.*/project/other"')


def test_settings_keys_and_memories_are_synced_before_the_command_ends(env, tmp_path):
    def calls_of(*arguments):
        strace = [require_program("strace"), "-f", "-y", "-e", f"trace={CALLS},exit_group", "-s", "4096"]
        run = subprocess.run([*strace, *arguments], env=env, cwd=tmp_path, capture_output=True, text=True)
        assert run.returncode == 0, run.stderr[-2_000:]
        return run.stderr.splitlines()

    imports = "from pathlib import Path; from agent.config.credentials import write_privately"
    script = f"{imports}; write_privately(Path('{tmp_path}/key'), 'k')"
    calls = calls_of(TALARIA[0], "-c", script)
    assert_in_order(calls, synced(r"/\.\w+"), r'rename.*/key"', synced(tmp_path.name), "exit_group")

    calls = calls_of(*TALARIA, "memory", "add", "Prefers tabs.")
    assert_in_order(calls, stored("Prefers tabs"), LEDGER_SYNCED, r"write\(1<")


@contextmanager
def mounted(image, folder):
    folder.mkdir(exist_ok=True)
    mount = ["mount", "-o", "loop,commit=600,noauto_da_alloc", image, folder]  # nothing is written unasked
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount loop devices")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_after_a_cut_ended_turns_are_whole_and_a_running_commands_intent_is_known(model, tmp_path):
    image, disk, project = tmp_path / "image", tmp_path / "disk", tmp_path / "disk" / "project"
    subprocess.run([require_program("mkfs.ext4"), "-q", image, "32M"], check=True, capture_output=True)

    @contextmanager
    def talaria_on(image):
        with mounted(image, disk), ExitStack() as stack:
            editor = Editor(environment(disk, model.url), tmp_path)
            stack.callback(editor.stop)
            yield editor

    def cut(name):
        """The image holds only what the file system has sent to its device."""
        return shutil.copy(image, tmp_path / name)

    with talaria_on(image) as editor:
        project.mkdir()
        (project / "edited").write_text("old\n")
        (project / "removed").write_text("only copy\n")
        subprocess.run(["sync", "--file-system", disk], check=True)
        session = editor.open(project, mode="full")["sessionId"]
        model.play(
            call("read_file", path="edited"),
            call("write_file", path="edited", content="new\n"),
            call("run_command", command="rm removed; echo made > made"),
            say("Done."),
        )
        editor.prompt("change")
        after_turn = cut("after-turn")

        model.play(call("run_command", command="touch begun; sleep 60"), [delta(content="x"), STALL])
        editor.start_prompt("wait")
        eventually((project / "begun").exists)
        in_command = cut("in-command")
        editor.cancel()

    with talaria_on(after_turn) as editor:
        assert {path.name: path.read_text() for path in project.iterdir()} == {
            "edited": "new\n",
            "made": "made\n",
        }
        editor.initialize()
        editor.load(session, project)
        assert "Done." in editor.text()
        editor.prompt("/undo")
        assert {path.name: path.read_text() for path in project.iterdir()} == {
            "edited": "old\n",
            "removed": "only copy\n",
        }

    with mounted(in_command, disk):
        assert query(disk / "home", "SELECT count(*) FROM entries WHERE kind = 'started'") == [(4,)]
