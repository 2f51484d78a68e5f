"""A batch on a real Ray cluster of two nodes, on loopback."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress

import psutil
import pytest

from tests.rig.batches import (
    PRICED,
    Scribe,
    assert_each_once,
    count_finished,
    lines_of,
    start_batch,
    write_tasks,
)
from tests.rig.machine import environment, eventually, query, require
from tests.rig.model_server import call, say

pytestmark = pytest.mark.timeout(400)

PROMPTS = [f"task {number}" for number in range(40)]


class Node:
    """It has neither the driver's settings nor its model's address or key."""

    def __init__(self, folder, shared, number, *arguments):
        self.tmp = folder / "tmp"
        env = environment(folder) | {
            **shared,
            "TMPDIR": str(self.tmp),
            "NODE_NAME": folder.name,
        }
        self.tmp.mkdir()
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats"]
        command += [
            f"--node-ip-address=127.0.0.{2 + number}",
            "--num-cpus=1",
            f"--object-store-memory={100 * 2**20}",
        ]
        command += [f"--min-worker-port={21000 + 100 * number}", f"--max-worker-port={21099 + 100 * number}"]
        with open(log := folder / "log", "wb") as file:
            self.process = subprocess.Popen(
                [*command, *arguments],
                env=env | {"PYTHONUNBUFFERED": "1"},
                cwd=folder,
                stdout=file,
                stderr=file,
            )
        try:
            eventually(lambda: "Ray runtime started" in log.read_text() or self.process.poll() is not None)
            assert self.process.poll() is None, log.read_text()
        except BaseException:
            self.kill()
            raise

    def kill(self):
        """All of it at once, as when the power fails."""
        if self.process.poll() is None:
            top = psutil.Process(self.process.pid)
            for process in [top, *top.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()


@pytest.fixture
def cluster(component, tmp_path, env):
    ray = component("ray/ray").parent
    require(
        [name for _, name in socket.if_nameindex()] == ["lo"], "a network of loopback alone, as in .ci/full"
    )
    shared = {"PYTHONPATH": str(ray), "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    nodes, address = [], f"127.0.0.2:{port}"
    with tempfile.TemporaryDirectory(prefix="ray") as short:  # for the paths of its sockets
        try:
            head = "--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={short}"
            nodes.append(Node(tmp_path / "first", shared, 0, *head))
            nodes.append(Node(tmp_path / "second", shared, 1, f"--address={address}"))
            env.update(shared)
            yield address, nodes
        finally:
            for node in nodes:
                node.kill()


@pytest.fixture
def start(env, project):
    """In a project whose own packages have the names of Talaria's."""
    for name in ("agent", "tools"):
        (project / name).mkdir()
        (project / name / "__init__.py").write_text("raise SystemExit('this is the project')")
    started = []

    def start(tasks, out, *arguments):
        started.append(start_batch(env, project, tasks, "--out", out, "--json", *arguments))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def summary_of(process, code=0):
    printed, said = process.communicate(timeout=300)
    assert process.returncode == code, said
    return {**json.loads(printed), "said": said}


def results_in(out):
    """Without what differs from run to run."""
    results = {line["task"]: line | {"seconds": 0, "session": ""} for line in lines_of(out / "results.jsonl")}
    for line in lines_of(out / "trajectories.jsonl"):
        results[line["task"]]["turns"] = [turn["from"] for turn in line["conversations"]]
    for line in lines_of(out / "trajectories.atif.jsonl"):
        results[line["extra"]["task"]] |= {
            "agent": line["agent"],
            "said": [step["message"] for step in line["steps"] if step["source"] != "system"],
            "seen": [
                each["content"] for s in line["steps"] for each in s.get("observation", {}).get("results", ())
            ],
        }
    return results


def test_a_cluster_gives_the_results_of_one_machine_even_if_a_node_is_killed(
    cluster, start, model, configure, home, tmp_path
):
    (address, nodes), scribe = cluster, Scribe(model)
    configure(PRICED)
    model.key = "a-stored-key-1234"
    (home / "credentials.json").write_text(json.dumps({"openai": model.key}))
    tasks = write_tasks(tmp_path / "tasks.jsonl", PROMPTS)
    alone, spread, wounded = (tmp_path / name for name in ("alone", "spread", "wounded"))
    assert summary_of(start(tasks, alone)) | {"said": ""} == summary_of(
        start(tasks, spread, "--ray", address)
    ) | {"said": ""}
    assert_each_once(spread, PROMPTS)
    assert results_in(spread) == results_in(alone)
    assert query(home, "SELECT count(*) FROM sessions") == [(80,)]
    assert [path for node in nodes for path in node.tmp.glob("talaria-*")] == []

    scribe.begun.clear()
    scribe.stalls = lambda prompt: prompt in PROMPTS[20:28] and prompt not in scribe.stalled
    process = start(tasks, wounded, "--ray", address)
    eventually(lambda: len(scribe.stalled) == 8)
    assert count_finished(wounded) == 20
    lost = [path.read_text() for path in nodes[1].tmp.glob("talaria-node-*/work/*/note.txt")]
    assert 0 < len(lost) < 8
    nodes[1].kill()
    model.released.set()
    assert "is lost. Its tasks start again." in summary_of(process)["said"]
    assert scribe.begun == {prompt: 1 + (prompt in lost) for prompt in PROMPTS}
    assert_each_once(wounded, PROMPTS)
    assert results_in(wounded) == results_in(alone)


def test_files_instructions_the_cap_and_a_resume_hold_on_every_node(
    cluster, start, model, configure, home, tmp_path
):
    address, _ = cluster
    configure(f"{PRICED}\nverify_nudge = false")
    (home / "AGENTS.md").write_text("Mind the gap.")
    (tmp_path / "files").mkdir()
    (tmp_path / "files/given").write_text("given on ")
    tasks, out = write_tasks(tmp_path / "tasks.jsonl", PROMPTS[:8]), tmp_path / "out"
    arguments = "--ray", address, "--files", tmp_path / "files", "--mode", "full"

    model.otherwise = lambda request: call("search", pattern=f"x{len(request['messages'])}")  # never ends
    summary = summary_of(start(tasks, out, *arguments, "--max-usd", 2), code=1)
    assert (summary["finished"], summary["cost_usd"]) == (0, len(model.requests) / 10)
    assert 2 <= summary["cost_usd"] <= 2 + 2 * 8 / 10
    assert all(b"Mind the gap." in body for body in model.bodies)

    def name_the_node(request):
        is_done = request["messages"][-1]["role"] == "tool"
        return say("Done.") if is_done else call("run_command", command="printf $NODE_NAME >> given")

    model.otherwise = name_the_node
    assert summary_of(start(tasks, out, *arguments))["finished"] == 8
    assert {path.read_text() for path in out.glob("workspaces/*/given")} == {
        "given on first",
        "given on second",
    }


def test_an_address_where_no_cluster_is_gets_a_clear_error(component, env, start, tmp_path):
    env["PYTHONPATH"] = str(component("ray/ray").parent)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        process = start(write_tasks(tmp_path / "tasks.jsonl", "a"), tmp_path / "out", "--ray", address)
        assert f"Cannot join the Ray cluster at {address}" in process.communicate()[1]
    assert os.path.getsize(tmp_path / "out/trajectories.jsonl") == 0
