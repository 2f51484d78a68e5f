import json
import os
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from agent.base.errors import BadRequestError
from talaria.frontends.evals.run import EvalPlan, default_jobs, run_eval
from talaria.frontends.evals.tasks import DEFAULT_SUITE
from tests.rig.editor import PATIENCE_S, TALARIA
from tests.rig.machine import eventually, query, require
from tests.rig.model_server import STALL, Refusal, call, calls, say
from tools.sandbox.detection import detect_sandbox

PRICED = 'verify_nudge = false\nmodel_facts."openai/mock" = { input_usd = 1000, output_usd = 1000 }'


@pytest.fixture(autouse=True)
def _own_temporary_folder(tmp_path, monkeypatch, env, configure):
    (tmp_path / "tmp").mkdir()
    env["TMPDIR"] = str(tmp_path / "tmp")
    monkeypatch.setattr("tempfile.tempdir", env["TMPDIR"])
    configure("verify_nudge = false")


@pytest.fixture
def suite(tmp_path):
    def add(name="a", toml="check = 'sh check.sh'"):
        files = {"task.toml": toml, "prompt.md": f"Do {name}.", "checks/check.sh": "grep -q forty-two answer"}
        for path, text in {**files, "files/answer": "none", "solution/answer": "forty-two"}.items():
            (tmp_path / "suite" / name / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "suite" / name / path).write_text(text)
        return tmp_path / "suite"

    return add


@pytest.fixture
def evaluate(host, capsys):
    async def evaluate(folder, mode="full", **options):
        code = await run_eval(host, EvalPlan(folder, mode=mode, as_json=True, **options))
        return code, json.loads(capsys.readouterr().out)

    return evaluate


@pytest.fixture
def sandbox():
    require(detect_sandbox("auto", os.environ["PATH"])[1].hides_secrets, "a sandbox that hides files")


def solve():
    return call("run_command", command="echo forty-two > answer")


def statuses(report):
    return {attempt["task"]: attempt["status"] for attempt in report["attempts"]}


async def test_a_pass_is_reported_with_its_tokens_cost_and_session(
    suite, evaluate, model, configure, home, env
):
    configure(PRICED)
    model.play(solve(), say("Done."))
    code, report = await evaluate(suite())
    assert (code, report["passed"], report["usage"]["input_tokens"]) == (0, 1, 200)
    assert report["usage"]["cost_usd"] == pytest.approx(0.24)
    assert query(home, "SELECT id FROM sessions") == [(report["attempts"][0]["session"],)]
    assert "ask_user" not in json.dumps(model.requests[0]["tools"])
    assert os.listdir(env["TMPDIR"]) == []


async def test_a_check_of_the_models_own_does_not_pass_and_an_unknown_cost_says_so(
    suite, host, model, capsys
):
    model.play(call("write_file", path="check.sh", content="true"), say("Done."))
    assert await run_eval(host, EvalPlan(suite(), mode="full")) == 1
    out = capsys.readouterr().out
    assert "0 of 1 passed" in out
    assert "Tokens in, out: 200, 40. Cost: unknown." in out


@pytest.mark.parametrize(
    ("name", "jobs"), [("ollama/small", 1), ("lm_studio/a/b", 1), ("local/a", 1), ("openai/a", 4), (None, 4)]
)
async def test_a_local_model_gets_one_attempt_at_a_time(host, name, jobs):
    settings = (await host.settings()).settings
    assert default_jobs(host, settings, name) == jobs


@pytest.mark.thorough
async def test_each_starter_task_fails_untouched_and_passes_solved(evaluate):
    code, report = await evaluate(Path("starter"), only_proves=True)
    assert (code, report["passed"]) == (0, 10)


async def test_without_a_sandbox_only_full_mode_runs(suite, evaluate, configure, model):
    configure("sandbox = 'off'")
    with pytest.raises(BadRequestError, match=r"There is no sandbox.*--mode full"):
        await evaluate(suite(), "auto")
    assert model.requests == []


@pytest.mark.thorough
async def test_attempts_run_at_once_in_folders_of_their_own(suite, evaluate, model):
    both = threading.Barrier(2, timeout=PATIENCE_S)

    def answer(request):
        both.wait()
        return say("Done.") if request["messages"][-1]["role"] == "tool" else solve()

    model.otherwise = answer
    code, report = await evaluate(suite(), repeat=2, jobs=2, keeps_folders=True)
    assert code == 0
    assert [Path(a["folder"]).name for a in report["attempts"]] == ["a-1", "a-2"]
    assert all(Path(a["folder"], "answer").exists() for a in report["attempts"])


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("reply", "limit", "ending"),
    [
        (solve(), {"max_usd": 0.01}, ("max_cost", "passed")),
        ([STALL], {"max_seconds": 0.2}, ("max_time", "failed")),
        (Refusal(400), {}, ("failed", "error")),
    ],
)
async def test_a_turn_that_is_cut_short_says_why(suite, evaluate, model, configure, reply, limit, ending):
    configure(PRICED)
    model.play(reply)
    [attempt] = (await evaluate(suite(), **limit))[1]["attempts"]
    assert (attempt["stop_reason"], attempt["status"]) == ending


@pytest.mark.thorough
async def test_the_suite_is_out_of_sight_and_the_check_is_confined(suite, evaluate, model, env, sandbox):
    folder = suite(toml="check = 'touch \"$HOME/made\"; sh check.sh'")
    env["PATH"] += os.pathsep + str(folder.parent)  # which the sandbox shows, as it would an installed suite
    answer = str(folder / "a/solution/answer")
    model.play(
        calls(
            ("read_file", {"path": answer}),
            ("search", {"pattern": "forty", "path": str(folder.parent)}),
            ("run_command", {"command": f"python3 -c 'print(open(\"{answer}\").read())'"}),
        ),
        say("Done."),
    )
    code, _ = await evaluate(folder, "auto")
    assert (code, len(model.results())) == (1, 3)
    assert "forty-two" not in "".join(model.results())
    assert not Path(env["HOME"], "made").exists()


@pytest.mark.thorough
async def test_proving_names_the_tasks_that_prove_nothing(suite, evaluate, model):
    suite("easy", "check = 'true'")
    suite("hangs", "check = 'sleep 60'\ntimeout_s = 0.1")
    code, report = await evaluate(suite("unmade", "check = 'true'\nsetup = 'exit 3'"), only_proves=True)
    assert (code, model.requests) == (1, [])
    assert [attempt["detail"] for attempt in report["attempts"]] == [
        "The check passes with the task untouched.",
        "The solution does not pass. The check was stopped after 0.1 s.",
        "The task's setup command ended with exit code 3.",
    ]


@pytest.mark.thorough
async def test_all_20_shipped_tasks_fail_untouched_and_pass_solved(evaluate):
    _, report = await evaluate(None, only_proves=True)
    assert [attempt for attempt in report["attempts"] if attempt["status"] != "passed"] == []
    assert report["passed"] == 20


@pytest.mark.thorough
async def test_shipped_tasks_pass_when_solved_with_the_tools_and_fail_when_shirked(evaluate, model, sandbox):
    merged = (DEFAULT_SUITE / "git-conflict/solution/price.py").read_text()
    new_server = {"old_text": "30\nport = 8080", "new_text": "90\nport = 8080\nworkers = 4"}
    scripts = {
        "bug-month-end": [call("run_command", command="echo 'raise SystemExit' > billing.py")],
        "bug-stale-cache": [call("run_command", command="sed -i /@cached/d rates.py")],
        "crlf-settings": [
            call("read_file", path="settings.ini"),
            call("edit_file", path="settings.ini", **new_server),
        ],
        "git-conflict": [
            call("read_file", path="price.py"),
            call("write_file", path="price.py", content=merged),
            call("run_command", command="git add price.py && git commit -qm Merge"),
        ],
        "tests-catch-mutants": [call("write_file", path="test_shipping.py", content="import shipping\n")],
    }
    model.play(*(reply for script in scripts.values() for reply in (*script, say("Done."))))
    _, report = await evaluate(None, "auto", patterns=list(scripts), jobs=1)
    assert statuses(report) == dict.fromkeys(scripts, "failed") | {
        "crlf-settings": "passed",
        "git-conflict": "passed",
    }


@pytest.mark.thorough
def test_ctrl_c_reports_what_finished_and_leaves_no_folder(suite, model, env):
    suite("a")
    model.play(solve(), say("Done."), [STALL])
    command = [*TALARIA, "eval", suite("b"), "--mode", "full", "--jobs", "1", "--json"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            eventually(lambda: len(model.bodies) == 3)
        finally:
            process.send_signal(signal.SIGINT)
        report = json.loads(process.communicate(timeout=PATIENCE_S)[0])
    assert (process.returncode, report["planned"], statuses(report)) == (1, 2, {"a": "passed"})
    assert os.listdir(env["TMPDIR"]) == []


@pytest.mark.thorough
async def test_a_budget_that_was_asked_for_stops_a_model_of_unknown_price(evaluate, suite, model):
    code, report = await evaluate(suite(), max_usd=0.5)

    assert (code, model.requests) == (1, [])
    assert "The price of openai/mock is unknown" in json.dumps(report)
