"""`/mode`, `/model` and `/thinking`, and slash commands that are typed a little wrong."""

import json

import pytest

from tests.rig.editor import PATIENCE_S
from tests.rig.editor_v2 import EditorV2, held_back
from tests.rig.machine import eventually
from tests.rig.model_server import call, say

ATTACHED = {"type": "resource", "resource": {"uri": "file:///notes.txt", "text": "the notes"}}


def pickers(editor):
    options = editor.updates("config_option_update")[-1]["configOptions"]
    return [option["currentValue"] for option in options]


def test_the_commands_are_advertised_and_move_the_pickers(editor, model, project):
    editor.open(project, mode="full")

    for command in ("/mode plan", "/model openai/Other", "/thinking LOW"):
        assert editor.prompt(command) == "end_turn"

    assert pickers(editor) == ["plan", "openai/Other", "low"]
    assert editor.updates("current_mode_update")[-1]["currentModeId"] == "plan"
    advertised = editor.updates("available_commands_update")[-1]["availableCommands"]
    assert {"mode", "model", "thinking"} <= {command["name"] for command in advertised}
    assert model.requests == []


@pytest.mark.parametrize(
    "blocks",
    [["  /Mode  PLAN\n"], ["\ufeff/mode: plan"], [ATTACHED, " ", "/mode plan"], ["/mode plan", ATTACHED]],
)
def test_no_write_runs_after_mode_plan_however_it_is_typed(editor, model, project, blocks):
    editor.open(project, mode="full")
    model.play(call("write_file", path="a.txt", content="a"), say("Refused."))

    editor.prompt(*blocks)
    editor.prompt("write it")

    assert not (project / "a.txt").exists()
    assert len(model.requests) == 2


@pytest.mark.parametrize(
    ("blocks", "answer"),
    [
        (["/mdoe plan"], "Did you mean `/mode`?"),
        (["/plan the new parser"], "Did you mean `/mode plan`?"),
        (["/mode plna"], "is not one of plan, ask"),
        (["/mode plan and fix the bug"], "Nothing was changed or sent."),
        (["/nonsense", ATTACHED], "There is no command"),
        (["/thinking"], "Thinking: `default`"),
    ],
)
def test_a_slip_is_answered_and_not_sent_to_the_model(editor, model, project, blocks, answer):
    editor.open(project)

    editor.prompt(*blocks)

    assert answer in editor.text()
    assert model.requests == []


def test_a_command_after_an_attachment_is_expanded_and_keeps_it(editor, model, project):
    editor.open(project)
    model.play(say("Done."))

    editor.prompt(ATTACHED, "/init")

    sent = json.dumps(model.requests[0]["messages"][1:])
    assert ("AGENTS.md" in sent, "the notes" in sent, "/init" in sent) == (True, True, False)


def stop_a_write_in_mid_turn(editor, model, project):
    editor.open(project, mode="full")
    go, write = held_back(call("write_file", path="a.txt", content="a"))
    model.play(write, say("Refused."))
    turn = editor.start_prompt("write it")
    eventually(lambda: model.bodies)

    try:
        editor.start_prompt("/mode plan").result(10)
    finally:
        go.set()
    turn.result(PATIENCE_S)
    eventually(lambda: len(model.bodies) == 2)

    assert pickers(editor)[0] == "plan"
    assert "Mode: plan" in [card.get("title") for card in editor.cards()]
    assert not (project / "a.txt").exists()


def test_a_mode_typed_during_a_turn_holds_for_that_turn(editor, model, project):
    stop_a_write_in_mid_turn(editor, model, project)


@pytest.mark.thorough
def test_a_mode_typed_during_a_turn_holds_in_version_2(env, model, project):
    editor = EditorV2(env, project)
    try:
        stop_a_write_in_mid_turn(editor, model, project)
    finally:
        editor.stop()
    assert editor.violations == []


def test_commands_sent_together_take_effect_in_order(editor, project):
    editor.open(project)

    sent = [editor.start_prompt(f"/mode {mode}") for mode in ("full", "auto", "plan")]
    for each in sent:
        each.result(PATIENCE_S)

    assert pickers(editor)[0] == "plan"


@pytest.mark.thorough
def test_run_continues_in_the_mode_that_a_command_chose(cli, model):
    model.play(say("Read."))

    assert cli("run", "/mode plan").stdout == "Mode: `plan`\n"

    assert json.loads(cli("run", "--continue", "--json", "look").stdout)["mode"] == "plan"
