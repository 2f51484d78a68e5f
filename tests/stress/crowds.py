"""Many sessions and many turns, each with a marker of its own in its prompt, its file and its answer."""

import itertools
import re
import threading
import time

from tests.rig.editor import PATIENCE_S
from tests.rig.wire_formats import Says

_MARKER = re.compile(r"mark-(\d+)-\d+")
_PROMPT = re.compile(r"Do ([a-z ]+) for (mark-(\d+)-\d+)")
_WORK = ("read", "edit", "run")


class Crowd:
    """Plays both the users and the model."""

    def __init__(self, trial):
        self.trial, self.editor = trial, trial.editor
        self.sessions = {}  # number -> id, file
        self.meeting = None  # a barrier for the first request of each turn
        trial.model.otherwise = self._answer
        self.editor.initialize()

    def open(self, number, folder):
        folder.mkdir(exist_ok=True)
        (file := folder / f"{number % 100}.txt").write_text(f"mark-{number}-0\n")
        reply = self.editor.request("session/new", cwd=str(folder), mcpServers=[])
        self.sessions[number] = reply["sessionId"], file

    def close(self, number):
        self.editor.request("session/close", sessionId=self.sessions.pop(number)[0])

    def turn(self, turn, work):
        """Run a turn in every session at once, and check all that each was sent."""
        self.editor.messages.clear()
        replies = {
            number: self.editor.start_prompt(f"Do {' '.join(work)} for mark-{number}-{turn}", session=session)
            for number, (session, _) in self.sessions.items()
        }
        for reply in replies.values():
            assert reply.result(3 * PATIENCE_S)["stopReason"] == "end_turn"
        for number, (session, file) in self.sessions.items():
            marker, cards = f"mark-{number}-{turn}", self.editor.cards(session)
            sent = [m for m in self.editor.messages if m.get("params", {}).get("sessionId") == session]
            assert set(_MARKER.findall(str(sent))) == {str(number)}, f"{marker} was sent another's marker"
            assert self.editor.text(session=session) == f"All is done for {marker}."
            assert all(card["status"] == "completed" for card in cards), cards
            assert len(cards) >= len(work)
            assert "edit" not in work or file.read_text() == f"{marker}\n"

    def _answer(self, request):
        messages = request["messages"]
        if len(owners := set(_MARKER.findall(str(messages)))) > 1:
            self.trial.model.faults.append(f"one request held the markers of sessions {owners}")
        if "tools" not in request:
            return Says("A summary.")
        at = max(n for n, message in enumerate(messages) if _PROMPT.search(str(message["content"])))
        work, marker, number = _PROMPT.findall(str(messages[at]["content"]))[-1]
        file = self.sessions[int(number)][1]
        step = sum(message["role"] == "tool" for message in messages[at:])
        if self.meeting and not step:
            self.meeting.wait(PATIENCE_S)
        calls = {
            "read": ("read_file", {"path": file.name}),
            "edit": (
                "edit_file",
                {"path": file.name, "old_text": file.read_text(), "new_text": f"{marker}\n"},
            ),
            "run": ("run_command", {"command": f"cat {file.name}; echo {marker} > {file.stem}.log"}),
        }
        left = work.split()[step:]
        return Says(calls=[calls[left[0]]]) if left else Says(f"All is done for {marker}.")


def at_once(trial, sessions, turns):
    """Half of the sessions share a folder. No turn goes on until all have reached the model."""
    crowd = Crowd(trial)
    for number in range(sessions):
        crowd.open(number, trial.project / ("shared" if number % 2 else str(number)))
    crowd.meeting = threading.Barrier(sessions)
    for turn in range(1, turns + 1):
        crowd.turn(turn, _WORK)
    return f"{sessions * turns} turns, none crossed"


def in_turn(trial, turns, turns_a_session):
    """The process's weight after each fifth of the turns. A turn reads, edits or runs a command."""
    crowd, weights = Crowd(trial), []
    for count, work in zip(range(turns), itertools.cycle(_WORK), strict=False):
        number, turn = divmod(count, turns_a_session)
        if not turn:
            crowd.open(number, trial.project)
        crowd.turn(turn + 1, [work])
        if turn + 1 == turns_a_session < turns:
            crowd.close(number)
        if (count + 1) % (turns // 5) == 0:
            time.sleep(0.1)  # for the last command's processes to be reaped
            weights.append(trial.weigh())
    return weights
