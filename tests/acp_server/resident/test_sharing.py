"""Editors on `talaria acp --attach`, which share sessions in a real `talaria serve`."""

import threading

import pytest

from tests.rig.editor import FILES, PATIENCE_S, SILENCE, ZED, RpcError
from tests.rig.machine import eventually
from tests.rig.model_server import STALL, call, delta, say

TURNS = {"_meta": {"talaria_turns": True}}
WRITE = call("write_file", path="note.txt", content="kept\n")


def states(editor):
    return [(news["state"], news.get("stopReason")) for news in editor.asked("_talaria/turn")]


def join(attach, session, project, *answers, **variables):
    editor = attach(**variables)
    editor.answers = list(answers)
    editor.initialize(TURNS)
    editor.load(session, project)
    return editor


def is_idle(editor):
    return editor.wait_for(lambda: states(editor) and states(editor)[-1][0] == "idle")


def test_a_session_gets_its_editors_folder_environment_and_options(attach, model, project):
    for whose in ("one's", "caf\udce9"):
        editor = attach("--mode=FULL", WHOSE=whose)
        assert editor.open(project)["modes"]["currentModeId"] == "full"
        model.play(call("run_command", command='printf %s "$WHOSE" > whose'), say("Done."))
        assert editor.prompt("Go") == "end_turn"
        assert (project / "whose").read_text(errors="surrogateescape") == whose


def test_any_client_may_answer_and_the_others_are_told(attach, model, project):
    first = attach()
    first.open(project, mode="ask")
    first.answers = [SILENCE]
    second = join(attach, first.session, project)
    model.play(WRITE, say("Written."))
    assert first.prompt("Write it") == "end_turn"
    is_idle(second)
    assert (project / "note.txt").read_text() == "kept\n"
    [asking] = [each for each in first.messages if each.get("method") == "session/request_permission"]
    assert first.asked("$/cancel_request") == [{"requestId": asking["id"]}]
    assert (first.text(), first.text("user_message_chunk")) == ("Written.", "")
    assert (second.text(), second.text("user_message_chunk")) == ("Written.", "Write it")
    assert states(second) == [("running", None), ("idle", "end_turn")]
    second.assert_well_behaved()


@pytest.mark.parametrize("leave", ["stop", "kill"])
def test_an_approval_waits_for_whoever_comes_after_the_editor_has_gone(attach, model, project, leave):
    first = attach(WHOSE="the editor's")
    first.open(project, FILES, mode="ask")
    first.answers = [SILENCE]
    model.play(WRITE, call("run_command", command='printf %s "$WHOSE" > whose'), say("Written."))
    first.start_prompt("Write it")
    first.wait_for(first.asked)
    getattr(first, leave)()
    assert not (project / "note.txt").exists()
    second = join(attach, first.session, project, WHOSE="another's")
    is_idle(second)
    assert [(project / name).read_text() for name in ("note.txt", "whose")] == ["kept\n", "the editor's"]
    assert (second.text("user_message_chunk"), second.text()) == ("Write it", "Written.")
    second.assert_well_behaved()


def test_a_turn_ends_with_nobody_there(attach, model, project):
    editor, has_left = attach("--mode", "full"), threading.Event()
    editor.open(project, ZED)
    model.play(lambda _: has_left.wait(PATIENCE_S) and WRITE, say("Written."))
    editor.start_prompt("Write it")
    eventually(lambda: model.bodies)
    assert editor.stop() == 0
    has_left.set()
    eventually(lambda: len(model.bodies) == 2)
    assert (project / "note.txt").read_text() == "kept\n"


def test_a_latecomer_sees_each_word_once_and_can_stop_the_turn(attach, model, project):
    first = attach()
    first.open(project)
    model.play(say("One."), [delta(content="Two"), delta(content=" and"), STALL])
    first.prompt("a")
    turn = first.start_prompt("b")
    first.wait_for(lambda: first.text() == "One.Two and")
    second = join(attach, first.session, project)
    assert (second.text("user_message_chunk"), second.text()) == ("ab", "One.Two and")
    second.cancel()
    assert turn.result(PATIENCE_S)["stopReason"] == "cancelled"
    is_idle(second)
    assert states(second) == [("running", None), ("idle", "cancelled")]


def test_a_latecomer_sees_a_running_commands_output(attach, model, project):
    first = attach("--mode", "full")
    first.open(project)
    model.play(
        call("run_command", command="echo $((6 * 7)); until [ -e go ]; do sleep 0.05; done"), say("Done.")
    )
    turn = first.start_prompt("Go")
    first.wait_for(lambda: "42" in str([card.get("content") for card in first.cards()]))
    second = join(attach, first.session, project)
    second.wait_for(lambda: "42" in str([card.get("content") for card in second.cards()]))
    (project / "go").touch()
    assert turn.result(PATIENCE_S)["stopReason"] == "end_turn"
    is_idle(second)
    second.assert_well_behaved()


def test_a_watcher_that_dismisses_an_approval_stops_nothing(attach, model, project):
    first = attach()
    first.open(project, mode="ask")
    second = join(attach, first.session, project, {"outcome": {"outcome": "cancelled"}})
    first.answers = [lambda _: second.wait_for(second.asked) and second.request("session/list") and "once"]
    model.play(WRITE, say("Written."))
    assert first.prompt("Write it") == "end_turn"
    assert (project / "note.txt").exists()


def test_a_prompt_with_a_key_runs_once(attach, model, project):
    editor = attach()
    editor.open(project)
    model.play(say("Once."))
    params = {"prompt": [{"type": "text", "text": "Go"}], "_meta": {"talaria": {"key": "k"}}}
    twice = [editor.start("session/prompt", sessionId=editor.session, **params) for _ in "ab"]
    assert [each.result(PATIENCE_S)["stopReason"] for each in twice] == ["end_turn"] * 2
    again = editor.request("session/prompt", sessionId=editor.session, **params)
    assert (again["_meta"]["talaria"]["repeated"], len(model.bodies)) == (True, 1)


def test_a_change_of_mode_and_a_deletion_reach_the_others(attach, project):
    first = attach()
    first.open(project)
    second = join(attach, first.session, project)
    second.request("session/set_mode", sessionId=first.session, modeId="plan")
    assert first.wait_for(lambda: first.updates("current_mode_update"))[0]["currentModeId"] == "plan"
    second.request("session/delete", sessionId=first.session)
    with pytest.raises(RpcError, match="deleted"):
        first.prompt("Hello")


def test_an_editor_that_comes_back_brings_its_new_environment(attach, model, project):
    first = attach("--mode", "full", WHOSE="old")
    first.open(project)
    model.play(say("Hi."), call("run_command", command="printenv WHOSE > whose"), say("Done."))
    first.prompt("Hello")
    first.stop()
    assert join(attach, first.session, project, WHOSE="new").prompt("Go") == "end_turn"
    assert (project / "whose").read_text() == "new\n"
