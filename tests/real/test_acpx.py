import json
import shlex
import subprocess

from tests.rig.editor import TALARIA
from tests.rig.model_server import call, say
from tests.rig.protocol import SCHEMA


def test_acpx_drives_a_turn_that_fixes_a_failing_test(component, env, model, sample):
    model.play(
        call("run_command", command="python3 -B -m unittest"),
        call("read_file", path="test_prices.py"),
        call(
            "edit_file",
            path="prices.py",
            old_text="- discount_percent",
            new_text="* (100 - discount_percent) // 100",
        ),
        call("run_command", command="python3 -B -m unittest"),
        say("Fixed."),
    )
    command = [
        component("npm/node_modules/.bin/acpx"),
        "--cwd",
        sample,
        "--agent",
        shlex.join([*TALARIA, "acp"]),
    ]
    command += ["--approve-all", "--format", "json", "--timeout", "60", "exec", "Fix the failing test"]

    done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)

    messages = list(map(json.loads, done.stdout.splitlines()))
    methods = [message.get("method") for message in messages]
    assert (methods.count("session/request_permission"), methods.count("fs/write_text_file")) == (3, 1)
    assert messages[-1]["result"]["stopReason"] == "end_turn"
    failing, test, _, passing = model.results()
    assert ("FAILED" in failing, "900" in test, passing.endswith("OK\n[exit code 0]")) == (True, True, True)


def test_our_copy_of_the_schema_is_the_official_one(component):
    assert (
        component("npm/node_modules/@agentclientprotocol/sdk/schema/v1/schema.json").read_bytes()
        == SCHEMA.read_bytes()
    )
