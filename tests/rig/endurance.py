"""Long sessions through the real process: in a small window, and with a provider that fails."""

import json
import random
from dataclasses import dataclass

from tests.rig.machine import query
from tests.rig.model_server import CUT, STALL, Broken, Refusal
from tests.rig.wire_formats import Says

REQUEST = "Go through every file, and keep THIS  exact wording in mind."
WINDOW = 16_000


@dataclass
class LongSession:
    stop_reason: str
    rounds: int
    largest_request_tokens: int
    requests_without_the_users: int
    breaks: int
    breaks_elsewhere: int  # than right after a compaction
    maskings: int
    summaries: int


def long_session(editor, model, project, home, rounds):
    """The session must have a window of WINDOW tokens, and a limit of model calls above `rounds`."""
    chance, compactions = random.Random(5), []  # in the ledger as each request came
    for number in range(50):
        (project / f"{number}.txt").write_text(
            f"line of file {number}\n" * chance.choice([3, 20, 60, 150, 2_000])
        )

    def methods():
        return [
            json.loads(body)["method"]
            for (body,) in query(home, "SELECT body FROM entries WHERE kind = 'compacted'")
        ]

    def answer(request):
        if "tools" not in request:
            return Says("A summary. " * 40)
        compactions.append(len(methods()))
        if (number := len(compactions)) > rounds:
            return Says("Finished.")
        call = ("read_file", {"path": f"{number % 50}.txt"})
        call = (
            ("write_file", {"path": f"out/{number}.txt", "content": "text\n" * 40})
            if number % 10 == 0
            else call
        )
        return Says(f"Round {number}.", "Thinking it over.", [call])

    model.window, model.otherwise = WINDOW, answer
    reason = editor.start_prompt(REQUEST).result(900)["stopReason"]
    bodies = [body for body in model.bodies if b'"tools":' in body]
    broken = [n for n in range(1, len(bodies)) if not bodies[n].startswith(bodies[n - 1].removesuffix(b"]}"))]
    return LongSession(
        reason,
        len(compactions) - 1,
        max(map(len, model.bodies)) // 4,
        sum(REQUEST.encode() not in body for body in bodies),
        len(broken),
        sum(compactions[n] == compactions[n - 1] for n in broken),
        methods().count("masked"),
        methods().count("summary"),
    )


def failing_turns(editor, model, project, turns):
    """Returns how many turns came out right, and how many requests failed of how many."""
    chance, script, failures, right = random.Random(5), [], [], 0

    def answer(request):
        says = script[f"echo {number} >> log" in str(request["messages"])]
        if chance.random() >= 0.3:
            return says
        cut = Broken(says, chance.randrange(7), chance.choice([CUT, None]))
        stall = Broken(says, chance.randrange(7), STALL)
        failures.append(chance.choice([Refusal(429, headers={"Retry-After": "0"}), Refusal(500), cut, stall]))
        return failures[-1]

    model.otherwise = answer
    for number in range(turns):
        command = ("run_command", {"command": f"echo {number} >> log"})
        script[:] = [
            Says(f"I will note turn {number}.", "Hm.", [command]),
            Says(f" Turn {number} is in the log now.", "So."),
        ]
        expected = "".join(says.text for says in script)
        editor.messages.clear()
        is_right = editor.prompt(f"Turn {number}") == "end_turn" and editor.text() == expected
        right += is_right and (project / "log").read_text().split() == list(map(str, range(number + 1)))
    return right, len(failures), len(model.bodies)
