"""Talaria as users get it: installed outside the checkout, on every Python that it supports."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rig.machine import require
from tests.rig.model_server import call, say

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet"]
PINNED = ["--constraint", ROOT / "constraints.txt"]
PYTHONS = ("3.11", "3.12", "3.13", "3.14", "3.15")  # .ci/run installs these
LIGHT_EXTRAS = "browser,discord,docker,email,honcho,matrix,serve,slack,telegram"

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True
    )
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture
def programs(tmp_path):
    return tmp_path / "venv" / "bin"


@pytest.fixture
def run(programs, env, project, tmp_path):
    """Runs a program of the new environment, which must succeed, and returns its output."""

    def run(program, *arguments, cwd=project):
        ended = subprocess.run(
            [programs / program, *arguments],
            env={**env, "TMPDIR": str(tmp_path)},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert ended.returncode == 0, ended.stderr
        return ended.stdout

    return run


@pytest.mark.parametrize("version", PYTHONS)
def test_the_wheel_works_on_python(
    version, wheel, component, programs, run, launch, model, project, tmp_path
):
    uv = component("uv/bin/uv")  # it installs in seconds what takes pip a minute
    python = component(f"python{version}/bin/python")
    install = [uv, "pip", "install", "--quiet", "--python", programs / "python", *PINNED]
    subprocess.run([uv, "venv", "--quiet", "--python", python, programs.parent], check=True)
    subprocess.run([*install, wheel], check=True)
    assert run("python", "--version").startswith(f"Python {version}.")

    run("talaria", "demo", "--scripted")
    (sample,) = tmp_path.glob("talaria-demo-*")
    assert run("python", "-c", "import prices; print(prices.total([2000], 25))", cwd=sample) == "1500\n"
    run("python", "-m", "unittest", "test_prices", cwd=sample)

    model.play(
        call("write_file", path="a", content="made"), call("run_command", command="cat a"), say("Done.")
    )
    editor = launch(command=[programs / "talaria-acp"])
    editor.open(project)
    assert editor.prompt("go") == "end_turn"
    assert model.results()[1] == "made\n[exit code 0]"
    assert len(json.loads(run("talaria", "sessions", "list", "--json"))) == 2
    assert len(json.loads(run("talaria", "eval", "starter", "--list", "--json"))) == 10

    subprocess.run([*install, f"{wheel}[{LIGHT_EXTRAS}]"], check=True)
    models_built = run("python", "-I", Path(__file__).with_name("support") / "import_everything.py")
    assert int(models_built) > 100


def test_pip_installs_it_from_a_git_url(programs, run):
    require((ROOT / ".git").exists(), "a git checkout")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", programs.parent], check=True)
    install = [*PIP, "--python", programs / "python", "install", "--no-compile", *PINNED]
    subprocess.run([*install, f"git+{ROOT.as_uri()}"], check=True)

    run("talaria", "demo", "--scripted")
    assert len(json.loads(run("talaria", "sessions", "list", "--json"))) == 1
