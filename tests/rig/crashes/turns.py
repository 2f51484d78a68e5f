"""Kills a real Talaria at a random instant of a turn, starts another, and counts what went wrong."""

import itertools
import json
import random
import re
import time
from collections import Counter

from sessions.ledger.hash_chain import EntryRow
from sessions.reports.verify import first_chain_problem
from tests.rig.editor import FILES, Editor
from tests.rig.machine import environment, eventually, is_running, query
from tests.rig.model_server import call, delta, finish

FAULTS = ("prompts lost", "effects repeated", "effects unrecorded", "invalid requests", "other damage")
# A kill comes a random time after one of these is seen, each with the most times that it is seen in a turn.
_SIGNS = [
    ("", 1),
    ("agent_message_chunk", 8),
    ("request_permission", 3),
    ("in_progress", 3),
    ("completed", 3),
]


class Crashes:
    """One session's life through many deaths."""

    def __init__(self, folder, model, seed):
        self.faults = Counter(dict.fromkeys(FAULTS, 0))
        self.moments = Counter()  # the last thing stored before each kill
        self.accepted = []
        self._chance = random.Random(seed)
        self._env = environment(folder, model.url)
        self._home, self._project = folder / "home", folder / "project"
        self._model, self._session, self._numbers = model, None, itertools.count()
        self._project.mkdir()
        for name, text in {"edits": "END\n", "commands": "", "pids": ""}.items():
            (self._project / name).write_text(text)
        model.reset()
        model.otherwise = self._reply

    def crash(self):
        editor, chance = self._start(), self._chance
        waits = [chance.uniform(0, 0.02) for _ in range(10)]
        editor.answers = [lambda _, wait=wait: time.sleep(wait) or "once" for wait in waits]
        prompts = [f"task-{next(self._numbers)}." for _ in range(chance.choice([1, 1, 2]))]
        (sign, most), delay = chance.choice(_SIGNS), chance.uniform(0, chance.choice([0.005, 0.05]))
        count = chance.randint(1, most)
        editor.messages.clear()
        replies = [editor.start_prompt(prompt) for prompt in prompts]
        editor.wait_for(
            lambda: str(editor.messages).count(sign) >= count or "stopReason" in str(editor.messages)
        )
        time.sleep(delay)
        editor.kill()

        # ACP has no acknowledgement, so a prompt counts as accepted once anyone was shown that it is.
        queued = any(card["title"].startswith("Queued") for card in editor.cards())
        self.accepted += [
            p for p in prompts if queued or any(p.encode() in body for body in self._model.bodies)
        ]
        self.faults["other damage"] += len(editor.violations) + sum(
            not isinstance(reply.exception(), ConnectionError | None) for reply in replies
        )
        last = query(self._home, "SELECT kind, json_extract(body, '$.call_id') FROM entries ORDER BY id DESC")
        kind, call_id = last[0] if last else ("nothing", None)
        self.moments[f"{kind} ({call_id.partition('-')[0]})" if call_id else kind] += 1
        eventually(lambda: not any(map(is_running, map(int, (self._project / "pids").read_text().split()))))
        (self._project / "pids").write_text("")

    def finish(self):
        """Let one turn run to its end, and take stock."""
        editor = self._start()
        self.faults["other damage"] += editor.prompt("task-last.") != "end_turn"
        self.faults["other damage"] += editor.stop() != 0
        bodies, last = self._model.bodies, self._model.requests[-1]["messages"]
        heard = "".join(message["content"] for message in last if message["role"] == "user")
        self.faults["prompts lost"] += sum(heard.count(prompt) != 1 for prompt in self.accepted)
        shrank = sum(not b.startswith(a.removesuffix(b"]}")) for a, b in itertools.pairwise(bodies))
        self.faults["invalid requests"] += len(self._model.faults) + shrank

        rows = [
            EntryRow(*row)
            for row in query(self._home, "SELECT seq, parent, time, kind, body, hash FROM entries")
        ]
        started = {json.loads(row.body)["call_id"] for row in rows if row.kind == "started"}
        done = {r["call_id"] for r in (json.loads(row.body) for row in rows) if r.get("status") == "done"}
        effects = Counter(
            re.findall(r"\w+-\d+", "".join((self._project / n).read_text() for n in ("edits", "commands")))
        )
        self.faults["effects repeated"] += sum(count > 1 for count in effects.values())
        self.faults["effects unrecorded"] += len(effects.keys() - started)
        self.faults["other damage"] += len(done - effects.keys()) + len(
            list(self._project.glob(".talaria-*"))
        )
        self.faults["other damage"] += bool(
            first_chain_problem(rows, *query(self._home, "SELECT head, head_hash FROM sessions")[0])
        )

    def _start(self):
        editor, capabilities = Editor(self._env, self._project), self._chance.choice([FILES, {}])
        if self._session is None:
            self._session = editor.open(self._project, capabilities)["sessionId"]
            return editor
        editor.initialize(capabilities)
        editor.load(self._session, self._project)
        replayed = editor.text("user_message_chunk")
        self.faults["prompts lost"] += sum(replayed.count(prompt) != 1 for prompt in self.accepted)
        try:
            editor.assert_well_behaved()
        except AssertionError:
            self.faults["other damage"] += 1
        return editor

    def _reply(self, request):
        """A command, an edit, a command and an answer. Each call leaves its own id in a file."""
        roles = "".join(message["role"][0] for message in request["messages"])
        step, number = roles.rpartition("u")[2].count("t"), next(self._numbers)
        speech = [
            item for word in ("Now ", "this.") for item in (delta(content=word), lambda: time.sleep(0.01))
        ]
        if step == 3:
            return [*speech, lambda: time.sleep(0.3), delta(content=" Done."), *finish("stop")]
        mark = f"{'edit' if step == 1 else 'command'}-{number}"
        if step == 1:
            made = call("edit_file", path="edits", old_text="END", new_text=f"{mark}\nEND")
        else:
            made = call(
                "run_command",
                command=f"echo $$ >> pids; sleep .02; echo {mark} >> commands; echo ok; sleep .02",
            )
        made[0]["choices"][0]["delta"]["tool_calls"][0]["id"] = mark
        return [*speech, *made]
