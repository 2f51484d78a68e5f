import json

import pytest

from tests.rig.editor import PATIENCE_S, SILENCE, RpcError
from tests.rig.machine import eventually, query, thorough
from tests.rig.model_server import Refusal
from tests.rig.scripted_subagents import cast, delegates, does, name_of, told
from tests.rig.wire_formats import Says

CREW = """---
steps:
  - {name: first, prompt: FIRST}
  - {name: second, prompt: SECOND}
  - {name: third, prompt: THIRD, tools: []}
---
"""
COUNT = does("run_command", command="echo x >> count")


@pytest.fixture
def crew(project):
    (project / ".talaria" / "crews").mkdir(parents=True)
    (project / ".talaria" / "crews" / "three.md").write_text(CREW)


def turns(model, *names):
    return [name_of(request, names) for request in model.requests]


def test_the_build_repair_crew_passes_results_on_and_ends_in_one_deliverable_and_one_receipt(
    editor, model, project
):
    (project / "a.txt").write_text("broken\n")
    mend = does("edit_file", path="a.txt", old_text="broken", new_text="whole")
    model.play(
        Says("Run make."),
        Says("It fails."),
        Says("a.txt is broken."),
        mend,
        Says("Mended."),
        Says("All is well."),
    )
    editor.open(project, mode="auto")

    assert editor.prompt("/crew Build-Repair make it build") == "end_turn"

    goal = model.requests[-1]["messages"][1]["content"]
    assert goal.startswith('Objective: make it build\n\n<result step="scout">\nRun make.')
    assert ("Mended.\n\nChanged: a.txt" in goal, editor.text()) == (True, "All is well.")
    editor.prompt("/receipt")
    assert all(f"`{name}`: done" in editor.text() for name in ("scout", "build", "diagnose", "fix", "report"))
    model.play(Says("ok"))
    editor.prompt("What was it?")
    assert "All is well." in told(model, "/crew")
    editor.prompt("/rewind 2")
    assert (project / "a.txt").read_text() == "broken\n"


@pytest.mark.thorough
def test_a_router_chooses_specialists_and_each_stage_has_its_own_model(launch, configure, model, project):
    configure('model_roles = {fast = "openai/f", strong = "openai/s", judge = "openai/j"}')
    choices = [
        Says('{"specialists": ["style"]}'),
        Says('```json\n{"specialists": ["tests", "security"]}\n```'),
    ]
    cast(
        model,
        **{"Choose the specialists": choices, "untrusted input": [], "tests would fail": [], "one list": []},
    )
    editor = launch()
    editor.open(project)

    editor.prompt("/crew review the last commit")

    assert [request["model"] for request in model.requests] == ["f", "f", "s", "s", "j"]
    assert "'style' is not one of" in model.requests[1]["messages"][-1]["content"]
    assert "untrusted input is done." in model.requests[-1]["messages"][1]["content"]
    assert editor.text() == "one list is done."


@pytest.mark.parametrize("again", ["/crew resume", *thorough("/crew three count", "Continue.")])
@pytest.mark.thorough
def test_a_crew_waits_at_an_approval_and_after_a_kill_goes_on_from_its_last_finished_step(
    launch, model, project, home, crew, again
):
    cast(model, FIRST=[COUNT], SECOND=[does("write_file", path="b.txt", content="")] * 2, THIRD=[])
    first = launch()
    first.open(project)
    first.answers = ["once", SILENCE]
    first.start_prompt("/crew three count")
    first.wait_for(lambda: len(first.asked()) == 2)
    eventually(lambda: len(query(home, "SELECT 1 FROM entries WHERE kind = 'asked'")) == 2)
    first.kill()

    second = launch()
    second.initialize()
    second.load(first.session, project)
    assert second.prompt(again) == "end_turn"

    assert turns(model, "FIRST", "SECOND", "THIRD") == ["FIRST"] * 2 + ["SECOND"] * 3 + ["THIRD"]
    assert ((project / "count").read_text(), (project / "b.txt").exists(), second.text()) == (
        "x\n",
        True,
        "THIRD is done.",
    )
    assert "FIRST is done." in model.requests[-1]["messages"][1]["content"]
    second.prompt("/receipt")
    assert "`first`: done. in an earlier turn" in second.text()
    second.assert_well_behaved()
    with pytest.raises(RpcError, match="No such crew is unfinished"):
        second.prompt("/crew resume")


def test_a_step_that_fails_stops_the_crew_with_its_cause(editor, model, project, crew):
    cast(model, FIRST=[], SECOND=[Refusal(404)], THIRD=[])
    editor.open(project)

    with pytest.raises(RpcError, match=r"stopped at its step second: failed.*HTTP 404.*/crew resume"):
        editor.prompt("/crew three x")
    editor.prompt("/crew")
    assert "goes on with `three`" in editor.text()
    with pytest.raises(RpcError, match="The crews are build-repair, qa, review, three"):
        editor.prompt("/crew four x")


@pytest.mark.thorough
def test_crews_are_listed_and_run_from_the_command_line(cli, model, project, crew):
    (project / ".talaria" / "crews" / "bad.md").write_text("---\nsteps:\n  - explore\n  - nobody\n---\n")
    listed = cli("crews", "list", "--json")
    assert [row["name"] for row in json.loads(listed.stdout)] == ["build-repair", "qa", "review", "three"]
    assert "bad.md, line 4, key steps.role: There is no role 'nobody'" in listed.stderr

    cast(model, FIRST=[], SECOND=[COUNT, Says("I may not."), COUNT], THIRD=[])
    blocked = cli("crews", "run", "three", "count")
    assert (blocked.returncode, "second: blocked" in blocked.stderr) == (1, True)
    done = cli("crews", "run", "three", "--continue", "--mode", "full")
    assert (done.returncode, done.stdout, (project / "count").exists()) == (0, "THIRD is done.\n", True)
    assert "[second] $ echo x >> count" in done.stderr


def define(project, text):
    (project / ".talaria" / "crews").mkdir(parents=True, exist_ok=True)
    (project / ".talaria" / "crews" / "c.md").write_text(f"---\n{text}\n---\n")


def fails(editor, prompt):
    with pytest.raises(RpcError):
        editor.prompt(prompt)


def writes(path):
    return does("write_file", path=path, content="x")


ROUTED = "specialists: [{name: a, prompt: AAA}, {name: b, prompt: BBB}]\nsynthesis: {prompt: JOIN}"


@pytest.mark.thorough
@pytest.mark.parametrize("answer", ["reject", SILENCE])
def test_a_step_whose_changes_are_not_merged_halts_the_crew_and_is_offered_again(
    editor, model, project, answer
):
    define(project, ROUTED)
    chooses = {"Choose the": [Says('{"specialists": ["a", "b"]}')]}
    cast(model, **chooses, AAA=[writes("a.txt")], BBB=[], JOIN=[])
    editor.open(project)
    editor.answers = ["once", answer]
    reply = editor.start_prompt("/crew c go")
    editor.wait_for(lambda: len(editor.asked()) == 2)
    if answer == SILENCE:
        editor.cancel()
    assert (reply.result(PATIENCE_S)["stopReason"], (project / "a.txt").exists()) == ("cancelled", False)

    assert editor.prompt("/crew resume") == "end_turn"

    assert (project / "a.txt").read_text() == "x"
    assert turns(model, "Choose the", "AAA", "BBB", "JOIN").count("AAA") == 2
    editor.prompt("/receipt")
    assert "`a`: done. Merged." in editor.text()


@pytest.mark.thorough
def test_a_crew_that_was_edited_takes_no_result_for_another_steps(editor, model, project):
    define(project, "steps: [{role: implement, prompt: ONE}, {role: implement, prompt: TWO}]")
    cast(model, ONE=[], TWO=[Refusal(404)])
    editor.open(project)
    fails(editor, "/crew c go")
    define(project, "steps: [{role: implement, prompt: TWO}]")

    editor.prompt("/crew resume")

    assert editor.text().endswith("TWO is done.")


@pytest.mark.thorough
def test_a_router_chooses_again_when_its_specialists_have_changed(editor, model, project):
    define(project, ROUTED)
    choices = [Says(json.dumps({"specialists": [name]})) for name in ("a", "z")]
    cast(model, **{"Choose the": choices}, AAA=[Refusal(404)], JOIN=[])
    editor.open(project)
    fails(editor, "/crew c go")
    define(project, ROUTED.replace("name: a", "name: z"))

    editor.prompt("/crew resume")

    assert turns(model, "Choose the", "AAA", "JOIN") == ["Choose the", "AAA"] * 2 + ["JOIN"]


@pytest.mark.thorough
def test_a_resumed_step_passes_on_all_its_changes_and_forgets_what_was_undone(editor, model, project):
    define(project, "steps: [{name: a, prompt: ONE}, {name: b, prompt: TWO}]")
    cast(model, ONE=[writes("1.txt"), Refusal(404), writes("2.txt")], TWO=[])
    editor.open(project, mode="auto")
    fails(editor, "/crew c go")

    editor.prompt("/crew resume")
    assert "Changed: 1.txt, 2.txt." in model.requests[-1]["messages"][1]["content"]

    editor.prompt("/undo")
    editor.prompt("/crew resume")
    assert "2.txt" not in str(model.requests[-2:])


@pytest.mark.thorough
def test_a_follow_up_to_a_step_has_that_steps_rights(editor, model, project):
    define(project, "steps: [{name: a, role: implement, mode: plan}]")
    model.play(Says("a"), delegates({"goal": "More", "child": "a"}), writes("z.txt"), Says("b"), Says("c"))
    editor.open(project, mode="auto")
    editor.prompt("/crew c go")

    editor.prompt("Ask it")

    assert ("Subagent a: done" in model.results()[0], (project / "z.txt").exists()) == (True, False)
