"""What can flood an editor that has stopped reading. Each starts its flood, and returns how to end it."""

import itertools
import threading
import time

from tests.rig.editor import PATIENCE_S
from tests.rig.model_server import delta
from tests.rig.scripted_subagents import delegates, does

_PIPE_BYTES = 64 * 1024


def _endless(request):
    return itertools.repeat(delta(content="word " * 400))


def _turn(trial):
    reply = trial.editor.start_prompt("Go")

    def end():
        trial.editor.cancel()
        assert reply.result(PATIENCE_S)["stopReason"] == "cancelled"

    return end


def model(trial):
    trial.model.play(_endless)
    return _turn(trial)


def command(trial):
    trial.model.play(does("run_command", command="yes"))
    return _turn(trial)


def commands(trial):
    numbers = itertools.count()
    trial.model.otherwise = lambda request: does("run_command", command=f"timeout 1 yes {next(numbers)}")
    return _turn(trial)


def background_command(trial):
    trial.model.play(does("run_command", command="yes", background=True), _endless)
    return _turn(trial)


def subagents(trial):
    trial.model.play(delegates(*[{"goal": "Talk", "role": "explore"}] * 8), *[_endless] * 8)
    return _turn(trial)


def requests(trial):
    editor, enough = trial.editor, threading.Event()

    def send():
        while not enough.wait(0.002):
            editor.send({"id": "x" * 20_000, "method": "session/list", "params": {}})

    sender = threading.Thread(target=send, daemon=True)
    sender.start()
    return lambda: (enough.set(), sender.join(PATIENCE_S))


FLOODS = (model, command, commands, background_command, subagents, requests)


def _wait_until_idle(trial, most_s):
    """A flood that is held back soon leaves the process with nothing to do."""
    start, before = trial.busy_s, -1
    while trial.busy_s - before > 0.03 and trial.busy_s - start < most_s and not trial.passed_cap:
        before = trial.busy_s
        time.sleep(1)


def growth_mib(trial, flood, seconds):
    """What the process gains while the flood fills its buffers, and then in `seconds` more."""
    trial.editor.open(trial.project, {"subagents": {}, "_meta": {"terminal_output": True}}, mode="full")
    trial.use("run_command", command="true")  # so that all is imported
    trial.model.steps.clear()
    trial.editor.messages.clear()
    trial.editor.reading.clear()
    at_first, end = trial.weigh().mib, flood(trial)
    _wait_until_idle(trial, 2)
    when_full = trial.weigh().mib
    time.sleep(seconds)
    at_last = trial.weigh().mib
    trial.editor.reading.set()
    end()
    trial.editor.request("session/close", sessionId=trial.editor.session)
    assert len(str(trial.editor.messages)) > 4 * _PIPE_BYTES, "there was no flood"
    return when_full - at_first, at_last - when_full
