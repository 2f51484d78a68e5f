"""Seeded stories on the real process, which mix edits, commands, the user's saves, kills, undo and redo."""

import re
import sys
import time

import pytest

from tests.agent.commands.undo.test_undo_properties import NAMES, Story
from tests.rig.machine import eventually, is_running, picture, pids_in, thorough
from tests.rig.model_server import call, say

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports a command's writes")

INCOMPLETE = re.compile(r"Left alone:|only in part|Could not")


class Interleaving(Story):
    """Its user rejects every question, and so must never lose a word to an undo."""

    def __init__(self, seed, project, launch, model):
        super().__init__(seed, project)
        self.launch = launch
        self.model = model
        self.editor = launch()
        self.editor.open(project, mode="full")
        self.starts = []  # of the turns that can be taken back: the picture, and the words typed and present

    def user_edits(self):
        if self.chance.random() < 0.5:
            super().user_edits()
            return

        name, word = self.chance.choice(NAMES), f"user-{next(self.numbers)}."
        self.write(f"{name}.draft", [*self.lines(name), f"{word}\n"])
        (self.project / f"{name}.draft").replace(self.project / name)
        self.typed.add(word)

    def users_words(self):
        files = [path for path in self.project.rglob("*") if path.is_file()]
        return set(re.findall(r"user-\d+\.", "".join(path.read_text() for path in files)))

    def writes(self):
        name, other = self.chance.sample(NAMES, 2)
        word = f"agent-{next(self.numbers)}"
        return self.chance.choice(
            [
                f"echo {word} >> {name}",
                f"echo {word} > {name}",
                f"sed -i '1i {word}' {name}",
                f"exec 3>> {name} && echo {word} >&3",
                f"cp {name} {other}",
                f"mv {name} {other}",
                f"rm {name}",
                "rm -r d",
                f"mv d {word}",
                "true",
            ]
        )

    def say(self, text):
        self.editor.messages.clear()
        self.editor.answers = ["reject"]
        self.editor.prompt(text)
        return self.editor.text()

    def restart(self):
        session = self.editor.session
        self.editor = self.launch()
        self.editor.initialize()
        self.editor.load(session, self.project)

    def user_may_edit(self):
        while self.chance.random() < 0.5:
            self.user_edits()

    def turn(self):
        self.starts.append((picture(self.project), set(self.typed), self.users_words()))
        self.model.steps.clear()
        self.model.otherwise = lambda request: say("ok")
        kind = self.chance.choice(["edits", "command", "command", "background", "killed"])
        if kind == "edits":
            self.model.play(*(self.agent_step(0.3) for _ in range(self.chance.randint(1, 3))))
            self.say("go")
        else:
            self.command(is_background=kind == "background", is_killed=kind == "killed")

    def command(self, *, is_background, is_killed):
        """It pauses between two writes, for the user to save."""
        signal = self.project.parent / f"signal-{next(self.numbers)}"
        pause = f"echo $$ > {signal}; until test -e {signal}.go; do sleep .01; done"
        line = f"{self.writes()}; {pause}; {self.writes()}"
        self.model.play(call("run_command", command=line, background=is_background))
        turn = self.editor.start_prompt("go")
        (pid,) = pids_in(signal, 1)
        self.user_may_edit()

        if is_killed:
            self.editor.kill()
            eventually(lambda: not is_running(pid))
            self.user_may_edit()
            self.restart()
            return
        if is_background:
            turn.result()
            if self.chance.random() < 0.5:
                return  # It runs on, until an undo or a kill stops it.
        signal.with_suffix(".go").touch()
        turn.result()
        eventually(lambda: not is_running(pid))

    def rewind(self):
        count = self.chance.randint(1, len(self.starts))
        start, typed_then, words_then = self.starts[-count]
        before, words = picture(self.project), self.users_words()

        answer = self.say(f"/rewind {count}")

        assert self.users_words() >= words, answer
        if not INCOMPLETE.search(answer):  # Even what the agent overwrote is back.
            assert self.users_words() >= words_then | (self.typed - typed_then), answer
            assert self.typed != typed_then or picture(self.project) == start, answer
        if self.chance.random() < 0.6:
            self.say("/redo")
            assert picture(self.project) == before
        else:
            self.starts.clear()

    def killed_rewind(self):
        words, typed, before = self.users_words(), set(self.typed), picture(self.project)
        self.editor.answers = ["reject"]
        undo = self.editor.start_prompt(f"/rewind {self.chance.randint(1, len(self.starts))}")
        while not undo.done() and self._looks_like(before):
            time.sleep(0)
        self.editor.kill()

        self.user_may_edit()
        self.restart()

        assert self.users_words() >= words | (self.typed - typed)
        self.starts.clear()

    def _looks_like(self, before):
        try:
            return picture(self.project) == before
        except OSError:
            return False


@pytest.mark.parametrize("seed", thorough(0, 1, 5))
def test_no_interleaving_loses_a_word_that_the_user_wrote(launch, model, project, seed):
    story = Interleaving(seed, project, launch, model)
    for _ in range(8):
        story.turn()
        story.user_may_edit()
        story.chance.choice([story.rewind, story.rewind, story.rewind, story.killed_rewind, lambda: None])()
