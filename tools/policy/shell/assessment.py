"""Assesses a command: every program in it, every wrapper around those, and every redirection."""

import os
import re
import shlex
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from tools.policy.rules import Wrapper, built_in, program_name, resembles
from tools.policy.shell.concerns import Assessment, Kind, Surroundings, quote
from tools.policy.shell.paths import PathJudge
from tools.policy.shell.read_only import Reading, check_paths, find_reading
from tools.policy.shell.risks import judge_finding, judge_unproven, narrow_rule, subject
from tools.policy.shell.syntax import Listed, Walk
from tools.policy.shell.words import UnclearError, Word
from tools.secrets.heuristics import is_secret_variable

_MOST_STEPS = 8_000
_MOST_WRAPPERS = 12
_SYSTEM_FOLDERS = ("/bin", "/usr/bin")
_HARMLESS_VARIABLE = re.compile(
    r"LANG|LC_[A-Z]+|TZ|TERM|COLUMNS|LINES|CI|(?:NO|FORCE)_COLOR|NODE_ENV|PYTHONUNBUFFERED|PYTHONDONTWRITEBYTECODE|RUST_BACKTRACE"
)
_SHELLS_OWN = ("_", "OLDPWD", "SHLVL", "IFS")  # whatever the environment says of them
_FORK_BOMB = re.compile(r"(?<![\w:])([\w:]{1,20}) ?\(\) ?\{ ?\1 ?\| ?\1 ?& ?;? ?\}")
_EXEC_FLAGS = ("-exec", "-execdir", "-ok", "-okdir")


def assess(command: str, cwd: Path, around: Surroundings) -> Assessment:
    """It may look at files, and so blocks."""
    judge = _Judge(command, around)
    try:
        judge.script(command, cwd)
    except UnclearError as error:
        judge.unclear(str(error))
    except RecursionError:
        judge.unclear("it is nested too deeply")
    if any("function definition" in c.reason for c in judge.found.concerns) and _FORK_BOMB.search(command):
        judge.found.add("forbidden", "It is a fork bomb.")
    return judge.found


class _Judge:
    def __init__(self, source: str, around: Surroundings) -> None:
        self._source = source
        self.view = around.view
        self.found = Assessment()
        self._around = around
        self._paths = PathJudge(around, self.found)
        self._variables: dict[str, str | None] = {**around.environment, **dict.fromkeys(_SHELLS_OWN)}
        self._steps = 0
        self._wrappers = 0

    def script(self, source: str, cwd: Path) -> None:
        Walk(source, cwd, self._variables, self).run()

    def spend(self) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise UnclearError("it has too many parts")

    def doubt(self, what: str) -> None:
        self.found.add("changes", f"It has {what}, whose effect is not followed.")

    def unclear(self, why: str) -> None:
        self.found.add("unclear", f"The command cannot be checked: {why}.")

    def variable(self, name: str) -> None:
        if is_secret_variable(name) and self._around.environment.get(name):
            self.found.add("escapes", f"{quote('$' + name)} may hold a secret.")

    def assignment(self, name: str) -> None:
        # Bash gives no meaning to a name in lower case, and no program sees one that is not exported.
        if not name.islower() or name in self._variables:
            self._export(name)

    def redirection(self, target: Word, cwd: Path, *, writes: bool) -> None:
        if target.text.startswith(("/dev/tcp/", "/dev/udp/")):
            self.found.add("network", f"It connects to {quote(target.text)}.")
        elif not writes:
            self._paths.read(target, cwd)
        elif self._paths.write(target, cwd):
            self.found.add("changes", f"It writes to {quote(target.text)}.")

    def enter(self, target: Word, cwd: Path) -> Path | None:
        if target.kind != "plain" or target.text.startswith("-") or self._variables.get("CDPATH"):
            self.doubt(f"a cd to {quote(target.text)}")
            return None
        folder = Path(os.path.normpath(cwd / target.text))  # bash drops `..` before it follows links
        self._paths.read(Word(str(folder)), cwd, opens=False)
        real = self._paths.resolve(str(folder), cwd)
        if (
            real is None
            or self.view.kind(real) != "folder"
            or ("." in target.text and real != self._paths.resolve(target.text, cwd))
        ):
            self.doubt(f"a cd to {quote(target.text)}")
        return folder

    def program(self, words: list[Word], cwd: Path, assigned: list[str], fed: Listed) -> Listed:
        self.spend()
        for name in assigned:
            self._export(name)
        if not words:
            return ()
        self.found.parts.append(
            " ".join(w.text if w.kind in ("unknown", "found") else shlex.quote(w.text) for w in words[:50])
        )
        if words[0].kind != "plain":
            kind: Kind = "unclear" if self._around.deny or self._around.ask else "changes"
            self.found.add(kind, f"It runs {quote(words[0].text)}, which cannot be told in advance.")
            return ()
        self._apply_users_rules(words)
        name, is_usual = program_name(words[0].text), self._is_usual(words[0].text, cwd)
        arguments, inner_cwd = self._past_git_options(words[1:], cwd) if name == "git" else (words[1:], cwd)
        if name == "find":
            arguments = self._past_exec(arguments, cwd)
        reading = find_reading(name, arguments)
        if isinstance(reading, Reading) and is_usual:
            return self._read(name, reading, inner_cwd, fed)
        if name in ("env", "printenv") and is_usual and self._prints_environment(name, arguments):
            return ()
        if not self._unwrap(name, words, cwd, is_usual, fed):
            fault = (
                reading
                if isinstance(reading, str)
                else f"{quote(subject(words))} is not known to be read-only"
            )
            judge_unproven(words, cwd, self._paths, f"{fault}.", self._source)
        return ()

    def _read(self, name: str, reading: Reading, cwd: Path, fed: Listed) -> Listed:
        if reading.reader.runs_project_code:
            self.found.add("exposes", f"{quote(name)} can run code that the project names.")
        if name == "git":
            self.found.uses_git = True
            if not self._paths.enter_repository(cwd):  # then git diff compares any two folders
                reading = replace(reading, is_recursive=reading.is_recursive or len(reading.paths) > 1)
        folders = check_paths(reading, cwd, self._paths, is_git=name == "git")
        if reading.reader.passes_names and not reading.paths:
            return fed
        # To git a path is a pattern, which can reach the top of the repository.
        return (self._around.places.folders.roots if name == "git" else folders) * reading.reader.prints_names

    def _unwrap(self, name: str, words: list[Word], cwd: Path, is_usual: bool, fed: Listed) -> bool:
        """Judge what a wrapper runs. False if the program must be judged as any other, too."""
        two = f"{name} {words[1].text}" if len(words) > 1 else name
        wrapper = built_in().wrappers.get(two) or built_in().wrappers.get(name)
        if wrapper is None:
            return False
        given = wrapper.flags.split(
            words[1 + (two != name and two in built_in().wrappers) :], to_first_operand=True
        )
        inner = given.operands[wrapper.skips :]
        own = [*given.operands[: wrapper.skips], *(value for _, value in given.given)]
        is_understood = is_usual and not given.unknown and all(word.kind == "plain" for word in own)
        self._wrappers += 1
        if self._wrappers > _MOST_WRAPPERS:
            raise UnclearError("it is nested too deeply")
        for start in range(2, min(len(words), _MOST_WRAPPERS)) if given.unknown else ():
            self._apply_users_rules(words[start:])  # there is no telling where the command begins
        if wrapper.kind == "shell":
            is_script = inner and not given.values_of(frozenset({"-c", "-s"}))
            is_understood &= not is_script and self._run_text(inner[:1], cwd)
            is_understood &= name in ("sh", "bash", "dash") and all(
                word.text == "pipefail" for word in own if word.text
            )
        elif wrapper.kind == "xargs":
            marks = [word.text for word in given.values_of(frozenset({"-I"}))]
            is_exact = bool(given.values_of(frozenset({"-0", "--null"})))
            name_word = Word("{}", "found" if fed else "unknown", fed, may_split=not is_exact)
            self.program(_with_files(inner or [Word("echo")], marks, name_word), cwd, [], ())
        else:
            is_understood &= self._run_wrapped(wrapper, words, inner, cwd)
        self._wrappers -= 1
        return is_understood

    def _run_wrapped(self, wrapper: Wrapper, words: list[Word], inner: list[Word], cwd: Path) -> bool:
        assigned = []
        while (
            wrapper.kind in ("env", "privileged")
            and inner
            and inner[0].kind == "plain"
            and "=" in inner[0].text
        ):
            assigned.append(inner.pop(0).text.partition("=")[0])
        earlier = len(self.found.concerns)
        if wrapper.kind == "eval":
            self._run_text(inner, cwd)
        else:
            self.program(inner, cwd, assigned, ())
        if wrapper.kind == "privileged":
            self.found.add("escapes", f"{quote(words[0].text)} runs it as another user.")
        if (
            wrapper.kind == "launcher"
        ):  # a rule for the whole, such as `python -m pytest`, settles what is inside
            part, rule = tuple(words), narrow_rule(words, cwd, self._paths)
            inside, self.found.concerns[earlier:] = self.found.concerns[earlier:], []
            for concern in (each for each in inside if each.kind != "changes" or not each.part):
                self.found.add(concern.kind, concern.reason, *((part, rule) if concern.part else ()))
        return wrapper.kind in ("plain", "env") and bool(inner)

    def _run_text(self, words: list[Word], cwd: Path) -> bool:
        if not words or any(word.kind != "plain" for word in words):
            self.unclear("it gives a shell commands that cannot be told in advance")
            return False
        self._steps += sum(len(word.text) for word in words) // 20
        self.script(" ".join(word.text for word in words), cwd)
        return True

    def _past_git_options(self, words: list[Word], cwd: Path) -> tuple[list[Word], Path]:
        while True:
            if words[:1] in ([Word("--no-pager")], [Word("-P")], [Word("--no-optional-locks")]):
                words = words[1:]
            elif words[:1] == [Word("-C")] and words[1:] and words[1].kind == "plain":
                self._paths.read(words[1], cwd, opens=False)
                words, cwd = words[2:], cwd / words[1].text
            else:
                return words, cwd

    def _past_exec(self, words: list[Word], cwd: Path) -> list[Word]:
        """Judge each command that `find` would run, and return its other arguments."""
        kept, rest = list[Word](), list(words)
        starts = list(takewhile(lambda word: not word.text.startswith(("-", "(", "!")), words))
        judge_finding(starts, words, cwd, self._paths)
        within = tuple(filter(None, (self._paths.resolve(word.text, cwd) for word in starts)))
        found = Word("{}", "found", within or self._around.places.folders.roots)
        while rest:
            word = rest.pop(0)
            # After a flag that takes a value, -exec is that value.
            if word.text not in _EXEC_FLAGS or (
                kept and isinstance(find_reading("find", [kept[-1], Word("-?")]), Reading)
            ):
                kept.append(word)
                continue
            texts = [each.text for each in rest]
            end = next(
                (i for i, text in enumerate(texts) if text == ";" or texts[i - 1 : i + 1] == ["{}", "+"]),
                None,
            )
            if end is None or word.text != "-exec" or any(each.kind != "plain" for each in rest[:end]):
                kept.append(word)
            self.program(_with_files(rest[:end], ["{}"], found), cwd, [], ())
            kept, rest = [*kept, Word("-printf"), Word("")], rest[(end or len(rest)) + 1 :]
        return kept

    def _prints_environment(self, name: str, words: list[Word]) -> bool:
        if (name == "env" and words) or any(
            word.kind != "plain" or word.text.startswith("-") for word in words
        ):
            return False
        for variable in [word.text for word in words] or self._around.environment:
            self.variable(variable)
        return True

    def _export(self, name: str) -> None:
        if not _HARMLESS_VARIABLE.fullmatch(name):
            self.found.add("changes", f"Setting {quote(name)} can change what a program does.")
        self._variables[name] = None

    def _is_usual(self, program: str, cwd: Path) -> bool:
        """Whether this is the program that the rules know by its name, and not one of the project's."""
        folder, slash, name = program.rpartition("/")
        if name != name.lower() or name.endswith(".exe") or slash:
            return folder in _SYSTEM_FOLDERS and name == name.lower()
        places = self._around.places
        for entry in self._around.environment.get("PATH", "").split(os.pathsep):
            is_ours = not os.path.isabs(entry) or any(
                entry.startswith(str(root)) for root in places.folders.roots
            )
            if is_ours and self.view.kind(cwd / entry / name):
                return False
        return True

    def _apply_users_rules(self, words: list[Word]) -> None:
        for rule in self._around.deny:
            if resembles(rule, words):
                self.found.add("forbidden", f"The deny rule {quote(shlex.join(rule))} forbids it.")
            elif resembles(rule, words, guess=True):
                self.unclear(f"it may come to what the deny rule {quote(shlex.join(rule))} forbids")
        for rule in self._around.ask:
            if resembles(rule, words, guess=True):
                self.found.add("cautioned", f"The rule {quote(shlex.join(rule))} says to ask.")


def _with_files(words: list[Word], marks: list[str], name: Word) -> list[Word]:
    """A command with the names that `find` or `xargs` will put in it: at a mark, or else at its end."""
    if not marks:
        return [*words, name]
    return [
        name
        if word.text in marks
        else Word(word.text, "unknown")
        if any(m in word.text for m in marks)
        else word
        for word in words
    ]
