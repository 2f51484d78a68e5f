"""The gateway as one more client of `talaria serve`."""

import threading

import pytest

from tests.rig.chat_apps.pigeon import Loft
from tests.rig.editor import PATIENCE_S, TALARIA
from tests.rig.machine import eventually, query
from tests.rig.model_server import STALL, call, delta, say
from tests.rig.resident import Served

pytestmark = pytest.mark.thorough

WRITE = {"path": "notes", "content": "one\n"}


@pytest.fixture
def loft(env, project):
    loft = Loft(env)
    with Served(env, project), loft.gateway:
        loft.gateway.said("Turns run in `talaria serve`")
        yield loft


@pytest.fixture
def editor(loft, launch, project):
    editor = launch(command=(*TALARIA, "acp", "--attach"))
    editor.open(project)
    return editor


def test_a_turn_that_began_in_an_editor_is_approved_and_continued_from_the_chat(loft, editor, model, project):
    chat, is_over = loft.chat(), threading.Event()
    editor.answers = [lambda _: is_over.wait(PATIENCE_S) and "reject"]
    model.play(call("write_file", **WRITE), say("Written"), say("Welcome"))
    turn = editor.start_prompt("write the notes")
    editor.wait_for(editor.asked)

    assert "not running" not in chat.ask(f"!attach {editor.session[:8]}")
    assert chat.hear() == "Asked elsewhere: write the notes"
    chat.ask(f"!approve {chat.approval()}", "Written")
    is_over.set()

    assert turn.result(PATIENCE_S)["stopReason"] == "end_turn"
    assert (project / "notes").exists()
    assert chat.ask("thanks") == "Welcome"
    editor.wait_for(lambda: "Welcome" in editor.text())


def test_the_chat_is_told_when_the_editor_answers_first_and_can_stop_its_turn(loft, editor, model):
    chat, is_shown = loft.chat(), threading.Event()
    chat.ask(f"!attach {editor.session}")
    editor.answers = [lambda _: is_shown.wait(PATIENCE_S) and "once"]
    model.play(call("write_file", **WRITE), [delta(content="Thinking"), STALL])
    turn = editor.start_prompt("write the notes")
    code = chat.approval()

    is_shown.set()

    assert chat.hear() == f"Approval {code} no longer waits for an answer."
    assert chat.ask(f"!approve {code}") == "No approval is waiting here."
    chat.ask("!stop", "ancelled")
    assert turn.result(PATIENCE_S)["stopReason"] == "cancelled"


def test_a_turn_and_its_approval_outlive_a_killed_gateway(loft, model, project):
    chat, may_end = loft.chat(), threading.Event()
    model.play(call("write_file", **WRITE), lambda _: may_end.wait(PATIENCE_S) and say("Written"))
    chat.write("write the notes")
    code = chat.approval()

    loft.gateway.kill()
    chat.post(f"!approve {code}")
    loft.gateway.start()
    chat.hear("Approved")
    eventually(lambda: len(model.bodies) == 2)
    loft.gateway.kill()
    may_end.set()
    eventually(lambda: query(loft.home, "SELECT 1 FROM entries WHERE kind = 'turn_ended'"))
    loft.gateway.start()

    assert chat.settle().count("Written") == 1
    assert (project / "notes").exists()
    assert len(model.bodies) == 2


def test_an_editors_approval_is_shown_again_after_a_restart(loft, editor, model):
    chat, is_over = loft.chat(), threading.Event()
    chat.ask(f"!attach {editor.session}")
    editor.answers = [lambda _: is_over.wait(PATIENCE_S) and "reject"]
    model.play(call("write_file", **WRITE), say("Written"))
    editor.start_prompt("write the notes")
    code = chat.approval()
    chat.settle()

    loft.gateway.stop()
    loft.gateway.start()

    assert chat.approval() == code
    chat.ask(f"!approve {code}", "Written")
    is_over.set()


@pytest.mark.parametrize(("ending", "news"), [("kill", "Here again"), ("terminate", "interrupted")])
def test_the_gateway_moves_to_a_host_that_starts_and_outlives_it(env, project, model, ending, news):
    loft = Loft(env)
    chat = loft.chat()
    model.play(say("Here"), say("There"), [STALL], say("Here again"))
    with loft.gateway:
        chat.ask("one", "Here")
        with Served(env, project) as served:
            loft.gateway.said("Turns run in `talaria serve`")
            chat.ask("two", "There")
            chat.write("three")
            eventually(lambda: len(model.bodies) == 3)
            getattr(served.process, ending)()
            served.process.wait(PATIENCE_S)

        chat.hear(news)
        model.steps = [say("Still here")]
        chat.ask("four", "Still here")

    assert query(loft.home, "SELECT count(*) FROM sessions") == [(1,)]
