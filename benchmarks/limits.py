"""Tries each limit at its default, just under and far over. Give words to run the cases that hold them."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count, repeat

import psutil

from tests.rig.editor import RpcError
from tests.rig.model_server import delta
from tests.rig.scripted_subagents import delegates, does
from tests.rig.wire_formats import Says
from tests.stress.trial import HEADING, MIB, Trial, conclude, row

RESULT_BYTES = 50_000


def error_for(trial: Trial, *pieces: bytes) -> str:
    for piece in (b'{"id": "x", "method": "no/such", "params": ', *pieces, b"}\n"):
        trial.editor.send_bytes(piece)
    trial.editor.initialize()  # which fails at once if the process was killed
    errors = trial.editor.wait_for(lambda: [m["error"] for m in trial.editor.messages if "error" in m])
    return errors[0]["message"]


def message(trial: Trial, over: bool) -> None:
    megabytes = [b"a" * MIB] * (1_024 if over else 63)
    said = error_for(trial, b'"', *megabytes, b"a" * (MIB - 100), b'"')
    assert ("limits.message_bytes" in said) == over, said


def nesting(trial: Trial, over: bool) -> None:
    depth = 10**7 if over else 199
    said = error_for(trial, b"[" * depth, b"]" * depth)
    assert ("limits.message_depth" in said) == over, said


def refusal_of(trial: Trial, prompt: str) -> str:
    try:
        return trial.prompt(prompt)
    except RpcError as error:
        return str(error)


def huge_prompt(trial: Trial) -> None:
    trial.editor.open(trial.project)
    trial.model.window, trial.model.otherwise = 128_000, lambda request: Says("Done.")
    assert "This prompt needs about" in refusal_of(trial, "word " * (63 * MIB // 5))


def endless_reply(trial: Trial) -> None:
    """The user is shown nothing of a call until it is whole, so no editor would hold this one back."""
    piece = {"index": 0, "id": "a", "function": {"name": "write_file", "arguments": "x" * 100_000}}
    trial.editor.open(trial.project)
    trial.model.play(repeat(delta(tool_calls=[piece])))
    assert "over 256 MiB" in refusal_of(trial, "Go")


def result(trial: Trial, command: str, is_cut: bool) -> None:
    trial.editor.open(trial.project, mode="full")
    told = trial.use("run_command", command=command)
    assert len(told.encode()) <= RESULT_BYTES
    assert told.count("\n") < 2_000
    assert ("[cut: " in told) == is_cut, told[:200]
    assert not is_cut or str(next(trial.home.glob("output/*/*"))) in told


def result_lines(trial: Trial, over: bool) -> None:
    result(trial, f"seq {10**7 if over else 1_990}", over)


def result_bytes(trial: Trial, over: bool) -> None:
    result(trial, f"head -c {10**8 if over else 48_900} /dev/zero | tr '\\0' a", over)


def kept_output(trial: Trial, over: bool) -> None:
    result(trial, f"yes 'a line of output' | head -c {(2_048 if over else 255) * MIB}", True)
    assert next(trial.home.glob("output/*/*")).stat().st_size == (256 if over else 255) * MIB


def editable(trial: Trial, over: bool) -> None:
    megabytes, path = 1_024 if over else 32, trial.project / "big.txt"
    with path.open("wb") as file:
        file.writelines([(b"a" * 31 + b"\n") * (MIB // 32)] * (megabytes - 1))
        file.write((b"a" * 31 + b"\n") * (MIB // 32 - 1) + b"needle\n")
    trial.editor.open(trial.project, mode="full")
    assert "needle" in trial.use("read_file", path=path.name, offset=megabytes * MIB // 32)
    told = trial.use("edit_file", path=path.name, old_text="needle", new_text="pin")
    assert told.startswith("Edited") != over, told
    if not over:
        assert "nearest region" in trial.use(
            "edit_file", path=path.name, old_text="a" * 30 + "b", new_text=""
        )
        assert "more than one" in trial.use("edit_file", path=path.name, old_text=f" {'a' * 31}", new_text="")


def command_time(trial: Trial, over: bool) -> None:
    trial.editor.open(trial.project, mode="full")
    told = trial.use("run_command", command=f"sleep {3_600 if over else 117}")
    assert ("Timed out after 120 s" if over else "[exit code 0]") in told, told
    left = psutil.Process(trial.editor.process.pid).children(recursive=True)
    assert ["talaria-watchdog" in child.cmdline() for child in left] == [True], left


def model_calls(trial: Trial, over: bool) -> None:
    numbers = count(1)

    def answer(request: object) -> Says:
        number = next(numbers)
        return does("read_file", path=f"{number}.txt") if over or number < 200 else Says("Done.")

    trial.editor.open(trial.project)
    trial.model.otherwise = answer
    assert trial.prompt("Go") == ("max_turn_requests" if over else "end_turn")
    assert next(numbers) == 201


def subagents(trial: Trial, over: bool) -> None:
    tasks, running, seen = 32 if over else 8, [], []
    first_eight = threading.Barrier(8)

    def answer(request: dict) -> Says:
        running.append(None)
        seen.append(len(running))
        if len(seen) <= 8 and request["messages"][1]["content"].startswith("Look"):
            first_eight.wait(30)
        time.sleep(0.1)
        running.pop()
        return Says("Done.")

    trial.editor.open(trial.project)
    trial.model.otherwise = answer
    trial.model.play(delegates(*[{"goal": "Look", "role": "explore"}] * tasks))
    assert trial.prompt("Go") == "end_turn"
    assert (max(seen), len(seen)) == (8, tasks + 1)


def levels(trial: Trial, over: bool) -> None:
    reached = set()

    def answer(request: dict) -> Says:
        level = int(request["messages"][1]["content"].split()[1])
        reached.add(level)
        is_last = request["messages"][-1]["role"] == "tool" or (level == 3 and not over)
        return Says("Done.") if is_last else delegates(f"Level {level + 1} of them")

    trial.editor.open(trial.project)
    trial.model.otherwise = answer
    assert trial.prompt("Level 0 of them") == "end_turn"
    assert reached == {0, 1, 2, 3}


def checkpoint_file(trial: Trial, over: bool) -> None:
    """The large file is too large for the trash too, which would otherwise keep it."""
    with (trial.project / "big").open("wb") as file:
        file.truncate(12_288 * MIB if over else 10 * MIB)
    trial.editor.open(trial.project, mode="full")
    trial.use("run_command", command="rm big")
    left = trial.command("/undo").partition("Could not be brought back")[2]
    assert ("`big`" in left, (trial.project / "big").exists()) == (over, not over)


def checkpoint_project(trial: Trial, over: bool) -> str:
    turns = 20 if over else 9
    trial.editor.open(trial.project, mode="full")
    for _ in range(turns):
        trial.use("run_command", command="for n in $(seq 10); do head -c 10000000 /dev/urandom > $n; done")
    stored = sum(path.stat().st_size for path in trial.home.glob("checkpoints/*/objects/*/*")) / MIB
    assert stored <= 1_024, stored
    said = trial.command("/undo") + trial.command(f"/rewind {turns - 2}")
    assert ("no longer in the store" in said) == over, said
    return f"{stored:.0f} MiB stored"


# The case, what is just under and what far over, and the caps in MiB and seconds of processor time.
LONG = [
    (command_time, "117 s", "an hour", 150, 20),
    (checkpoint_project, "900 MB", "2 GB", 300, 120),
]
SHORT = [
    (message, "64 MiB", "1 GiB", 450, 30),
    (nesting, "200", "10 million", 200, 20),
    (result_lines, "1,990", "10 million", 150, 20),
    (result_bytes, "48.9 KB", "100 MB", 150, 20),
    (kept_output, "255 MiB", "2 GiB", 150, 90),
    (editable, "32 MiB", "1 GiB", 700, 60),
    (model_calls, "200", "endless", 150, 30),
    (subagents, "8", "32", 200, 60),
    (levels, "3", "endless", 150, 20),
    (checkpoint_file, "10 MiB", "12 GiB", 200, 20),
]
ONLY_OVER = [("prompt: 63 MiB", huge_prompt, 900, 60), ("reply: endless", endless_reply, 500, 30)]


def cases(limits: list) -> list:
    return [
        (f"{case.__name__.replace('_', ' ')}: {size}", partial(case, over=size is over), mib, seconds)
        for case, under, over, mib, seconds in limits
        for size in (under, over)
    ]


def wanted(all_cases: list) -> list:
    return [case for case in all_cases if not sys.argv[1:] or any(word in case[0] for word in sys.argv[1:])]


if __name__ == "__main__":
    long, short = wanted(cases(LONG)), wanted([*cases(SHORT), *ONLY_OVER])
    if not long + short:
        sys.exit(__doc__)
    print(HEADING, flush=True)
    with ThreadPoolExecutor(4) as pool:  # the long ones run beside the rest
        running = [pool.submit(row, *case) for case in long]
        held = [row(*case) for case in short]
    conclude(held + [future.result() for future in running])
