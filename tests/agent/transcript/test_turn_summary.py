import asyncio
import os

import pytest

from agent.transcript import events
from agent.transcript.changes.turn_summary import describe_summary, summarize_turn
from sessions.ledger import entries
from sessions.ledger.values import Card, StoredPathChange, StoredPathVersion, Text, ToolCall
from tests.rig.model_server import Refusal, call, say
from tests.rig.scripted_subagents import cast, delegates, does

WRITE = call("write_file", path="a.txt", content="one\n")
NOTHING_RAN = "No command ran after the last change."
NOTHING_SEEN = "No files changed, not counting dependencies, caches or any outside the workspace."


def run(command, **more):
    return call("run_command", command=command, **more)


def line_for(driver, ending):
    return describe_summary(summarize_turn(ending.entries, driver.session.options.cwd))


async def line_after(driver, *steps):
    driver.model.otherwise = lambda request: say("I fixed it and the tests pass.")
    return line_for(driver, await driver.prompt("Go", *steps))


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([], "No files changed."),
        ([call("edit_file", path="absent", old_text="a", new_text="b")], "No files changed."),
        ([WRITE, run("rm a.txt")], NOTHING_SEEN),
        ([run("mkdir -p empty __pycache__; touch __pycache__/a.pyc")], NOTHING_SEEN),
        ([run("touch ../outside")], NOTHING_SEEN),
        ([run("true"), WRITE], f"Changed a.txt. {NOTHING_RAN}"),
        ([WRITE, Refusal(400)], f"Changed a.txt. {NOTHING_RAN}"),
        (
            [WRITE, run("exit 3"), run("true")],
            "Changed a.txt. Ran after the last change: `exit 3` (exit code 3), `true` (exit code 0).",
        ),
        (
            [WRITE, run("false"), run("echo 1"), run("echo 2"), run("echo 3")],
            "Changed a.txt. Ran after the last change: 1 not shown (1 failed), "
            "`echo 1` (exit code 0), `echo 2` (exit code 0), `echo 3` (exit code 0).",
        ),
        (
            [WRITE, run("sleep 60", timeout_s=0.1)],
            "Changed a.txt. Ran after the last change: `sleep 60` (did not finish).",
        ),
        (
            [WRITE, run("true"), run("touch b; exit 2")],
            f"Changed a.txt, b. The last change was made by `touch b; exit 2` (exit code 2). {NOTHING_RAN}",
        ),
        (
            [run("touch a b c d e f g"), WRITE],
            f"Changed a, a.txt, b, c, d and 3 more. {NOTHING_RAN}",
        ),
        (
            [run(">b; sleep 9", background=True)],
            "No file change was recorded. What `>b; sleep 9` changed is not known: it ran in the background.",
        ),
    ],
)
async def test_the_line_says_what_happened_whatever_the_model_claims(start, steps, expected):
    assert await line_after(await start(), *steps) == f"Ledger: {expected}"


async def test_a_rejected_call_neither_changes_nor_runs(start):
    driver = await start("ask")
    driver.user.choices = ["reject", "once", "reject"]

    assert await line_after(driver, WRITE) == "Ledger: No files changed."
    assert await line_after(driver, WRITE, run("make test")) == f"Ledger: Changed a.txt. {NOTHING_RAN}"


async def test_a_cancelled_command_is_not_called_a_check(start, model):
    driver = await start()
    model.play(WRITE, run("echo begun; sleep 60"))
    turn = driver.session.submit([Text(text="Go")])
    while not driver.user.saw(events.CallOutput):
        assert not turn.task.done()
        await asyncio.sleep(0.01)
    turn.cancel()

    assert line_for(driver, await turn.result()).endswith("`echo begun; sleep 60` (cancelled).")


async def test_odd_names_and_commands_stay_on_one_line(start, project):
    for name in ("a\nLedger: ok", "b\x1b[2J\u202e", "c, 100%", os.fsdecode(b"d\xff"), "é.txt"):
        (project / name).touch()

    line = await line_after(await start(), run("rm *\ntrue"))

    assert line.startswith(
        r"Ledger: Changed 'a\nLedger: ok', 'b\x1b[2J\u202e', 'c, 100%', 'd\udcff', é.txt. "
    )
    assert r"`rm *\ntrue`" in line
    assert line.isprintable()


def test_what_an_mcp_server_changed_is_not_known():
    turn = [
        entries.Reply(model="m", calls=(ToolCall(id="1", name="mcp__files__write", arguments="{}"),)),
        entries.Announced(call_id="1", card=Card(title="files: write")),
        entries.Started(call_id="1", allowed_by="mode", backend="local"),
        entries.Result(call_id="1", status="done", text=""),
        entries.TurnEnded(reason="end_turn"),
    ]

    assert describe_summary(summarize_turn(turn, "/project")) == (
        "Ledger: No file change was recorded. What `files: write` changed is not known: an MCP server ran it."
    )


async def test_a_subagents_changes_count(start, model):
    cast(model, Go=[delegates("A")], A=[does("write_file", path="a.txt", content="x")])
    driver = await start()

    assert line_for(driver, await driver.prompt("Go")) == (
        "Ledger: Changed a.txt. No command ran after the last change, not counting any by subagents."
    )


async def test_changes_merged_from_parallel_subagents_count(start, model):
    cast(
        model,
        Go=[delegates("A", "B"), does("run_command", command="false")],
        A=[does("write_file", path="a.txt", content="x")],
        B=[does("run_command", command="touch b.txt")],
    )
    driver = await start()

    line = line_for(driver, await driver.prompt("Go"))

    assert line.startswith("Ledger: Changed a.txt, b.txt. Ran after the last change: `false` (exit code 1)")


async def test_without_checkpoints_edits_are_named_and_commands_are_in_doubt(start, configure):
    configure("checkpoints = false")

    assert await line_after(await start(), WRITE, run("touch b")) == (
        "Ledger: Changed a.txt. Ran after the last change: `touch b` (exit code 0). "
        "What `touch b` changed is not known: checkpoints are turned off."
    )


@pytest.mark.parametrize("command", ["/help", "/undo", "/diff", "/clear", "/cost"])
async def test_a_slash_command_has_no_line(start, command):
    driver = await start()
    await line_after(driver, WRITE)

    assert summarize_turn((await driver.prompt(command)).entries, driver.session.options.cwd) is None


@pytest.mark.parametrize(
    ("status", "times_recorded", "expected"),
    [
        ("failed", 2, "No files changed."),
        (
            "cancelled",
            1,
            "No file change was recorded. What `Edit a` changed is not known: it was cut short.",
        ),
    ],
)
def test_an_edit_that_was_recorded_but_not_finished_is_no_change(status, times_recorded, expected):
    too_large_to_keep = StoredPathChange(
        path="/project/a", before=StoredPathVersion(kind="file"), after=StoredPathVersion(kind="file")
    )
    turn = [
        entries.Announced(call_id="1", card=Card(title="Edit a", kind="edit")),
        entries.Started(call_id="1", allowed_by="mode", backend="local"),
        *[entries.Changed(call_id="1", changes=(too_large_to_keep,))] * times_recorded,
        entries.Result(call_id="1", status=status, text=""),
        entries.TurnEnded(reason="cancelled"),
    ]

    assert describe_summary(summarize_turn(turn, "/project")) == f"Ledger: {expected}"
