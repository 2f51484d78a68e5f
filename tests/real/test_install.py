import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rig.machine import require
from tests.rig.model_server import call, say

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet"]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout_it_does_a_full_turn(source, launch, env, model, project, tmp_path):
    if source == "wheel":
        subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        require((ROOT / ".git").exists(), "a git checkout")
        requirement = f"git+{ROOT.as_uri()}"
    programs = tmp_path / "venv" / "bin"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", programs.parent], check=True)
    install = [
        "--python",
        programs / "python",
        "install",
        "--constraint",
        ROOT / "constraints.txt",
        requirement,
    ]
    subprocess.run([*PIP, *install], check=True)

    model.play(
        call("write_file", path="a", content="made"), call("run_command", command="cat a"), say("Done.")
    )
    editor = launch(command=[programs / "talaria-acp"])
    editor.open(project)
    assert editor.prompt("go") == "end_turn"
    assert model.results()[1] == "made\n[exit code 0]"

    options = {"env": {**env, "TMPDIR": str(tmp_path)}, "cwd": project, "capture_output": True, "check": True}
    subprocess.run([programs / "talaria", "demo", "--scripted"], stdin=subprocess.DEVNULL, **options)
    assert (
        len(
            json.loads(subprocess.run([programs / "talaria", "sessions", "list", "--json"], **options).stdout)
        )
        == 2
    )
