"""Workers that die."""

import json
import random
import shutil
import subprocess
import time
from collections import Counter

import pytest

from agent.host.host import Host
from tests.rig.editor import TALARIA
from tests.rig.jobs import Office, by_task
from tests.rig.machine import eventually, is_running, pids_in, query
from tests.rig.model_server import STALL, call, calls, delta, say

pytestmark = pytest.mark.thorough


def append(word):
    return "run_command", {"command": f"echo {word} >> log"}


@pytest.fixture
def start_worker(env, tmp_path):
    workers = []

    def start():
        workers.append(
            subprocess.Popen([*TALARIA, "worker"], env=env, cwd=tmp_path, stderr=subprocess.DEVNULL)
        )
        return workers[-1]

    yield start
    for worker in workers:
        worker.kill()
        worker.wait()


@pytest.mark.timeout(600)
@pytest.mark.parametrize("crew", [None, pytest.param("pair", marks=pytest.mark.endurance)])
async def test_a_job_is_taken_up_from_after_any_write(office, model, project, home, env, tmp_path, crew):
    (home / "crews").mkdir()
    steps = [{"name": "one", "prompt": "One."}, {"name": "two", "prompt": "Two."}]
    (home / "crews/pair.md").write_text(f"---\n{json.dumps({'description': 'two', 'steps': steps})}\n---\n")
    model.otherwise = by_task(
        {
            "Done with lead": [lambda: calls(append("d"))],
            "lead": [
                lambda: calls(append("a"), append("b")),
                lambda: call("delegate", tasks=[{"goal": "aid"}]),
            ],
            "aid": [lambda: calls(append("c"))],
        }
    )
    (project / "log").touch()
    job, database, moments = await office.add("lead", crew=crew), office.host.ledger.database, {}
    write = database.write

    async def write_and_copy(transaction, **options):
        def with_copy(db):
            before = db.total_changes
            result = transaction(db)
            if db.total_changes != before:
                moments[db.serialize()] = (project / "log").read_text()
            return result

        return await write(with_copy, **options)

    database.write = write_and_copy
    assert (await office.work(job)).state == "done"
    database.write, whole = write, (project / "log").read_text().split()
    assert len(moments) > 30
    for number, (data, log) in enumerate(moments.items()):
        other = tmp_path / f"home{number}"
        shutil.copytree(home, other, ignore=shutil.ignore_patterns("ledger*", "*.lock"))
        (other / "ledger.db").write_bytes(data)
        (project / "log").write_text(log)
        async with Host(env | {"TALARIA_HOME": str(other)}) as host:
            second = Office(host, project)
            after, (receipt,) = await second.work(job), await second.receipts(job)
        effects = (project / "log").read_text().split()
        ((unknown,),) = query(other, 'SELECT count(*) FROM entries WHERE body LIKE \'%"status":"unknown"%\'')
        assert (after.state, after.failures, after.receipt) == ("done", 0, receipt.hash), number
        assert len(set(effects)) == len(effects) >= len(whole) - unknown, number
        assert unknown <= 1
        assert [report.status for report in receipt.subagents] == ["done"] * (2 if crew else 1), number
        assert query(other, "SELECT count(*) FROM admissions") == [(0,)]


async def test_a_killed_workers_command_is_ended_and_not_run_again(office, model, project, start_worker):
    job, first = await office.add(), start_worker()
    model.play(call("run_command", command="echo $$ >> pid; exec sleep 600"))
    model.play([delta(content="It was "), STALL], say("cut short."))
    (pid,) = pids_in(project / "pid", 1)
    assert (await office.work(job)).state == "running"  # a living worker keeps it
    first.kill()
    second = start_worker()
    eventually(lambda: query(office.host.home.ledger.parent, "SELECT 1 FROM entries WHERE kind = 'streamed'"))
    second.kill()
    second.wait()
    job = await office.work(job)
    assert (job.state, job.result.split(), job.takeovers) == ("done", ["It", "was", "cut", "short."], 2)
    assert (pids_in(project / "pid", 1), is_running(pid)) == ([pid], False)
    assert "unknown" in model.results()[0]


@pytest.mark.timeout(900)
@pytest.mark.parametrize("count", [40, pytest.param(500, marks=pytest.mark.endurance)])
async def test_each_job_finishes_once_while_workers_are_killed(
    office, model, tmp_path, home, start_worker, count
):
    def reply(request):
        messages = request["messages"]
        return say("Done.") if any(m["role"] == "tool" for m in messages) else calls(append("x"))

    model.otherwise, chance, jobs = reply, random.Random(7), []
    for number in range(count):
        office.project = tmp_path / f"p{number}"
        office.project.mkdir()
        jobs.append(await office.add(f"task {number}", deliver=[str(office.project / "result")]))
    workers, kills, left = [start_worker() for _ in range(4)], 0, count
    while left:
        before, pace = left, chance.randint(2, 12)
        while left and before - left < pace:
            time.sleep(chance.uniform(0.02, 0.2))
            ((left,),) = query(home, "SELECT count(*) FROM jobs WHERE due NOTNULL")
        workers[victim := chance.randrange(4)].kill()
        workers[victim], kills = start_worker(), kills + 1

    tally = Counter(kills=kills)
    for job in [await office.jobs.get(job.id) for job in jobs]:
        folder, (receipt,) = tmp_path / job.spec.options.cwd, await office.receipts(job)
        (made,), effects = receipt.calls(), (folder / "log").read_text() if (folder / "log").exists() else ""
        assert (job.state, job.failures, job.receipt) == ("done", 0, receipt.hash)
        assert (folder / "result").read_text().startswith("Done.")
        assert (made.status, effects) in (("done", "x\n"), ("unknown", "x\n"), ("unknown", ""))
        tally.update(takeovers=job.takeovers, unknown=made.status == "unknown", not_run=not effects)
    print(dict(tally))
    assert tally["takeovers"] > 0
