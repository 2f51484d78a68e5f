"""Harbor's own validator judges what `talaria sessions export --format atif` writes."""

import json
import subprocess

import pytest

from tests.agent.services.trajectories import scenes

EACH_LINE = """
import json, sys
from harbor.utils.trajectory_validator import TrajectoryValidator
for line in sys.stdin:
    validator = TrajectoryValidator()
    validator.validate(json.loads(line))
    print(json.dumps(validator.get_errors()))
"""


@pytest.fixture
def harbor(component):
    python = component("harbor/bin/python")
    return lambda *arguments, stdin="": subprocess.run(
        [python, "-I", *arguments], input=stdin, capture_output=True, encoding="utf-8"
    )


@pytest.fixture
def stage(host, start, project, home, configure):
    return scenes.Stage(host, start, project, home, configure)


async def test_every_sort_of_session_is_valid(harbor, stage, cli, model):
    ids = {}
    for scene in scenes.SCENES:
        model.reset()
        ids[scene.__name__] = await scene(stage)

    checked = harbor(
        "-c", EACH_LINE, stdin=cli("sessions", "export", *ids.values(), "--format", "atif").stdout
    )

    assert checked.stderr == ""
    assert dict(zip(ids, checked.stdout.splitlines(), strict=True)) == dict.fromkeys(ids, "[]")


async def test_harbors_command_takes_a_file_and_rejects_it_once_it_is_broken(harbor, stage, cli, tmp_path):
    file = tmp_path / "trajectory.json"
    cli("sessions", "export", await scenes.delegated(stage), "--format", "atif", "--output", file)
    assert harbor("-m", "harbor.utils.trajectory_validator", file).returncode == 0

    document = json.loads(file.read_text())
    child = document["subagent_trajectories"][0]
    child["steps"][2]["observation"]["results"][0]["source_call_id"] = "no_such_call"
    file.write_text(json.dumps(document))
    checked = harbor("-m", "harbor.utils.trajectory_validator", file)

    assert checked.returncode == 1
    assert "'no_such_call' which is not found" in checked.stderr
