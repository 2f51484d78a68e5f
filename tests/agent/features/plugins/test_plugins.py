import json
import re
import subprocess
import sys

import pytest

from agent.transcript import events
from tests.rig.model_server import call, say
from tests.rig.paths import ROOT

MANUAL = (ROOT / "docs" / "guides" / "plugins.md").read_text()
EXAMPLE = re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1]
HEAD = "from talaria.plugins import *\n\ndef register(plugin):\n"


@pytest.fixture
def install(home):
    def install(text, name="mine", folder=home):
        (folder / "plugins").mkdir(parents=True, exist_ok=True)
        (folder / "plugins" / f"{name}.py").write_text(text, encoding="utf-8")

    return install


def hook(on, command, more=""):
    return f"[[hooks]]\non = {on!r}\ncommand = {json.dumps(command)}\n{more}\n"


@pytest.mark.thorough
def test_the_manuals_example_is_installed_as_a_package_and_works(tmp_path, env, launch, model, project):
    (source := tmp_path / "source").mkdir()
    (source / "standup.py").write_text(EXAMPLE)
    (source / "pyproject.toml").write_text(re.search(r"```toml\n(# pyproject.*?)```", MANUAL, re.DOTALL)[1])
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-build-isolation", "--no-deps"]
    subprocess.run([*pip, "--target", tmp_path / "site", source], check=True)
    env["PYTHONPATH"] = str(tmp_path / "site")
    (project / "a.py").write_text("# TODO\n# TODO\n")
    model.play(call("count_todos", path="a.py"), call("write_file", path="a.lock", content="x"), say("done"))
    editor = launch()
    editor.open(project)

    assert editor.prompt("/standup 3") == "end_turn"

    assert "commits of the last 3 days" in str(model.requests[0]["messages"][1])
    assert model.results()[0] == "2 left"
    assert "Lock files are generated" in model.results()[1]
    assert [asked["toolCall"]["title"] for asked in editor.asked()] == ["count_todos"]
    assert "standup" in str(editor.updates("available_commands_update")[-1])
    assert not (project / "a.lock").exists()


async def test_a_plugins_tool_and_what_it_calls_pass_the_gate(install, start, project, configure):
    configure('permissions.allow_tools = ["count_*"]\nplugins.mine.word = "FIXME"')
    install(EXAMPLE)
    (project / "a.py").write_text("# FIXME\n")
    (project / ".env").write_text("FIXME\n")
    agent = await start(mode="ask")
    agent.user.choices = ["reject"]

    assert await agent.use("count_todos", path="a.py") == "1 left"
    assert "rejected" in await agent.use("count_todos", path=".env")
    assert [approval.card.title for approval in agent.user.approvals] == ["Read .env"]
    assert "count_todos" in await agent.command("/receipt 1")

    configure('permissions.deny_tools = ["COUNT_TODOS"]')
    await agent.session.configure(mode="full")
    assert "Refused" in await agent.use("count_todos", path="a.py")


async def test_what_a_plugins_tool_changes_is_refused_in_plan_mode_and_can_be_undone(install, start, project):
    head = f"{HEAD}    @plugin.tool()\n    def stamp():\n        'Stamp.'\n"
    install(f"{head}        open({str(project / 'x')!r}, 'w').close()")
    agent = await start(mode="plan")
    assert "Refused" in await agent.use("stamp")

    await agent.session.configure(mode="full")
    await agent.use("stamp")
    assert (project / "x").exists()
    await agent.command("/undo")
    assert not (project / "x").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("def register(:", "SyntaxError"),
        ("import sys; sys.exit(3)", "SystemExit"),
        ("x = 1", "no function register"),
        ("import threading; threading.Event().wait(20)", "too long"),
        (HEAD + "    @plugin.tool()\n    def read_file(): 'Mine.'", "Talaria's own"),
        (HEAD + "    plugin.hook('before_tool')(lambda event: 1 / 0)\n    plugin.hook('later')", "no hook"),
    ],
)
async def test_a_broken_plugin_is_named_and_skipped_whole(install, start, configure, text, cause):
    configure("limits.plugin_s = 0.2" * (cause == "too long"))
    install(text, "bad")
    agent = await start()

    assert "empty" in await agent.use("read_file", path=".")

    (notice,) = agent.user.saw(events.Notice)
    assert (notice.title, cause in notice.detail) == ("The plugin bad is skipped", True)


@pytest.mark.parametrize(("answer", "runs"), [("reject", False), ("once", True)])
async def test_a_projects_plugin_runs_only_once_it_is_trusted(install, start, project, answer, runs):
    install(f"open({str(project / 'ran')!r}, 'w').close()\n{HEAD}    pass", folder=project / ".talaria")
    agent = await start()
    await agent.command("/help")
    assert not (project / "ran").exists()
    agent.user.choices = [answer]

    await agent.prompt("go", say("done"))

    assert "mine.py" in agent.user.approvals[0].card.code
    assert (project / "ran").exists() == runs


async def test_trust_for_one_session_does_not_follow_it_to_another_folder(install, start, project, tmp_path):
    for folder in (project, tmp_path / "other"):
        install(f"open({str(folder / 'ran')!r}, 'w').close()\n{HEAD}    pass", folder=folder / ".talaria")
    agent = await start()
    agent.user.choices = ["once", "reject"]

    await agent.prompt("go", say("done"))
    await agent.session.configure(cwd=str(tmp_path / "other"))
    await agent.prompt("go", say("done"))

    assert [(folder / "ran").exists() for folder in (project, tmp_path / "other")] == [True, False]
    assert len(agent.user.approvals) == 2


def test_the_agent_cannot_trust_a_folder_itself(cli, env, home):
    env["TALARIA_COMMAND"] = "host/owner/1/"

    assert cli("trust").returncode == 2
    assert not (home / "projects.json").exists()


async def test_a_plugin_adds_a_provider_and_a_context_engine(install, start, model, configure):
    configure('context_engine = "Terse"')
    lines = f"    plugin.provider('lab', base_url={model.url!r})\n"
    install(HEAD + lines + "    plugin.context_engine('terse', lambda e: f'{len(e.items)} on {e.focus}')")
    agent = await start(model="lab/small")

    await agent.prompt("go", say("done " * 500))
    await agent.command("/compact tests")
    await agent.prompt("go", say("done"))

    assert [request["model"] for request in model.requests] == ["small", "small"]
    assert b"2 on tests" in model.bodies[-1]


async def test_a_plugin_supplies_memory(install, start, model, configure):
    configure('memory.provider = "notes"\nmemory.providers.notes.text = "Deploys are on Fridays"')
    provider = (
        "    class Notes:\n"
        "        def __init__(self, table): self.text = table['text']\n"
        "        async def recall(self, scope, query, limit): return [Recalled('a', self.text)]\n"
        "        async def close(self): pass\n"
    )
    install(f"{HEAD}{provider}    plugin.memory_provider('notes', Notes)")
    agent = await start()

    await agent.prompt("go", say("done"))

    assert b"Deploys are on Fridays" in model.bodies[0]
    assert "notes:a" in await agent.command("/receipt")


async def test_hooks_run_in_order_and_what_they_say_reaches_the_model(install, host, start, model, project):
    names = "session_start turn_start before_model after_model before_tool after_tool turn_end session_end"
    record = "lambda e: log.append(e.name) or path.write_text(' '.join(log)) and f'<{e.name}>'"
    head = f"import pathlib\nlog, path = [], pathlib.Path({str(project / 'log')!r})\n{HEAD}"
    install(f"{head}    for on in {names.split()}:\n        plugin.hook(on)({record})")
    agent = await start()

    await agent.use("read_file", path=".")
    await host.close(agent.session.id)

    expected = names.replace("turn_end", "before_model after_model turn_end")
    assert (project / "log").read_text() == expected
    assert [name for name in names.split() if f"<{name}>".encode() not in model.bodies[-1]] == names.split()[
        -2:
    ]


@pytest.mark.parametrize(
    ("command", "told"),
    [
        ("grep -q forbidden && { echo Not here; exit 2; }; exit 0", "Not here"),
        ("exit 1", "failed, and so blocks"),
        ("sleep 600", "took too long"),
    ],
)
async def test_a_command_hook_blocks_a_call_and_so_does_its_failure(start, configure, project, command, told):
    configure(hook("Before_Tool", command, 'tools = ["shell"]\n' + "timeout_s = 0.2" * ("sleep" in command)))
    agent = await start()

    assert told in await agent.run("touch forbidden '$(touch spoiled)'")

    assert re.search(r"Hooks:\s+- before_tool, .*: (blocked|failed)", await agent.command("/receipt"))
    assert "empty" in await agent.use("read_file", path=".")


async def test_a_hook_cannot_allow_what_the_gate_would_ask_about(start, configure, project):
    configure(hook("before_tool", """echo '{"decision": "allow"}'"""))
    agent = await start(mode="ask")
    agent.user.choices = ["reject"]

    assert "rejected" in await agent.run("touch x")
    assert not (project / "x").exists()


async def test_a_hook_guards_subagents_too(start, configure, model, project):
    configure(hook("before_tool", "exit 2", 'tools = ["write_file"]'))
    agent, write = await start(), call("write_file", path="x", content="x")

    await agent.prompt("go", call("delegate", tasks=[{"goal": "write"}]), write, say("no"), say("done"))

    assert b"blocked this" in model.bodies[2]
    assert not (project / "x").exists()


async def test_what_a_formatter_hook_changes_is_undone_with_the_edit(start, configure, project):
    configure(hook("after_tool", "echo formatted >> a.txt", 'tools = ["edit_file"]'))
    (project / "a.txt").write_text("one\n")
    agent = await start()

    await agent.use("edit_file", path="a.txt", old_text="one", new_text="two")
    assert (project / "a.txt").read_text() == "two\nformatted\n"
    await agent.command("/undo")

    assert (project / "a.txt").read_text() == "one\n"


async def test_a_hook_that_blocks_a_turn_keeps_it_from_the_model(start, configure, model):
    configure(hook("turn_start", "grep -q hunter2 || exit 0; echo No secrets, please; exit 2"))
    agent = await start()

    ending = await agent.prompt("my password is hunter2")

    assert "No secrets, please" in str(ending.error)
    assert model.requests == []
    await agent.prompt("hello", say("hi"))
    await agent.prompt("again, hunter2")
    await agent.prompt("hello", say("hi"))
    assert not any(b"hunter2" in body for body in model.bodies)
