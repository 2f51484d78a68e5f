"""Random edits by the agent and the user, between and during turns."""

import itertools
import random
import re

import pytest

from tests.rig.machine import endurance, picture, thorough
from tests.rig.model_server import call, say

NAMES = ["a", "b", "d/c", "d/e/f"]


class Story:
    def __init__(self, seed, project):
        self.chance = random.Random(seed)
        self.project = project
        self.numbers = itertools.count()
        self.typed = set()
        for name in NAMES[:3]:
            self.write(name, [f"{name} {number}\n" for number in range(12)])

    def write(self, name, lines):
        (self.project / name).parent.mkdir(parents=True, exist_ok=True)
        (self.project / name).write_text("".join(lines))

    def lines(self, name):
        return (self.project / name).read_text().splitlines(True) if (self.project / name).exists() else []

    def user_edits(self):
        name, word = self.chance.choice(NAMES), f"user-{next(self.numbers)}."
        lines = self.lines(name)
        place = self.chance.randint(0, len(lines))
        replaces = self.chance.random() < 0.3 and "user" not in "".join(lines[place : place + 1])
        lines[place : place + replaces] = [f"{word}\n"]
        self.write(name, lines)
        self.typed.add(word)

    def users_words(self):
        return set(re.findall(r"user-\d+\.", "".join(line for name in NAMES for line in self.lines(name))))

    def agent_step(self, user_chance):
        def step(request):
            if self.chance.random() < user_chance:
                self.user_edits()
            (name, other), word = self.chance.sample(NAMES, 2), f"agent-{next(self.numbers)}"
            old = self.chance.choice(self.lines(name) or ["none"])
            commands = [
                f"echo {word} >> {name}",
                f"sed -i 1d {name}",
                f"mv {name} {other}",
                f"chmod 700 {name}",
            ]
            return self.chance.choice(
                [
                    call("edit_file", path=name, old_text=old, new_text=f"{word}\n"),
                    call("edit_file", path=name, old_text=old, new_text=f"{old}{word}\n"),
                    call("write_file", path=name, content=f"{word}\n"),
                    call("delete_file", path=name),
                    call("move_file", path=name, new_path=other),
                    call("run_command", command=self.chance.choice([*commands, "rm -r d"])),
                    call("run_command", command=self.chance.choice(commands)),
                ]
            )

        return step


@pytest.mark.parametrize("seed", [0, *thorough(*range(1, 10)), *endurance(*range(10, 40))])
async def test_undo_then_redo_restores_every_byte_and_no_edit_of_the_users_is_lost(agent, project, seed):
    story = Story(seed, project)
    chance, starts = story.chance, []
    for _ in range(4):
        user_chance = chance.choice([0, 0.5])
        starts.append((picture(project), story.users_words(), set(story.typed)))
        await agent.prompt(
            "go", *(story.agent_step(user_chance) for _ in range(chance.randint(1, 5))), say("ok")
        )
        while chance.random() < user_chance:
            story.user_edits()

        count = chance.randint(1, len(starts))
        start, words_then, typed_then = starts[-count]
        before, words = picture(project), story.users_words()
        answer = await agent.command(f"/rewind {count}")
        assert story.users_words() >= words, answer
        if story.typed == typed_then:
            assert picture(project) == start
        elif not re.search(
            "Left alone|only in part|Could not", answer
        ):  # even what the agent overwrote is back
            assert story.users_words() >= words_then | (story.typed - typed_then), answer
        await agent.command("/redo")
        assert picture(project) == before

    await agent.command("/undo")
    typed = set(story.typed)
    story.user_edits()
    await agent.command("/redo")
    assert story.users_words() >= story.typed - typed
