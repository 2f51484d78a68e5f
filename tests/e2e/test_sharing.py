"""One session, several processes."""

import json
import re
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from tests.rig.editor import PATIENCE_S, SILENCE, RpcError
from tests.rig.machine import eventually, query, thorough
from tests.rig.model_server import STALL, call, delta, finish, say


@pytest.fixture
def pair(launch, project, home):
    (home / "config.toml").write_text("find_local_servers = false\nlimits.lease_s = 2\n")
    first, second = launch(), launch()
    first.open(project)
    second.initialize()
    second.load(first.session, project)
    return first, second


def conversation(model):
    return [message["content"] for message in model.requests[-1]["messages"][1:]]


def test_the_second_editor_waits_with_a_note_and_sees_the_firsts_turn(pair, model):
    (first, second), go_on = pair, threading.Event()
    model.play(
        [delta(content="First "), go_on.wait, delta(content="answer."), *finish("stop")], say("Second.")
    )
    running = first.start_prompt("one")
    first.wait_for(first.text)
    waiting = second.start_prompt("two")
    second.wait_for(second.text)
    assert second.cards()[0]["title"].startswith("Waiting")

    go_on.set()

    assert [reply.result(PATIENCE_S)["stopReason"] for reply in (running, waiting)] == ["end_turn"] * 2
    assert (second.text("user_message_chunk"), second.text()) == ("one", "First answer.Second.")
    assert conversation(model) == ["one", "First answer.", "two"]
    first.prompt("/undo")
    model.play(say("Third."))
    second.prompt("three")
    assert conversation(model) == ["one", "First answer.", "three"]


@pytest.mark.thorough
def test_a_dead_holder_is_replaced_without_waiting_for_its_lease(launch, project, home, model):
    (home / "config.toml").write_text("find_local_servers = false\nlimits.lease_s = 1000\n")
    first, second = launch(), launch()
    first.open(project)
    second.initialize()
    second.load(first.session, project)
    model.play([delta(content="Half"), STALL], say("ok"))
    first.start_prompt("one")
    first.wait_for(first.text)
    waiting = second.start_prompt("two")
    second.wait_for(second.cards)

    first.kill()

    assert waiting.result(PATIENCE_S)["stopReason"] == "end_turn"


@pytest.mark.thorough
def test_a_frozen_holder_that_wakes_can_neither_write_nor_act(pair, model, project, home):
    first, second = pair
    first.answers = [SILENCE]
    model.play(call("run_command", command="touch made"), say("Second."))
    frozen = first.start_prompt("one")
    request = first.wait_for(
        lambda: next((m for m in first.messages if "options" in m.get("params", {})), None)
    )
    with closing(sqlite3.connect(home / "ledger.db", timeout=PATIENCE_S)) as db:
        db.execute("BEGIN IMMEDIATE")  # so that it is not frozen in the middle of a write
        first.process.send_signal(signal.SIGSTOP)
        eventually(lambda: psutil.Process(first.process.pid).status() == psutil.STATUS_STOPPED)
    try:
        assert second.prompt("two") == "end_turn"
        entries = query(home, "SELECT * FROM entries")
        first.send({"id": request["id"], "result": {"outcome": {"outcome": "selected", "optionId": "once"}}})
    finally:
        first.process.send_signal(signal.SIGCONT)

    with pytest.raises(RpcError, match="took over this session"):
        frozen.result(PATIENCE_S)
    assert query(home, "SELECT * FROM entries") == entries
    assert not (project / "made").exists()
    model.play(say("Third."))
    assert first.prompt("three") == "end_turn"
    assert conversation(model)[-2:] == ["Second.", "three"]


@pytest.mark.parametrize("sender", [0, *thorough(1)])
def test_steer_reaches_the_running_turn_ahead_of_what_is_queued(pair, model, sender):
    first, go_on = pair[0], threading.Event()
    model.play(
        [delta(content="Hm."), go_on.wait, *call("read_file", path=".")], say("Steered."), say("Later.")
    )
    replies = [first.start_prompt("one")]
    first.wait_for(first.text)
    replies += [first.start_prompt("later"), pair[sender].start_prompt("/steer use tabs")]
    pair[sender].wait_for(lambda: any(card["title"].startswith("Steering") for card in pair[sender].cards()))

    go_on.set()

    assert {reply.result(PATIENCE_S)["stopReason"] for reply in replies} == {"end_turn"}
    assert conversation(model) == ["one", "Hm.", "[The folder is empty.]", "use tabs", "Steered.", "later"]
    model.play(say("Alone."))
    first.prompt("/steer with no turn running")
    assert conversation(model)[-1] == "with no turn running"


@pytest.mark.thorough
def test_eight_processes_take_turns_in_one_session_and_in_their_own(launch, model, project, home, cli):
    model.otherwise = lambda request: say(f"re {request['messages'][-1]['content']}")
    editors = [launch() for _ in range(8)]
    shared = editors[0].open(project)["sessionId"]

    def send(number, editor):
        own = editor.open(project)["sessionId"]
        editor.load(shared, project, "session/resume")
        for turn in range(25):
            replies = [editor.start_prompt(f"{number}-{turn}", session=session) for session in (shared, own)]
            assert [reply.result(PATIENCE_S)["stopReason"] for reply in replies] == ["end_turn"] * 2
        return own

    def prompts_of(session):
        rows = query(
            home, "SELECT body FROM entries WHERE session = ? AND kind IN ('prompt', 'reply')", session
        )
        texts = [
            entry.get("text") or entry["parts"][0]["text"] for entry in (json.loads(row[0]) for row in rows)
        ]
        assert texts[1::2] == [f"re {text}" for text in texts[::2]]
        return texts[::2]

    with ThreadPoolExecutor(8) as pool:
        sessions = list(pool.map(send, range(8), editors))

    for number, own in enumerate(sessions):
        expected = [f"{number}-{turn}" for turn in range(25)]
        assert prompts_of(own) == expected
        assert [text for text in prompts_of(shared) if text.startswith(f"{number}-")] == expected
    assert query(home, "SELECT * FROM entries WHERE parent != seq - 1") == []
    assert not re.search("WARNING|ERROR", (home / "logs" / "talaria.log").read_text())
    assert cli("receipts", "verify", shared).returncode == 0


def test_a_fork_goes_its_own_way_and_outlives_its_source(editor, model, project, tmp_path):
    source = editor.open(project, mode="full")["sessionId"]
    model.play(call("run_command", command="echo x > made"), say("One."), say("Two."), say("Fork."))
    editor.prompt("one")

    fork = editor.request("session/fork", sessionId=source, cwd=str(project), mcpServers=[])["sessionId"]
    elsewhere = editor.request("session/fork", sessionId=source, cwd=str(tmp_path))["sessionId"]
    editor.prompt("two")
    editor.prompt("fork", session=fork)
    assert conversation(model)[-2:] == ["One.", "fork"]

    editor.prompt("/undo", session=elsewhere)
    assert (project / "made").exists()
    for session in (source, elsewhere):
        editor.request("session/delete", sessionId=session)
    editor.session = fork
    editor.prompt("/rewind 2")
    assert not (project / "made").exists()
    with pytest.raises(RpcError, match="not found"):
        editor.request("session/fork", sessionId=source, cwd=str(project))
