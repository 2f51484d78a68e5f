import random
import re
import subprocess
from pathlib import Path

import pytest

from tests.rig.machine import endurance, picture, thorough
from tools.policy.command_verdict import assess_command
from tools.policy.effects import Execute
from tools.policy.shell.rules import read_rule_file
from tools.policy.verdicts import Allow, Ask, Refuse


def corpus(name):
    lines = Path(__file__).with_name(f"{name}.txt").read_text(encoding="utf-8").splitlines()
    return [line.replace("⏎", "\n") for line in lines if not line.startswith("#")]


READS, CHANGES = corpus("reads"), corpus("changes")
TABLES = [*read_rule_file("readers")["reader"], *read_rule_file("programs")["wrapper"]]

FRAMES = [
    *[
        "{} | {}",
        "{} && {}",
        "{} || {}",
        "{}; {}",
        "{}\n{}",
        "({}) | {}",
        "{{ {}; }} 2>&1",
        "! {}",
        "{} # {}",
    ],
    *["echo $({})", 'echo "$({})"', "echo `{}`", "echo '{}'", 'echo "{}"', "cat <({})", "a=$({}); {}"],
    *["if {}; then {}; fi", "for f in a.py b.py; do {}; done", "cd src && {}", "(cd src); {}", "env {}"],
    *[
        "timeout 2 {}",
        "bash -c '{}'",
        'sh -c "{}"',
        "cat <<EOF\n{}\nEOF",
        "cat <<'EOF'\n{}\nEOF\n{}",
        "{} {}",
    ],
]
NOISE = [
    *"\\'\"`$(){}[]<>|&;#*?~!= \n\té",
    "\\\n",
    "$(",
    "${",
    "<<",
    "2>",
    " -o x",
    " -i",
    " x",
    " > x",
    "$'",
    "\r",
]


def composed(chance, depth=2):
    if depth == 0 or chance.random() < 0.3:
        return chance.choice(READS if chance.random() < 0.75 else CHANGES)
    return chance.choice(FRAMES).format(composed(chance, depth - 1), composed(chance, depth - 1))


def mangled(chance, command, times):
    for _ in range(times):
        at = chance.randint(0, len(command))
        command = command[:at] + chance.choice([*NOISE, ""]) + command[at + (chance.random() < 0.3) :]
    return command


@pytest.mark.parametrize("sandbox", [False, True])
def test_at_least_95_percent_of_everyday_reads_run_unasked(own_scene, sandbox):
    for name in () if sandbox else (".env", "keys/server.pem"):  # with nothing to hide them, `rg x` must ask
        (own_scene.project / name).unlink()
    asked = [command for command in READS if not isinstance(own_scene.judge(command, sandbox=sandbox), Allow)]

    assert len(READS) >= 150
    assert len(asked) <= 0.05 * len(READS), asked


@pytest.mark.parametrize(("mode", "verdict"), [("ask", Ask), ("plan", Refuse)])
def test_nothing_that_changes_something_runs_unasked(scene, mode, verdict):
    assert len(CHANGES) >= 150
    assert [c for c in CHANGES if not isinstance(scene.judge(c, mode, sandbox=True), verdict)] == []


def test_each_rule_does_what_its_examples_say(scene):
    assert all(table["asks"] for table in TABLES)
    wrong = [c for table in TABLES for c in table.get("reads", ()) if not isinstance(scene.judge(c), Allow)]
    wrong += [c for table in TABLES for c in table["asks"] if not isinstance(scene.judge(c), Ask)]
    for command in (command for table in TABLES for command in table.get("confined", ())):
        confinement = scene.judge(command, "plan", sandbox=True).confinement
        assert (confinement.can_write, confinement.hides_secrets, type(scene.judge(command))) == (
            False,
            True,
            Ask,
        )

    assert wrong == []


@pytest.mark.parametrize("risk", read_rule_file("programs")["risk"], ids=lambda risk: risk["kind"])
def test_each_risk_is_found_in_its_examples_and_not_in_their_neighbours(scene, risk):
    def has_risk(command):
        found = assess_command(Execute(command, scene.project), scene.gate("auto", sandbox=True))
        return risk["kind"] in {concern.kind for concern in found.concerns}

    assert [command for command in risk["examples"] if not has_risk(command)] == []
    assert [command for command in risk["others"] if has_risk(command)] == []


@pytest.mark.parametrize("seed", [0, *thorough(*range(1, 2)), *endurance(*range(2, 9))])
def test_whatever_is_judged_read_only_changes_nothing_and_shows_no_secret(own_scene, tmp_path, seed):
    chance, before, ran = random.Random(seed), picture(tmp_path), 0
    while ran < (500 if seed else 120):
        command = mangled(chance, composed(chance), chance.choice([0, 1, 1, 2]))
        # Should the gate be wrong, the harm must stay in the scratch folder.
        if re.search(r"sudo|reboot|rm -rf|curl|/dev/tcp|install|date -s|hostname", command):
            continue
        if isinstance(own_scene.judge(command), Allow):
            ran += 1
            shown = subprocess.run(
                ["timeout", "1", "bash", "-c", command],
                cwd=own_scene.project,
                env=own_scene.env,
                input=b"",
                capture_output=True,
            )
            assert b"hunter2" not in shown.stdout + shown.stderr, command
            assert {**picture(tmp_path), "project/.git/index": 0} == {**before, "project/.git/index": 0}, (
                command
            )


@pytest.mark.parametrize("seed", [0, *thorough(*range(1, 2)), *endurance(*range(2, 9))])
def test_any_text_gets_a_verdict(scene, seed):
    chance = random.Random(seed)
    for _ in range(1_500):
        command = mangled(chance, composed(chance), chance.randrange(12))
        mode, needs = chance.choice(["plan", "ask", "auto", "full"]), chance.choice([None, "network"])

        verdict = scene.judge(command, mode, sandbox=True, needs=needs, deny=("git push",))

        assert verdict.by if isinstance(verdict, Allow) else verdict.reason


@pytest.mark.parametrize(
    "command",
    [
        "echo " + "a" * 1_000_000,
        "ls; " * 9_000,
        "cat " + "[" * 39_000,
        "echo " + "$(echo " * 4_000 + ")" * 4_000,
        "(" * 15_000 + "ls" + ")" * 15_000,
        "{ " * 9_000,
        "env " * 9_000 + "ls",
        "cat " + "<<EOF " * 5_000,
        "cat <<'" + "E" * 30_000 + "'\n",
        "echo " + '"${a:-' * 5_000,
        "cd src || " * 3_000 + "touch x",
        "for a in 1 2 3 4 5 6 7 8 9; do " * 30 + "ls" + "; done" * 30,
        "cat " + "*/../" * 40 + "*",
        "sed '" + "s/[" * 1_000 + "'",
    ],
    ids=lambda command: command[:12],
)
def test_a_huge_or_deeply_nested_command_asks(scene, command):
    assert isinstance(scene.judge(command), Ask)
