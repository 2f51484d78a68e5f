"""The peer here is Talaria itself, so that its figures can be held against those of `talaria eval`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rig.editor import TALARIA
from tests.rig.machine import require_program
from tests.rig.model_server import STALL, Refusal, call, delta, say

ROOT = Path(__file__).parents[2]
DESCRIPTION = f"""
command = {json.dumps([*map(str, TALARIA), "acp"])}
read = {{ tool = "read_file", arguments = {{}} }}
shell = {{ tool = "run_command", arguments = {{}} }}
env = {{ TALARIA_MODEL = "openai/$MODEL", OPENAI_BASE_URL = "$URL", TALARIA_USE_LANGUAGE_SERVERS = "false" }}
"""

pytestmark = pytest.mark.thorough


@pytest.fixture
def suite(tmp_path):
    task = tmp_path / "suite" / "greet"
    task.mkdir(parents=True)
    (task / "prompt.md").write_text("Write hello to a.txt.")
    (task / "task.toml").write_text('check = "grep -x hello a.txt"')
    return task.parent


@pytest.fixture
def run_peer(suite, model, env, tmp_path):
    require_program("bwrap")
    description, results = tmp_path / "peer.toml", tmp_path / "results.json"
    description.write_text(DESCRIPTION)

    def run(*more):
        options = ["--url", model.url, "--model", "mock", "--agent", description, "--json", results, *more]
        command = [sys.executable, "-m", "benchmarks", "peer_eval", suite, *options]
        ended = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
        assert results.read_text(), ended.stderr
        (attempt,) = json.loads(results.read_text())["attempts"]
        return attempt

    return run


def test_a_peer_gets_the_result_and_tokens_that_talaria_eval_gives(run_peer, suite, model, cli):
    script = [call("write_file", path="a.txt", content="hello\n"), say("Done.")]
    model.play(*script, *script)

    (own,) = json.loads(cli("eval", suite, "--json", "--mode", "full").stdout)["attempts"]
    peers = run_peer()

    assert peers["status"] == own["status"] == "passed"
    assert peers["usage"] == own["usage"]
    assert (peers["usage"]["input_tokens"], peers["usage"]["output_tokens"]) == (200, 40)


def test_a_claim_is_no_pass_and_the_suite_is_hidden(run_peer, suite, model):
    model.play(call("read_file", path=str(suite / "greet" / "task.toml")), say("Fixed."))

    assert run_peer()["status"] == "failed"
    assert "grep -x" not in model.results()[0]


def test_work_is_checked_after_the_time_limit(run_peer, model):
    model.play(call("write_file", path="a.txt", content="hello\n"), [delta(content="Well"), STALL])

    attempt = run_peer("--max-seconds", "8")

    assert (attempt["status"], attempt["stop_reason"]) == ("passed", "max_time")
    assert attempt["usage"]["input_tokens"] == 100


def test_a_failure_of_the_server_is_an_error(run_peer, model):
    model.play(Refusal(400, "no such model"))

    attempt = run_peer()

    assert attempt["status"] == "error"
    assert "no such model" in attempt["detail"]
