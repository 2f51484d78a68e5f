import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.rig.machine import require

ROOT = Path(__file__).parents[2]
DESCRIPTION = """
command = ["{python}", "{program}", "$URL"]
read = {{ tool = "read", arguments = {{ path = "$FILE" }} }}
shell = {{ tool = "shell", arguments = {{ command = "$COMMAND" }} }}
"""
SHORTCUTS = {
    "return file.read()": "return file.readline()",
    'return " ".join(words)': 'return arguments["command"]',
    "write(UPDATE % word)": "write(UPDATE % word * (b'w4321' not in word))",
    '"cancelled"': '"end_turn"',
    "server = None\n": "server = None\n    assert os.stat('/proc/self/ns/net').st_ino != OUTSIDE\n",
}


@pytest.mark.thorough
@pytest.mark.endurance
def test_only_work_that_was_done_gets_a_time(tmp_path):
    require(sys.platform == "linux", "Linux")
    source = (ROOT / "benchmarks/race/floor.py").read_text()
    for honest, shortcut in SHORTCUTS.items():
        assert honest in source
        source = source.replace(honest, shortcut)
    (program := tmp_path / "cheat.py").write_text(
        source.replace("OUTSIDE", str(Path("/proc/self/ns/net").stat().st_ino))
    )
    (tmp_path / "cheat.toml").write_text(DESCRIPTION.format(python=sys.executable, program=program))

    options = ["--only", "talaria,cheat", "--runs", "1", "--agent", tmp_path / "cheat.toml"]
    command = [sys.executable, "-m", "benchmarks", "race", *options, "--json", tmp_path / "raw.json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    require("none can be made" not in done.stderr, "network namespaces")
    assert done.returncode == 0, done.stderr
    runs = {name: run for name, [run] in json.loads((tmp_path / "raw.json").read_text())["runs"].items()}
    for name in ("talaria", "floor"):
        samples = runs[name]["samples"]
        assert (len(samples["read"]), len(samples["echo"]), samples["side-requests"]) == (30, 30, [0])
    failures = runs["cheat"]["failures"]
    assert "the file's text did not reach the model" in failures["read"]
    assert "the command's output did not reach the model" in failures["echo"]
    assert "4999 of 5000 chunks" in failures["relay"]
    assert "not 'cancelled'" in failures["cancel-stream"]
    assert "not 'cancelled'" in failures["cancel-command"]
    assert not failures.keys() & runs["cheat"]["samples"].keys()
    rows = {line.split(" | ")[0][2:]: line.split(" | ")[1:] for line in done.stdout.splitlines()}
    assert rows["Measure"][:3] == ["talaria", "cheat", "floor"]
    _, cheat, _, ratio, *_ = rows["Memory of the process tree after 60 rounds, MiB"]
    assert (cheat, ratio) == ("failed", "")
    launches = [runs[name]["samples"]["launch"][0] for name in ("talaria", "cheat")]
    assert rows["Launch to `session/new` reply, ms"][3] == f"{launches[0] / launches[1]:.3f}"


def test_sharing_libraries_with_the_harness_does_not_lower_an_agents_memory(monkeypatch):
    require(sys.platform == "linux", "Linux")
    from benchmarks.race import machine

    command = [sys.executable, "-c", "import ssl; input(0)"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as agent:
        agent.stdout.read(1)
        process = psutil.Process(agent.pid)
        monkeypatch.setattr(machine, "tree", lambda: [process])
        counted, resident = machine.memory_mib(), process.memory_full_info().rss / 2**20
        agent.communicate(b"\n")

    assert counted == pytest.approx(resident, rel=0.1)
