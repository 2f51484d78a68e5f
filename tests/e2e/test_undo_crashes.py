"""An undo or a redo whose process is killed, and undo after other kills."""

import os

import pytest

from tests.rig.crashes.undos import FAULTS, UndoCrashes
from tests.rig.machine import eventually
from tests.rig.model_server import STALL, call, say
from tests.rig.repositories import git_view, make_repository

pytestmark = pytest.mark.thorough

TEXT = "{}\nsecond\nthird\n"
TURN_IDS = {"_meta": {"talaria_changed": True}}


def reopen(launch, dead, project, capabilities=None):
    editor = launch()
    editor.initialize(capabilities)
    editor.load(dead.session, project)
    return editor


def run(editor, model, command):
    model.play(call("run_command", command=command), say("Done."))
    editor.prompt(command)


def turn_ids(editor):
    updates = editor.updates("session_info_update")
    return [update["_meta"]["talaria"]["turnId"] for update in updates if "_meta" in update]


@pytest.fixture
def halfway(launch, model, project):
    """An editor whose undo was killed when it had restored the first of 500 files, and those files."""
    files = [project / f"file-{number:03}" for number in range(500)]
    for file in files:
        file.write_text(TEXT.format("old"))
    editor = launch()
    editor.open(project, mode="full")
    run(editor, model, "touch older")
    run(editor, model, "perl -pi -e s/old/new/ file-*")

    editor.start_prompt("/undo")
    while not files[0].read_text().startswith("old"):
        assert editor.process.poll() is None
    editor.kill()
    if files[-2].read_text().startswith("old"):
        pytest.skip("the undo was over before the kill came")
    return editor, files


def test_a_killed_undo_finishes_and_its_repeat_takes_no_older_turn(halfway, launch, project):
    dead, files = halfway
    files[-1].write_text(TEXT.format("new") + "mine\n")
    files[-2].write_text("all mine\n")

    editor = reopen(launch, dead, project)
    assert {file.read_text() for file in files[:-2]} == {TEXT.format("old")}
    assert [file.read_text() for file in files[-2:]] == ["all mine\n", TEXT.format("old") + "mine\n"]
    assert "Left alone:\n\n- `file-498`" in editor.text()

    editor.prompt("/undo")
    assert "has changed nothing" in editor.text()
    assert sorted(os.listdir(project)) == [*(file.name for file in files), "older"]
    editor.prompt("/undo")
    assert not (project / "older").exists()


def test_a_killed_undo_finishes_though_the_next_session_is_a_new_one(halfway, launch, project):
    launch().open(project)

    assert {file.read_text() for file in halfway[1]} == {TEXT.format("old")}


def test_kills_at_random_instants_of_undo_and_redo_lose_nothing(tmp_path, model):
    crashes = UndoCrashes(tmp_path, model, seed=0)
    for _ in range(3):
        crashes.crash()
    crashes.finish()

    assert crashes.faults == dict.fromkeys(FAULTS, 0)


def test_a_queued_prompt_that_never_ran_is_not_what_is_taken_back(launch, model, project):
    first = launch()
    first.open(project, TURN_IDS, mode="full")
    run(first, model, "touch older")
    model.play(call("write_file", path="made", content="x"), [STALL])
    first.start_prompt("work")
    eventually(lambda: len(model.requests) == 4)
    first.start_prompt("queued")
    first.wait_for(lambda: "Queued" in str(first.cards()))
    first.kill()

    second = reopen(launch, first, project, TURN_IDS)
    assert turn_ids(second)[:-1] == turn_ids(first)
    second.prompt("/undo")

    assert "Took back `work`" in second.text()
    assert "never run, so send it again if you want it:\n\n- `queued`" in second.text()
    assert os.listdir(project) == ["older"]


def test_a_branch_switch_by_a_killed_command_is_taken_back_if_the_user_agrees(launch, model, project):
    before = git_view(make_repository(project))
    first = launch()
    first.open(project, mode="full")
    model.play(call("run_command", command="git checkout -q other; touch ../ran; sleep 60"))
    first.start_prompt("go")
    eventually((project / "../ran").exists)
    first.kill()

    second = reopen(launch, first, project)
    second.prompt("/undo")

    assert len(second.asked()) == 1
    assert git_view(project) == before
