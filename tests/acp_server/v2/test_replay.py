import json

import pytest

from tests.rig.editor import PATIENCE_S, SILENCE
from tests.rig.editor_v2 import IDLE, refusal
from tests.rig.model_server import call, say
from tests.rig.scripted_subagents import cast, delegates, does


@pytest.mark.thorough
def test_a_new_process_replays_the_same_messages_under_the_same_ids(launch_v2, model, project):
    model.play(call("run_command", command="echo one"), say("First.", thought="Hm."), say("Second."))
    first, second = launch_v2(), launch_v2()
    first.open(project, mode="full")
    assert [first.prompt(text) for text in ("Again", "Again", "/help")] == ["end_turn"] * 3
    first.request("session/close", sessionId=first.session)
    second.initialize()
    (listed,) = second.request("session/list")["sessions"]

    reply = second.load(listed["sessionId"], project, "session/resume")
    assert (second.updates(), reply["configOptions"][0]["currentValue"]) == ([IDLE], "full")
    for _ in range(2):
        second.replay(first.session, project)
        assert second.updates()[-2:] == [{"sessionUpdate": "replay_complete"}, IDLE]
        assert second.conversation() == first.conversation()
    assert (len(second.conversation()), "one\r\n" in second.output(), second.states()) == (
        7,
        True,
        ["idle"] * 3,
    )


@pytest.mark.thorough
def test_a_replay_in_the_middle_of_a_turn_ends_with_its_state(client, model, project):
    model.play(call("run_command", command="touch a"))
    client.open(project)
    client.answers = [SILENCE]
    client.start_prompt("go")
    client.wait_for(client.asked)

    client.replay(client.session, project)

    assert [u.get("state", u["sessionUpdate"]) for u in client.updates()[-2:]] == [
        "replay_complete",
        "requires_action",
    ]
    client.cancel()
    assert (client.ending()["stopReason"], client.cards()[0]["status"]) == ("cancelled", "cancelled")


@pytest.mark.thorough
def test_a_replay_keeps_the_text_that_is_not_stored_yet(client, project):
    text = " ".join(f"w{number}" for number in range(80))
    (project / "s.json").write_text(json.dumps([{"thought": "Hm.", "text": text, "delay_s": 0.01}]))
    client.open(project)
    client.choose("model", f"script/{project}/s.json")
    client.start_prompt("go")
    client.wait_for(lambda: "w10" in client.text())

    for _ in range(2):
        client.replay(client.session, project)

    client.ending()
    assert [said for _, said in client.conversation().values()] == ["go", "Hm.", text]


@pytest.mark.thorough
def test_a_replay_keeps_the_output_of_a_command_that_runs(client, model, project):
    model.play(call("run_command", command="echo one; sleep 300"))
    client.open(project, mode="full")
    client.start_prompt("go")
    client.wait_for(lambda: client.output() == "one\r\n")

    for _ in range(2):
        client.messages.clear()
        client.replay(client.session, project)
        assert client.output() == "one\r\n"


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["session/close", "session/delete"])
def test_a_close_right_behind_a_resume_comes_after_it(client, model, project, method):
    model.play(say("Hi."))
    client.open(project)
    client.prompt("go")
    params = {"sessionId": client.session, "cwd": str(project), "replayFrom": {"type": "start"}}

    resumed, closed = client.start("session/resume", **params), client.start(method, sessionId=client.session)

    assert ("configOptions" in resumed.result(PATIENCE_S), closed.result(PATIENCE_S)) == (True, {})
    assert [message.get("id") for message in client.messages[-2:]] == [resumed.id, closed.id]
    assert refusal(client.start_prompt("again")).code == -32002


@pytest.mark.thorough
def test_a_close_during_an_approval_goes_idle_and_what_it_refused_is_not_replayed(client, model, project):
    model.play(call("run_command", command="touch a"))
    client.open(project)
    client.answers = [SILENCE]
    client.start_prompt("go")
    client.wait_for(client.asked)
    queued = [client.start_prompt(text) for text in ("later", "/steer left", "/help")]

    client.request("session/close", sessionId=client.session)

    assert [refusal(each).code for each in queued] == [-32800] * 3
    assert client.states() == ["running", "requires_action", "idle"]
    client.messages.clear()
    client.replay(client.session, project)
    assert list(client.conversation().values()) == [("user_message", "go")]
    assert [card["title"] for card in client.cards()[1:]] == ["The turn was cancelled"]


@pytest.mark.thorough
def test_after_a_replay_a_subagent_still_waits_for_its_approval(client, model, project):
    cast(model, Go=[delegates("A")], A=[does("run_command", command="touch a")])
    client.open(project)
    client.answers = [SILENCE]
    client.start_prompt("Go")
    child = client.wait_for(client.asked)[0]["sessionId"]

    client.replay(client.session, project)

    mirrored = client.updates("subagent_update")[-1]["state"]["state"]
    assert client.states(child)[-1] == mirrored == "requires_action"


@pytest.mark.thorough
def test_a_replay_after_undo_keeps_only_the_answer_of_the_command(client, model, project):
    model.play(say("A"), say("B"))
    client.open(project)
    assert [client.prompt(text) for text in ("one", "two", "/undo")] == ["end_turn"] * 3
    *_, (_, answer) = client.conversation().values()
    client.messages.clear()

    client.replay(client.session, project)

    assert [text for _, text in client.conversation().values()] == ["one", "A", answer]
