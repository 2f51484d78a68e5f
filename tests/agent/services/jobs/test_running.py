import asyncio
import hashlib
import hmac
import json
import threading
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from agent.base.errors import BadRequestError
from agent.config.tables.jobs import JobSettings
from agent.host.host import Host
from agent.services.jobs.worker import Worker
from sessions.ledger.errors import LedgerError
from sessions.ledger.values import Text
from sessions.stores import job_transitions
from talaria.cli.jobs.commands import cancel_job, retry_job
from tests.rig.host import User
from tests.rig.machine import eventually, is_running, pids_in, query
from tests.rig.model_server import Refusal, call, say


@pytest.fixture
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append((self.headers, self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(server.statuses.pop(0) if server.statuses else 204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.statuses, server.url = [], [], f"http://127.0.0.1:{server.server_port}/T0KEN"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


async def test_a_job_ends_in_a_receipt_and_its_result_is_delivered(office, model, project, tmp_path):
    job = await office.add("greet", deliver=[str(tmp_path / "out.md"), str(tmp_path / "out.json")])
    model.play(call("write_file", path="a.txt", content="hi"), say("Greeted."))
    job = await office.work(job)
    (receipt,) = await office.receipts(job)
    assert (job.state, job.result, job.receipt, job.due) == ("done", "Greeted.", receipt.hash, None)
    assert (project / "a.txt").read_text() == "hi"
    assert (tmp_path / "out.md").read_text() == "Greeted.\n"
    assert json.loads((tmp_path / "out.json").read_text())["receipt"] == receipt.hash
    assert "nobody is watching" in model.requests[0]["messages"][0]["content"]
    assert "ask_user" not in [tool["function"]["name"] for tool in model.requests[0]["tools"]]


async def test_a_webhook_is_signed_masked_and_tried_again_without_the_job(office, model, env, webhook):
    env |= {"TALARIA_DELIVERY_SECRET": "shared-secret", "MY_API_KEY": "q8Zr2LmX0pWv7Ab1"}
    job = await office.add(deliver=[webhook.url])
    model.play(say("The key is q8Zr2LmX0pWv7Ab1"))
    webhook.statuses = [503]
    job = await office.work(job)
    assert (job.state, job.owed) == ("done", (webhook.url,))
    assert "503" in job.delivery_error
    assert "T0KEN" not in job.delivery_error
    await retry_job(office.host, job.id)
    job = await office.work(job)
    assert (job.owed, job.due, job.delivery_error, len(model.requests)) == ((), None, "", 1)
    (first, _), (headers, body) = webhook.posts
    signed = f"{headers['x-talaria-timestamp']}.".encode() + body
    digest = hmac.new(b"shared-secret", signed, hashlib.sha256).hexdigest()
    assert headers["x-talaria-signature"] == f"sha256={digest}"
    assert headers["idempotency-key"] == first["idempotency-key"]
    assert json.loads(body)["result"] == "The key is [masked]"


async def test_commands_lack_the_secrets_of_webhooks(office, model, env, configure):
    configure('[webhooks.ci]\nkind = "hmac"\nsecret_variable = "CI_HOOK"')
    env |= {"TALARIA_DELIVERY_SECRET": "first", "CI_HOOK": "second", "OTHER": "third"}
    model.play(call("run_command", command="echo $TALARIA_DELIVERY_SECRET $CI_HOOK $OTHER"), say("Done."))
    await office.work(await office.add())
    assert model.results()[0].startswith("third")


async def test_failures_back_off_and_the_next_try_goes_on_from_there(office, model, project, home):
    job = await office.add()
    model.play(call("run_command", command="echo x >> log"), *[Refusal(401)] * 3)
    waits = []
    for _ in range(2):
        job = await office.work(job)
        waits.append((datetime.fromisoformat(job.due) - datetime.fromisoformat(job.updated)).total_seconds())
        assert job.state == "queued"
        query(home, "UPDATE jobs SET due = created")
    job = await office.work(job)
    assert (list(map(round, waits)), job.state, job.failures, job.due) == ([100, 200], "failed", 3, None)
    assert "401" in job.error
    await retry_job(office.host, job.id)
    model.play(say("At last."))
    job = await office.work(job)
    assert (job.state, job.turn, job.error, (project / "log").read_text()) == ("done", 4, "", "x\n")
    assert json.dumps(model.requests[-1]).count("do it") == 1
    with pytest.raises(LedgerError, match="nothing to try again"):
        await retry_job(office.host, job.id)


async def test_a_retry_does_not_run_beside_another_job_of_its_schedule(office):
    spec = (await office.add()).spec
    first, second = [await office.jobs.add(spec, "schedule:s1") for _ in range(2)]
    await cancel_job(office.host, first.id)
    with pytest.raises(LedgerError, match=second.id):
        await retry_job(office.host, first.id)


def test_the_wait_has_a_cap():
    assert [JobSettings().wait_s(count) for count in (1, 2, 7, 8, 5000)] == [30, 60, 1920, 3600, 3600]


async def test_a_job_that_reaches_a_limit_is_not_tried_again(office, model):
    model.play(say("And so on", reason="length"))
    job = await office.work(await office.add())
    assert (job.state, job.due) == ("failed", None)


async def test_a_job_whose_folder_is_gone_fails_with_a_receipt(office, project, configure):
    configure("jobs.tries = 1")
    job = await office.add()
    project.rmdir()
    job = await office.work(job)
    (receipt,) = await office.receipts(job)
    assert (job.state, receipt.outcome, receipt.prompts) == ("failed", "failed", ("do it",))
    assert "is not a folder" in job.error


async def test_a_job_that_keeps_killing_its_worker_is_given_up(office, model, home):
    job = await office.add()
    query(home, "UPDATE jobs SET state = 'running', owner = 'dead', takeovers = 10")
    job = await office.work(job)
    assert (job.state, model.requests) == ("failed", [])
    assert "died 11 times" in job.error


async def test_a_queued_job_is_cancelled_with_no_model_and_can_be_retried(office, model):
    job = await office.add()
    await cancel_job(office.host, job.id[:4])
    assert [(await office.jobs.get(job.id)).state, (await office.receipts(job))[0].outcome] == [
        "cancelled"
    ] * 2
    await retry_job(office.host, job.id)
    model.play(say("Done."))
    assert (await office.work(job)).state == "done"


async def test_cancelling_ends_a_running_command(office, model, project):
    job = await office.add()
    model.play(call("run_command", command="echo $$ > pid; exec sleep 600"))
    working = asyncio.create_task(office.work(job))
    (pid,) = await asyncio.to_thread(pids_in, project / "pid", 1)
    await office.jobs.apply_transition(job.id, job_transitions.cancel)
    assert ((await working).state, is_running(pid)) == ("cancelled", False)


@pytest.mark.parametrize("is_patient", [True, False])
async def test_a_stopped_worker_leaves_the_turn_for_the_next(office, model, project, is_patient):
    job, worker = await office.add(), Worker(office.host, office)
    model.play(
        call("run_command", command="echo x >> log; until [ -e go ]; do sleep .01; done"), say("Done.")
    )
    working = asyncio.create_task(worker.run(waits=True))
    await asyncio.to_thread(eventually, (project / "log").exists)
    worker.stop()
    (project / "go").touch() if is_patient else worker.stop()
    await working
    assert ((await office.jobs.get(job.id)).state, len(model.requests)) == ("queued", 1)
    job = await office.work(job)
    (receipt,) = await office.receipts(job)
    assert (job.state, job.takeovers, (project / "log").read_text()) == ("done", 0, "x\n")
    assert receipt.calls()[0].status == ("done" if is_patient else "cancelled")


async def test_a_prompt_sent_to_a_jobs_session_waits_behind_the_job(office, model, env):
    job, user = await office.add("first"), User()
    async with Host(env) as editor:
        turn = (await editor.open(user.make_frontend, job.session)).submit([Text(text="second")])
        await asyncio.to_thread(eventually, user.notices)
        assert job.id in user.notices()[0]
        model.play(say("One."), say("Two."))
        assert (await office.work(job)).result == "One."
        assert (await turn.result()).answer == "Two."
    assert [receipt.prompts for receipt in await office.receipts(job)] == [("first",), ("second",)]


async def test_a_job_carries_its_skills(office, model, home):
    (home / "skills" / "tidy").mkdir(parents=True)
    (home / "skills/tidy/SKILL.md").write_text("---\nname: tidy\ndescription: tidies\n---\nSort the socks.")
    model.play(say("Done."))
    job = await office.work(await office.add("the drawer", skills=["Tidy"]))
    sent = json.dumps(model.requests[0]["messages"][1])
    assert sent.index("Sort the socks.") < sent.index("the drawer")
    assert (await office.receipts(job))[0].skills == ("tidy",)


@pytest.mark.parametrize(
    ("task", "given", "fault"),
    [
        (" ", {}, "Say what"),
        ("/undo", {}, "no use as a job"),
        ("/background x", {}, "no use as a job"),
        ("x", {"skills": ["none"]}, "no skill 'none'"),
        ("x", {"crew": "none"}, "none"),
        ("x", {"role": "none"}, "none"),
        ("x", {"deliver": ["ftp://127.0.0.1/x"]}, "http://"),
        ("x", {"deliver": ["/no/such/folder/x"]}, "not a folder"),
    ],
)
async def test_what_cannot_run_is_refused_when_it_is_added(office, task, given, fault):
    with pytest.raises(BadRequestError, match=fault):
        await office.add(task, **given)
    assert await office.jobs.where() == []
