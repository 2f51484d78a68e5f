"""What else can happen to a job, its session and its folder while it waits."""

import asyncio
import json

import pytest

from agent.base.errors import BadRequestError
from agent.host.host import Host
from agent.services.jobs.follower import follow_job
from agent.session.job_specs import spec_from_session
from sessions.ledger.values import Text
from sessions.stores import job_transitions
from sessions.stores.job_approvals import JobApprovalAnswer
from talaria.cli.jobs.commands import cancel_job, retry_job
from talaria.cli.jobs.display import describe_state
from tests.agent.features.mcp.serving import stub, toml
from tests.rig.host import Driver, User
from tests.rig.jobs import by_task
from tests.rig.machine import eventually, is_running, pids_in, query
from tests.rig.model_server import STALL, Refusal, call, calls, say

MARK = "run_command", {"command": "echo x >> log"}


def write(path):
    return lambda: call("write_file", path=path, content="new")


@pytest.mark.parametrize(("choice", "log"), [("reject", "x\n"), ("once", "x\nx\n")])
async def test_an_answer_stands_when_a_rule_has_come_to_allow_the_call(office, model, project, choice, log):
    model.otherwise = by_task({"do it": [lambda: calls(MARK)]})
    first, second = [await office.work(await office.add(mode="ask")) for _ in range(2)]
    for pending, given in zip(await office.approvals.pending(), ("always", choice), strict=True):
        await office.approvals.answer(pending.id, JobApprovalAnswer(choice=given, by="the test"))
    assert (await office.work(first)).state == "done"
    assert ((await office.jobs.get(second.id)).is_finished, (project / "log").read_text()) == (True, log)


@pytest.mark.parametrize("text", ["one\nthe user's\n", "nothing to edit\n"])
async def test_a_denial_stands_when_the_file_has_changed(office, model, project, text):
    (project / "a.txt").write_text("one\ntwo\n")
    model.play(call("edit_file", path="a.txt", old_text="one", new_text="ONE"), say("Going on."))
    job = await office.work(await office.add(mode="ask"))
    await office.answer("reject")
    (project / "a.txt").write_text(text)
    job = await office.work(job)
    assert (job.state, job.error, len(model.requests)) == ("cancelled", "An approval was denied.", 1)


async def test_denying_one_subagent_cancels_the_whole_job(office, model):
    lead = [lambda: call("delegate", tasks=[{"goal": "alpha"}, {"goal": "beta"}])]
    model.otherwise = by_task({"lead": lead, "alpha": [write("a")], "beta": [write("b")]})
    job = await office.work(await office.add("lead", mode="ask"))
    await office.answer("reject")
    job = await office.work(job)
    assert (job.state, len(model.requests), await office.approvals.pending()) == ("cancelled", 2, [])
    assert (await office.receipts(job))[0].subagents[0].status == "rejected"


@pytest.mark.thorough
async def test_a_subagent_that_was_parked_at_a_cancel_can_be_asked_again(office, model, home):
    lead = [
        lambda: call("delegate", tasks=[{"goal": "alpha"}, {"goal": "beta", "role": "explore"}]),
        lambda: call("delegate", tasks=[{"goal": "go on", "child": query(home, first_name)[0][0]}]),
    ]
    first_name = "SELECT body ->> 'name' FROM entries WHERE kind = 'delegated' ORDER BY seq"
    model.otherwise = by_task({"lead": lead, "alpha": [write("a")], "beta": [lambda: [STALL]]})
    job = await office.add("lead", mode="ask")
    working = asyncio.create_task(office.work(job))
    await asyncio.to_thread(eventually, lambda: query(home, "SELECT 1 FROM entries WHERE kind = 'parked'"))
    await office.jobs.apply_transition(job.id, job_transitions.cancel)
    await working
    await retry_job(office.host, job.id)
    await office.work(job)
    (report,) = (await office.receipts(job))[1].subagents
    assert (report.status, report.result) == ("done", "Done with alpha.")


async def test_an_editor_changes_neither_the_folder_nor_the_mode_of_a_job(
    office, model, env, project, tmp_path
):
    (other := tmp_path / "other").mkdir()
    job = await office.add(mode="ask")
    async with Host(env) as editor:
        await (await editor.open(User().make_frontend, job.session, cwd=str(other))).configure(mode="full")
    model.play(write("a")(), say("Done."))
    assert (await office.work(job)).state == "parked"
    assert (await office.answer()).card.diffs[0].path == str(project / "a")


@pytest.mark.parametrize(("choice", "state"), [("once", "parked"), ("always", "done")])
async def test_a_job_that_was_let_out_of_plan_mode_stays_out(office, model, project, choice, state):
    secret = "read_file", {"path": ".env"}
    (project / ".env").write_text("A=1")
    model.play(calls(("leave_plan_mode", {"plan": "write"}), secret), write("a")(), say("Done."))
    job = await office.work(await office.add(mode="plan"))
    await office.answer(choice)
    await office.work(job)
    await office.answer()
    assert ((await office.work(job)).state, (project / "a").exists()) == (state, state == "done")


async def test_a_prompt_does_not_slip_in_between_the_tries_of_a_job(office, model, env):
    job, user = await office.add("first"), User()
    async with Host(env) as editor:
        session = await editor.open(user.make_frontend, job.session)
        early = await session.journal.queue.admit(job.spec.prompt.model_copy(update={"parts": ()}))
        model.play(Refusal(401), say("One."))
        await office.work(job)
        assert getattr(await session.journal.queue.claim(early), "job", None) == job.id
        await retry_job(office.host, job.id)
        assert (await office.work(job)).result == "One."


@pytest.mark.thorough
async def test_an_editor_follows_a_job_that_is_retried_and_can_undo_it(office, model, env, project):
    job, user = await office.add(mode="ask"), User()
    user.choices = ["unavailable"] * 2
    await cancel_job(office.host, job.id)
    async with Host(env) as editor:
        session = await editor.open(user.make_frontend, job.session)
        follow_job(session)
        await Driver(session, user, model).command("/help")
        await retry_job(office.host, job.id)
        model.play(write("a")(), say("Done."))
        await office.work(job)
        await asyncio.to_thread(eventually, lambda: user.approvals)
        await office.answer()
        assert ((await office.work(job)).state, (project / "a").exists()) == ("done", True)
        await session.submit([Text(text="/undo")]).result()
    assert not (project / "a").exists()


async def test_the_session_that_started_a_job_hears_only_its_latest_news(office, model, start):
    origin = await start("ask")
    job = await office.jobs.add(
        spec_from_session(origin.session.options, "x"), f"session:{origin.session.id}"
    )
    model.play(write("a")(), write("b")(), say("Written."))
    while (await office.work(job)).state == "parked":
        await office.answer()
    await origin.prompt("And?", say("So I hear."))
    told = json.dumps(model.requests[-1])
    assert ("Written." in told, "waits for approval" in told) == (True, False)


async def test_a_job_whose_worker_died_is_said_to_and_can_be_set_going(office, start, home, monkeypatch):
    origin, started = await start(), []
    job = await office.jobs.add(
        spec_from_session(origin.session.options, "x"), f"session:{origin.session.id}"
    )
    query(home, "UPDATE jobs SET state = 'running', owner = 'dead'")
    assert f"talaria jobs retry {job.id}" in await origin.command("/background")
    monkeypatch.setattr(
        "agent.services.review.job_approvals.start_worker", lambda *a: asyncio.to_thread(started.append, a)
    )
    await retry_job(office.host, job.id)
    assert [job_id for job_id, _ in started] == [job.id]


@pytest.mark.parametrize(
    "command",
    ["ln -s ../../private/result out/result", "rmdir out; ln -s ../private out", "ln -s result out"],
)
async def test_a_result_follows_no_link_that_the_job_has_made(office, model, project, tmp_path, command):
    for folder in (tmp_path / "private", project / "out"):
        folder.mkdir()
    (tmp_path / "private/result").write_text("mine")
    job = await office.add(deliver=[str(project / "out/result")])
    model.play(call("run_command", command=command), say("Done."))
    job = await office.work(job)
    assert ((tmp_path / "private/result").read_text(), "link" in job.delivery_error) == ("mine", True)


async def test_a_result_goes_through_a_link_only_outside_the_workspace(office, model, project, tmp_path):
    (tmp_path / "link").symlink_to(project)
    (project / "planted").symlink_to(tmp_path)
    for path in ("planted", "planted/private"):
        with pytest.raises(BadRequestError, match="is a link"):
            await office.add(deliver=[str(project / path)])
    model.play(say("Done."))
    job = await office.work(await office.add(deliver=[str(tmp_path / "link/a"), str(tmp_path / "link")]))
    assert [(project / name).read_text() for name in ("a", f"{job.id}.md")] == ["Done.\n"] * 2


async def test_a_delivery_that_fails_oddly_is_given_up_like_any_other(office, configure, monkeypatch):
    configure("jobs.tries = 1")
    monkeypatch.setenv("ALL_PROXY", "gopher://127.0.0.1:9")
    for name in ("no_proxy", "NO_PROXY", "all_proxy", "http_proxy", "HTTP_PROXY"):
        monkeypatch.delenv(name, raising=False)
    job = await office.add(deliver=["http://hooks.test/"])
    await office.jobs.apply_transition(job.id, job_transitions.cancel)
    job = await office.work(job)
    assert (job.state, job.due, job.owner) == ("cancelled", None, None)
    assert "ALL_PROXY" in job.delivery_error
    assert "retry" not in describe_state(job)  # which would set the cancelled job going again


@pytest.mark.parametrize("task", ["/misspelt", "/memory", "/mcp reconnect"])
async def test_a_job_that_turns_out_to_be_a_command_fails(office, configure, task):
    configure("jobs.tries = 1")
    job = await office.work(await office.add(task))
    assert (job.state, task.split()[0] in job.error) == ("failed", True)


async def test_a_job_is_asked_just_once_to_check_its_change(office, model, configure):
    configure("")
    model.play(write("a.py")(), say("Done."), write("b.py")(), say("Not checked."), say("As I said."))
    job = await office.add(mode="ask")
    while (job := await office.work(job)).state == "parked":
        await office.answer()
    assert job.result == "Not checked."


@pytest.mark.thorough
async def test_a_subagents_subagent_parks_too(office, model, project):
    def delegate(goal):
        return [lambda: call("delegate", tasks=[{"goal": goal}])]

    model.otherwise = by_task({"lead": delegate("alpha"), "alpha": delegate("beta"), "beta": [write("a")]})
    job = await office.work(await office.add("lead", mode="ask"))
    assert "/" in (await office.answer()).subagent
    assert ((await office.work(job)).state, (project / "a").exists(), len(model.requests)) == (
        "done",
        True,
        6,
    )


@pytest.mark.thorough
async def test_a_job_that_is_deleted_stops_and_the_worker_goes_on(office, model, env, project):
    job, other = await office.add(), await office.add()
    model.play(call("run_command", command="echo $$ > pid; exec sleep 600"), say("The other."))
    working = asyncio.create_task(office.work(other))
    (pid,) = await asyncio.to_thread(pids_in, project / "pid", 1)
    async with Host(env) as editor:
        await editor.delete(job.session)
    assert ((await working).result, is_running(pid)) == ("The other.", False)
    assert office.warnings == [f"{job.id}: deleted"]


@pytest.mark.thorough
async def test_a_parked_job_can_be_steered_and_its_fork_is_no_job(office, model, env):
    model.play(write("a")(), say("In the fork."), say("Steered."))
    job, user = await office.work(await office.add(mode="ask")), User()
    async with Host(env) as editor:
        fork = await editor.fork(user.make_frontend, job.session)
        assert (await fork.submit([Text(text="hello")]).result()).answer == "In the fork."
        steering = (await editor.open(user.make_frontend, job.session)).submit([Text(text="/steer be brief")])
        await asyncio.to_thread(eventually, user.notices)
        await office.answer()
        assert (await office.work(job)).result == "Steered."
        assert (await steering.result()).reason == "end_turn"
    assert ("be brief" in json.dumps(model.requests[-1]), len(await office.receipts(job))) == (True, 1)


@pytest.mark.thorough
async def test_a_tool_that_was_loaded_on_demand_outlasts_parking(office, model, project, configure):
    tools = [
        {"name": name, "inputSchema": {"type": "object"}} for name in ("do", *map("t{}".format, range(30)))
    ]
    configure("verify_nudge = false\n" + toml(s=stub(tools=tools)))
    model.play(call("find_tools", query="mcp__s__do"), call("mcp__s__do", write="made"), say("Done."))
    job = await office.work(await office.add(mode="ask"))
    await office.answer()
    assert ((await office.work(job)).state, (project / "made").exists()) == ("done", True)
    assert model.requests[2]["tools"] == model.requests[1]["tools"]
