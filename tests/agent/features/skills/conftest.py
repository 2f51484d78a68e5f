import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

from agent.transcript import events
from talaria.cli.skills.arguments import skills_app
from tests.rig.model_server import calls, say


@pytest.fixture
def use():
    """As `Driver.use`, for a tool that has a parameter called name."""

    async def use(agent, tool, **arguments):
        assert (await agent.prompt("go", calls((tool, arguments)), say("done"), say("ok"))).error is None
        agent.model.steps.clear()
        return agent.user.saw(events.CallEnded)[-1].result.text

    return use


@pytest.fixture
def user_home(env):
    return Path(env["HOME"])


@pytest.fixture
def put():
    """Writes a skill on `shelf`, and returns its folder."""

    def put(shelf, name, body="Do it well.", front="", files=None):
        text = f"---\nname: {name}\ndescription: About {name}\n{front}---\n\n{body}\n"
        for path, content in {"SKILL.md": text, **(files or {})}.items():
            (shelf / name / path).parent.mkdir(parents=True, exist_ok=True)
            (shelf / name / path).write_text(content)
            if content.startswith("#!"):
                (shelf / name / path).chmod(0o755)
        return shelf / name

    return put


@pytest.fixture
def skills(env, project, user_home, monkeypatch):
    """`talaria skills`, in this process."""
    (user_home / ".gitconfig").write_text("[user]\nname = Ann\nemail = ann@example.invalid\n")
    monkeypatch.chdir(project)
    monkeypatch.delenv("TALARIA_COMMAND", raising=False)
    return lambda *arguments, stdin="": CliRunner().invoke(
        skills_app, [*map(str, arguments)], input=stdin, env=env, catch_exceptions=False
    )


@pytest.fixture
def git(env, skills):
    def git(folder, *arguments):
        done = subprocess.run(
            ["git", *map(str, arguments)], cwd=folder, env=env, capture_output=True, check=True
        )
        return done.stdout.decode().strip()

    return git
