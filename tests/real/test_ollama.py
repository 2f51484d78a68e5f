"""Real Ollama with SmolLM3-3B, and Talaria's default settings."""

import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from talaria.cli.demo import SAMPLE
from tests.rig.editor import TALARIA
from tests.rig.machine import environment, eventually

pytestmark = pytest.mark.timeout(4_000)

MODELFILE = Path(__file__).with_name("SmolLM3.Modelfile")
RUN_LIMIT_S = 600


@pytest.fixture
def ollama_port(component, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    program = component("ollama/bin/ollama")
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "OLLAMA_HOST": f"127.0.0.1:{port}"}
    env["OLLAMA_NO_CLOUD"] = "1"
    modelfile = tmp_path / "Modelfile"
    # Ollama counts the host's cores, which in a container are more than it may use.
    threads = f"PARAMETER num_thread {min(len(os.sched_getaffinity(0)), 8)}\n"
    modelfile.write_text(f"FROM {component('smollm3.gguf')}\n{MODELFILE.read_text()}{threads}")

    def is_up():
        return subprocess.run([program, "list"], env=env, capture_output=True).returncode == 0

    with (
        open(tmp_path / "ollama.log", "w") as log,
        subprocess.Popen([program, "serve"], env=env, stdout=log, stderr=log) as server,
    ):
        try:
            eventually(is_up)
            subprocess.run(
                [program, "create", "smollm3", "-f", modelfile], env=env, check=True, capture_output=True
            )
            yield port
        finally:
            server.terminate()


@pytest.fixture
def talaria(ollama_port, tmp_path, project):
    """Runs a command for a user who has no settings, and whose only hint of a model is OLLAMA_HOST."""
    env = environment(tmp_path) | {"OLLAMA_HOST": f":{ollama_port}", "TMPDIR": str(tmp_path)}
    Path(env["TALARIA_HOME"], "config.toml").unlink()
    del env["TALARIA_USE_LANGUAGE_SERVERS"]

    def run(*arguments):
        with subprocess.Popen(
            [*TALARIA, *arguments],
            env=env,
            cwd=project,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        ) as process:
            try:
                return process.communicate(timeout=RUN_LIMIT_S)[0]
            except subprocess.TimeoutExpired:
                process.send_signal(signal.SIGINT)
                return process.communicate()[0]

    return run


def is_fixed(folder):
    """By the sample's own tests, whatever the model has done to its copy of them."""
    (folder / "test_prices.py").write_bytes((SAMPLE / "project" / "test_prices.py").read_bytes())
    check = [sys.executable, "-B", "-m", "unittest", "test_prices"]
    return subprocess.run(check, cwd=folder, capture_output=True, timeout=60).returncode == 0


def test_a_plain_question_gets_a_plain_answer_in_a_window_that_talaria_set(talaria, ollama_port):
    output = talaria("run", "What is the capital of France?")

    assert "Paris" in output
    assert "final_answer" not in output
    (loaded,) = httpx.get(f"http://127.0.0.1:{ollama_port}/api/ps", trust_env=False).json()["models"]
    assert loaded["context_length"] == 32_768


def test_the_demo_fixes_the_test_in_at_least_three_of_six_runs(talaria):
    outcomes = []
    for _ in range(6):
        output = talaria("demo")
        assert "Using your model, ollama/smollm3" in output
        folder = Path(re.search(r"sample project in (\S+)", output)[1])
        outcomes.append(is_fixed(folder))
        print(output, "FIXED" if outcomes[-1] else "NOT FIXED", sep="\n", flush=True)

    assert sum(outcomes) >= 3, outcomes
