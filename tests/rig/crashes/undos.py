"""Kills a real Talaria at a random instant of an undo or a redo, and counts what went wrong."""

import itertools
import random
import time
from collections import Counter

from sessions.ledger.hash_chain import EntryRow
from sessions.reports.verify import first_chain_problem
from tests.rig.editor import FILES, Editor
from tests.rig.machine import environment, eventually, query
from tests.rig.model_server import call, say
from tests.rig.repositories import make_repository, shell

FAULTS = ("user's edits lost", "undos left unfinished", "older turns taken", "other damage")

_FILE_COUNT = 100
_TEXT = "{}\nsecond\nthird\nfourth\n"
_COMMAND = (
    "git switch -qc topic && for n in file-*; do printf 'new\\nsecond\\nthird\\nfourth\\n' > $n; done && "
    "git rm -q b.txt && mkdir made && echo new > made/file && git add made file-* && git commit -qm work"
)
_MOVES = "SELECT kind FROM entries WHERE kind IN ('undone', 'redone') ORDER BY id"


class UndoCrashes:
    """One turn is undone and redone again and again. After each kill the user edits some of its files."""

    def __init__(self, folder, model, seed):
        self.faults = Counter(dict.fromkeys(FAULTS, 0))
        self.moments = Counter()
        self.accepted = []
        self._chance = random.Random(seed)
        self._env = environment(folder, model.url)
        self._home, self._project = folder / "home", make_repository(folder / "project")
        self._numbers = itertools.count()
        self._users_lines = {f"file-{number}": "" for number in range(_FILE_COUNT)}
        for name in self._users_lines:
            (self._project / name).write_text(_TEXT.format("old"))
        shell(self._project, "git add .; git commit -qm files")

        model.reset()
        editor = Editor(self._env, self._project)
        self._session = editor.open(self._project, mode="full")["sessionId"]
        for command in ("touch older", _COMMAND):
            model.play(call("run_command", command=command), say("Done."))
            editor.prompt("go")
        editor.stop()
        self._commits = dict(
            zip(("main", "topic"), shell(self._project, "git rev-parse main topic").split(), strict=True)
        )

    def crash(self):
        editor = Editor(self._env, self._project)
        editor.initialize(self._chance.choice([FILES, {}]))
        if self._is_move_open() and self._chance.random() < 0.3:
            editor.start("session/load", sessionId=self._session, cwd=str(self._project), mcpServers=[])
            time.sleep(self._chance.uniform(0, 0.4))
            moment = "the recovery of a move"
        else:
            self._load_and_check(editor)
            moment = self._begin_move(editor)
        editor.kill()

        self.moments[moment if self._is_move_open() else "before or after a move"] += 1
        self.faults["other damage"] += len(editor.violations)
        for name in self._chance.sample(sorted(self._users_lines), 3):
            line = f"user-{next(self._numbers)}\n"
            self._users_lines[name] += line
            with (self._project / name).open("a") as file:
                file.write(line)

    def finish(self):
        editor = Editor(self._env, self._project)
        editor.initialize()
        self._load_and_check(editor)
        self.faults["other damage"] += editor.stop() != 0
        rows = query(self._home, "SELECT seq, parent, time, kind, body, hash FROM entries")
        head = query(self._home, "SELECT head, head_hash FROM sessions")[0]
        self.faults["other damage"] += bool(first_chain_problem([EntryRow(*row) for row in rows], *head))

    def _begin_move(self, editor):
        count, is_undone = len(self._moves()), self._is_undone()
        editor.start_prompt("/redo" if is_undone else self._chance.choice(["/undo", "/rewind 1"]))
        if self._chance.random() < 0.85:
            eventually(lambda: len(self._moves()) > count)
        time.sleep(self._chance.uniform(0, self._chance.choice([0.02, 0.2])))
        return "a redo" if is_undone else "an undo"

    def _load_and_check(self, editor):
        editor.load(self._session, self._project)
        self._check()
        if self._was_move_interrupted():  # the user saw no answer, and sends it again
            editor.prompt("/undo" if self._is_undone() else "/redo")
            self._check()

    def _check(self):
        is_undone, project = self._is_undone(), self._project
        first_line, branch = ("old", "main") if is_undone else ("new", "topic")
        texts = {name: (project / name).read_text() for name in self._users_lines}
        edited = {name for name, lines in self._users_lines.items() if lines}
        self.faults["user's edits lost"] += sum(
            not texts[name].endswith(self._users_lines[name]) for name in edited
        )
        self.faults["older turns taken"] += not (project / "older").exists()

        status = {f"## {branch}", *(f" M {name}" for name in edited), "?? older"}
        self.faults["undos left unfinished"] += not (
            all(text == _TEXT.format(first_line) + self._users_lines[name] for name, text in texts.items())
            and set(shell(project, "git status -sb").splitlines()) == status
            and shell(project, "git rev-parse HEAD").strip() == self._commits[branch]
            and (project / "made").exists() != is_undone
        )
        self.faults["other damage"] += len(list(project.glob(".git/**/*.lock")))

    def _moves(self):
        return [kind for (kind,) in query(self._home, _MOVES)]

    def _is_undone(self):
        return self._moves()[-1:] == ["undone"]

    def _endings_since_move(self):
        """None if there has been no move."""
        last = "SELECT max(id) FROM entries WHERE kind IN ('undone', 'redone')"
        endings = (
            f"SELECT json_extract(body, '$.reason') FROM entries WHERE kind = 'turn_ended' AND id > ({last})"
        )
        return (
            [reason for (reason,) in query(self._home, f"{endings} ORDER BY id")] if self._moves() else None
        )

    def _is_move_open(self):
        return self._endings_since_move() == []

    def _was_move_interrupted(self):
        return self._endings_since_move() == ["interrupted"]
