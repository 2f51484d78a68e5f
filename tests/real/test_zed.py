"""Real Zed, on a virtual screen. Run it in a network namespace: Zed tries to reach its own servers."""

import json
import os
import re
import sqlite3
import subprocess
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from talaria.cli.demo import SAMPLE
from tests.rig.editor import PATIENCE_S, TALARIA
from tests.rig.machine import eventually, require_program
from tests.rig.resident import Served

KEYS = {
    "f6": ["agent::NewExternalAgentThread", {"agent": {"custom": {"name": "Talaria"}}}],
    "f7": "agent::AllowOnce",
    "f8": "agent::OpenHistory",
}
SETTINGS = """\
// A user's settings, to which the installer adds Talaria.
{
  "telemetry": {"diagnostics": false, "metrics": false},
  "auto_update": false,
  "auto_install_extensions": {"html": false},
  "enable_language_server": false,
  "session": {"trust_all_worktrees": true},
  "theme": "One Dark",
  "agent": {"default_width": 700}, // room for a diff
  "project_panel": {"starts_open": false},
}
"""


class Zed:
    def __init__(self, env, launch):
        self._env = env
        self._launch = launch
        self._process = None

    def start(self, *paths):
        self._process = self._launch(*paths)
        eventually(lambda: self._xdotool("search", "--onlyvisible", "--class", "zed", check=False))
        time.sleep(8)  # keys are lost until the first frame is drawn

    def quit(self):
        self.press("ctrl+q")
        self._process.wait(PATIENCE_S)

    def open_thread(self):
        """Start a thread, which takes the focus."""
        before = self.rows("SELECT id FROM sessions")
        for _ in range(5):
            self.press("F6")
            for _ in range(30):
                time.sleep(0.5)
                if self.rows("SELECT id FROM sessions") != before:
                    time.sleep(4)
                    return
        pytest.fail("Zed opened no session")

    def allow(self, at=None):
        """The key is lost if the approval has not been drawn yet."""
        before = len(self.entries("answered"))
        for _ in range(5):
            if at:
                self._xdotool("mousemove", *map(str, at), "click", "1")
            else:
                self.press("F7")
            for _ in range(20):
                time.sleep(0.5)
                if len(self.entries("answered")) > before:
                    return
        pytest.fail("Zed gave no answer")

    def _xdotool(self, *arguments, check=True):
        return subprocess.run(["xdotool", *arguments], env=self._env, check=check, capture_output=True).stdout

    def press(self, *keys):
        self._xdotool("key", *keys)

    def type(self, text):
        self._xdotool("type", text)

    def send(self, text):
        self.type(text)
        self.press("Return")

    def photograph(self, name):
        time.sleep(2)  # there is no telling when a frame has been drawn
        if folder := os.environ.get("TALARIA_TEST_SCREENSHOTS"):
            time.sleep(4)  # without a GPU, each takes seconds
            subprocess.run(
                ["import", "-window", "root", f"{folder}/zed-{name}.png"], env=self._env, check=True
            )

    def use_theme(self, name):
        file = Path(self._env["HOME"], ".config", "zed", "settings.json")
        file.write_text(re.sub("One (Dark|Light)", name, file.read_text()))

    def rows(self, query, *values):
        try:
            with closing(
                sqlite3.connect(f"file:{self._env['TALARIA_HOME']}/ledger.db?mode=ro", uri=True)
            ) as db:
                return db.execute(query, values).fetchall()
        except sqlite3.OperationalError:  # not made yet
            return []

    def entries(self, kind):
        return [json.loads(body) for (body,) in self.rows("SELECT body FROM entries WHERE kind = ?", kind)]


@pytest.fixture
def zed(component, cli, env, sample, tmp_path):
    program = component("zed/lib/zed/zed-editor")
    for name in ("Xvfb", "xdotool", "openbox"):
        require_program(name)
    config = Path(env["HOME"], ".config", "zed")
    config.mkdir(parents=True)
    (config / "settings.json").write_text(SETTINGS)
    assert cli("editors", "install", "zed").returncode == 0
    (config / "keymap.json").write_text(json.dumps([{"bindings": KEYS}]))
    (tmp_path / "run").mkdir(mode=0o700)
    (tmp_path / "replies.json").write_bytes((SAMPLE / "replies.json").read_bytes())
    env |= {"TALARIA_MODEL": f"script/{tmp_path / 'replies.json'}", "XDG_RUNTIME_DIR": str(tmp_path / "run")}
    env |= {"ZED_ALLOW_ROOT": "true", "ZED_ALLOW_EMULATED_GPU": "1"}

    with ExitStack() as running:

        def start(*command, stdout=subprocess.DEVNULL):
            process = running.enter_context(subprocess.Popen(command, env=env, stdout=stdout))
            running.callback(process.terminate)
            return process

        options = [
            "-displayfd",
            "1",
            "-screen",
            "0",
            "1400x730x24",
            "-nolisten",
            "tcp",
            "-extension",
            "Composite",
        ]
        env["DISPLAY"] = f":{int(start('Xvfb', *options, stdout=subprocess.PIPE).stdout.readline())}"
        start("openbox")
        yield Zed(env, lambda *paths: start(program, sample, *paths))


@pytest.mark.timeout(420)
def test_zed_does_a_turn_on_unsaved_text_undoes_it_and_reloads_the_thread(zed, sample):
    file, typed = sample / "prices.py", "# TODO: add tax"
    original = file.read_text()
    zed.start(file)
    zed.press("ctrl+End")
    zed.type(typed)
    zed.open_thread()

    zed.send("Fix the failing test")
    for count, name in enumerate(("command", "edit", "rerun"), 1):
        eventually(lambda count=count: len(zed.entries("asked")) == count)
        if name == "edit":
            assert file.read_text() == original
            assert any(typed in result["text"] for result in zed.entries("result"))
            zed.use_theme("One Light")
            zed.photograph("edit-light")
            zed.use_theme("One Dark")
        zed.photograph(name)
        zed.allow()
    (ending,) = eventually(lambda: zed.entries("turn_ended"))
    zed.photograph("done")

    assert ending["reason"] == "end_turn"
    assert {answer["by"] for answer in zed.entries("answered")} == {"user in zed"}
    assert zed.entries("result")[-1]["text"].endswith("OK\n[exit code 0]")
    assert "// 100" in file.read_text()
    assert typed in file.read_text()

    zed.send("/undo ")  # the space closes the list of completions
    eventually(lambda: len(zed.entries("turn_ended")) == 2)
    zed.photograph("undone")
    assert file.read_text().rstrip() == original + typed
    zed.send("/redo ")
    eventually(lambda: len(zed.entries("turn_ended")) == 3)
    zed.photograph("redone")
    assert "// 100" in file.read_text()

    zed.quit()
    zed.use_theme("One Light")
    zed.start(file)
    zed.open_thread()  # this Zed reopens no thread itself, and lists those of the agent that is open
    zed.press("F8")
    zed.photograph("history")
    zed.press("Down", "Return")  # past the thread that was just opened
    time.sleep(4)
    zed.photograph("reloaded")
    zed.send("/cost ")
    eventually(lambda: any("/cost" in str(prompt["parts"]) for prompt in zed.entries("prompt")))
    assert zed.rows("SELECT count(DISTINCT session) FROM entries WHERE kind = 'prompt'") == [(1,)]


@pytest.mark.timeout(300)
def test_zed_shows_subagents_as_cards_and_names_the_one_that_asks(zed, sample, home, tmp_path):
    def script(name, *steps):
        (tmp_path / f"{name}.json").write_text(json.dumps(steps))
        return f"script/{tmp_path / name}.json"

    def calling(tool, **arguments):
        return {"tool_calls": [{"name": tool, "arguments": arguments}]}

    tasks = [
        {"goal": "Find where prices are rounded", "role": "scout"},
        {"goal": "Run the tests", "role": "tester"},
    ]
    script("replies", calling("delegate", tasks=tasks), {"text": "One test fails, in `prices.py`."})
    scout = script("scout", calling("read_file", path="prices.py"), {"text": "At prices.py:7."})
    tester = script("tester", calling("run_command", command="python3 -m unittest"), {"text": "One fails."})
    (home / "roles").mkdir()
    (home / "roles" / "scout.md").write_text(f"---\nmodel: {scout}\nmode: plan\n---\n")
    (home / "roles" / "tester.md").write_text(f"---\nmodel: {tester}\n---\n")

    zed.start()
    zed.open_thread()
    zed.send("Look into the failing test")
    eventually(lambda: zed.entries("asked"))
    zed.photograph("subagent-asks")
    zed.allow()
    eventually(lambda: len(zed.entries("turn_ended")) == 3)
    zed.photograph("subagents-done")

    assert [report["status"] for report in zed.entries("reported")] == ["done"] * 2


@pytest.mark.timeout(300)
def test_zed_answers_a_parked_job_by_opening_its_session(zed, sample, tmp_path):
    step = {"tool_calls": [{"name": "run_command", "arguments": {"command": "touch marked"}}]}
    (tmp_path / "replies.json").write_text(json.dumps([step, {"text": "It is marked."}]))

    zed.start()
    zed.open_thread()
    zed.send("/background Mark the project")
    eventually(lambda: zed.rows("SELECT state FROM jobs") == [("parked",)])
    zed.photograph("job-started")
    zed.press("F8")
    time.sleep(4)
    zed.photograph("job-history")
    zed.press("Up", "Return")  # from the thread that is open
    time.sleep(4)
    zed.photograph("job-asks")
    zed.allow(at=(780, 462))  # this Zed binds no key to an approval that comes as a thread opens
    eventually(lambda: zed.rows("SELECT state FROM jobs") == [("done",)])
    zed.photograph("job-done")

    assert [answer["by"] for answer in zed.entries("answered")] == ["user in zed"]
    assert (sample / "marked").exists()


@pytest.mark.timeout(300)
def test_a_turn_outlives_an_attached_zed(zed, sample, env, launch, tmp_path):
    settings = Path(env["HOME"], ".config", "zed", "settings.json")
    settings.write_text(settings.read_text().replace('"acp"', '"acp", "--attach"'))
    with Served(env, tmp_path):
        zed.start()
        zed.open_thread()
        zed.send("Fix the failing test")
        eventually(lambda: zed.entries("asked"))
        zed.photograph("attached")
        zed.quit()
        [(session,)] = zed.rows("SELECT DISTINCT session FROM entries WHERE kind = 'prompt'")
        (editor := launch(command=(*TALARIA, "acp", "--attach"))).initialize()
        editor.load(session, sample)
        (ending,) = eventually(lambda: zed.entries("turn_ended"))

    assert ending["reason"] == "end_turn"
    assert "// 100" in (sample / "prices.py").read_text()
