"""Batches whose every task can be told from the others by what it leaves."""

import json
import signal
import subprocess
import time
from collections import Counter, deque

import psutil

from tests.rig.editor import PATIENCE_S, TALARIA
from tests.rig.model_server import STALL, call, say

FILES = ("trajectories.jsonl", "trajectories.atif.jsonl", "results.jsonl")
PRICED = 'model_facts."openai/mock" = { input_usd = 1000, output_usd = 0 }'  # $0.10 a reply


class Scribe:
    """Plays a model that writes its prompt to a file, and then says so."""

    def __init__(self, server, *, forgets=False):
        self.begun = Counter()  # by prompt
        self.stalls = lambda prompt: False  # asked before the last reply
        self.stalled = []
        server.otherwise = self
        if forgets:
            server.bodies = deque(maxlen=1)

    def __call__(self, request):
        prompt = prompt_in(request)
        if request["messages"][-1]["role"] != "tool":
            self.begun[prompt] += 1
            return call("write_file", path="note.txt", content=prompt)
        if self.stalls(prompt):
            self.stalled.append(prompt)
            return [STALL]
        return say(f"Noted {prompt}")


def prompt_in(request):
    content = next(message["content"] for message in request["messages"] if message["role"] == "user")
    return (content if isinstance(content, str) else content[0]["text"]).partition("\n\n")[0]


def write_tasks(path, rows):
    """A row is a prompt or a dictionary."""
    path.write_text("".join(json.dumps(r if isinstance(r, dict) else {"prompt": r}) + "\n" for r in rows))
    return path


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def count_finished(out):
    path = out / "results.jsonl"
    return path.read_bytes().count(b"\n") if path.exists() else 0


def assert_each_once(out, prompts):
    """The Scribe's work on each of `prompts` is in every file once, and in a workspace of its own."""
    sharegpt, atif, results = (lines_of(out / name) for name in FILES)
    answers = sorted(f"Noted {prompt}" for prompt in prompts)
    assert sorted(line["conversations"][-1]["value"] for line in sharegpt) == answers
    assert sorted(line["steps"][-1]["message"] for line in atif) == answers
    assert sorted(line["answer"] for line in results) == answers
    keys = [line["task"] for line in sharegpt]
    assert keys == [line["extra"]["task"] for line in atif] == [line["task"] for line in results]
    assert sorted(keys) == sorted(path.name for path in (out / "workspaces").iterdir())
    for line in results:
        assert f"Noted {(out / line['workspace'] / 'note.txt').read_text()}" == line["answer"]


def start_batch(env, cwd, *arguments):
    command = [*TALARIA, "batch", "run", *map(str, arguments)]
    return subprocess.Popen(
        command, env=env, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def weigh_until(process, out, count):
    """(Finished tasks, MiB, descriptors) at each look, until `count` are finished or the process ends."""
    weights, watched = [], psutil.Process(process.pid)
    while process.poll() is None and (finished := count_finished(out)) < count:
        try:
            weights.append((finished, watched.memory_info().rss / 2**20, watched.num_fds()))
        except psutil.Error:
            break
        time.sleep(0.05)
    return weights


def interrupted_twice(env, folder, prompts):
    """Runs a batch: up to a SIGKILL, up to a SIGINT, and then to its end. Returns the weights of each run."""
    tasks, out, runs = write_tasks(folder / "tasks.jsonl", prompts), folder / "out", []
    for share, stop, code in ((0.1, signal.SIGKILL, -signal.SIGKILL), (0.2, signal.SIGINT, 1), (2, None, 0)):
        with start_batch(env, folder, tasks, "--out", out) as process:
            try:
                runs.append(weigh_until(process, out, share * len(prompts)))
                if stop:
                    process.send_signal(stop)
                said = process.communicate(timeout=PATIENCE_S)
            finally:
                process.kill()
        assert process.returncode == code, said
    assert_each_once(out, prompts)
    return runs


def heaviest(weights, low, high):
    """MiB and descriptors, while between `low` and `high` tasks were finished."""
    return tuple(max(weight[place] for weight in weights if low <= weight[0] < high) for place in (1, 2))
