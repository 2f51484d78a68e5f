"""What is known against a program that is not proven read-only, and the rule to offer for it."""

import re
from pathlib import Path

from tools.policy.rules import built_in, program_name, resembles
from tools.policy.shell.concerns import Rule, quote
from tools.policy.shell.paths import PathJudge
from tools.policy.shell.words import Word

_LONGEST_PATH = 1_000
_WIPERS = ("rm", "chmod", "chown", "chgrp")
_FIND_FILTER = re.compile(r"-(?:i?name|i?path|i?regex|[acm](?:time|min)|newer\w*|size|empty|user)")
_UNSET_THEN_ROOT = re.compile(r'"?\$\{?(\w+)\}?"?/\*?"?')


def subject(words: list[Word]) -> str:
    """The program, with its subcommand if it has those."""
    counts, name = built_in().grant_words, program_name(words[0].text)
    count = counts.get(f"{name} {words[1].text}" if words[1:] else name) or counts.get(name) or 1
    return " ".join(word.text for word in words[:count] if word.text == "-m" or not word.text.startswith("-"))


def narrow_rule(words: list[Word], cwd: Path, paths: PathJudge) -> Rule:
    """What "always" would allow: this program, or its subcommand or script, with any arguments."""
    rules, texts, name = built_in(), [word.text for word in words], program_name(words[0].text)
    two = " ".join([name, *texts[1:2]])
    if (launcher := rules.wrappers.get(two) or rules.wrappers.get(name)) and launcher.kind == "launcher":
        inner = words[1 + (two in rules.wrappers) :]
        is_plain = inner and inner[0].kind == "plain" and not inner[0].text.startswith("-")
        rest = narrow_rule(inner, cwd, paths) if is_plain else ()
        return (*texts[: len(words) - len(inner)], *rest) if rest else ()
    count = rules.grant_words.get(two, rules.grant_words.get(name))
    if two in rules.readers and two not in rules.grant_words:  # all that such a rule adds is its unsafe uses
        return ()
    if count is None:
        if name in rules.readers or name in rules.writers or name in rules.wrappers or not texts[1:]:
            return ()
        is_subcommand = re.fullmatch(r"[a-z][\w:-]*", texts[1]) and not paths.exists(texts[1], cwd)
        count = 0 if texts[1].startswith("-") else 2 if is_subcommand else 1
    kept = words[:count]
    is_plain = all(word.kind == "plain" and not word.text.startswith("-") for word in kept)
    return tuple(texts[:count]) if is_plain and len(kept) == count else ()


def judge_unproven(words: list[Word], cwd: Path, paths: PathJudge, reason: str, source: str) -> None:
    """`source` is the whole command."""
    name, found = program_name(words[0].text), paths.found
    part, rule = tuple(words), narrow_rule(words, cwd, paths)
    risks = dict.fromkeys(
        risk for risk, pattern in built_in().risks.get(name, ()) if resembles(pattern, words)
    )
    for risk in risks:
        settles = (part, rule) if risk.kind in ("network", "escapes") else ((), ())
        found.add(risk.kind, f"{quote(subject(words))} {risk.reason}.", *settles)
    if not any(risk.kind in ("network", "escapes") for risk in risks):
        found.add("changes", reason, part, rule)

    known = (
        Word(re.sub(r"^(?:--?[\w-]+|[io]f)=|^@", "", w.text), w.kind)
        for w in words[1:]
        if w.kind != "unknown"
    )
    named = [word for word in known if not word.text.startswith("-") and 0 < len(word.text) < _LONGEST_PATH]
    for word in named:
        path = paths.resolve(word.text, cwd)
        if path and paths.is_secret(word.text, path) and paths.around.view.kind(path):
            found.add("escapes", f"{quote(word.text)} may hold secrets.")
    if name in built_in().writers:
        _judge_writes(name, words, named, cwd, paths)
    if name in _WIPERS and resembles((name, "-r"), words):
        paths.wipe([*named, *_roots_by_mistake(words, source, paths)], cwd, deletes=name == "rm")
    if name == "git" and _checks_out_paths(words, cwd, paths):
        found.add("discards", "`git checkout` of a path discards the changes in it.")
    if name == "git":
        _judge_replaced_files(words, cwd, paths)
    if name == "kill" and words[2:] and words[-1].text == "-1":
        found.add("forbidden", "It would end every process of yours.")


def _judge_replaced_files(words: list[Word], cwd: Path, paths: PathJudge) -> None:
    """In the sandbox git would skip a protected file and report success, which mixes two branches' files."""
    forecast, places = paths.around.git_forecast, paths.around.places
    if forecast is None:
        return
    replaced = map(places.folders.to_user_spelling, sorted(forecast([word.text for word in words[1:]], cwd)))
    protected = next(
        (path for path in replaced if places.is_control_file(path) or places.is_secret(path)), None
    )
    if protected:
        name = quote(places.folders.display_name(protected))
        paths.found.add(
            "escapes", f"{quote(subject(words))} would change {name}, which the sandbox protects."
        )


def _judge_writes(name: str, words: list[Word], named: list[Word], cwd: Path, paths: PathJudge) -> None:
    texts = [word.text for word in words]
    if name in ("sed", "find"):  # whose scripts and patterns can look like paths
        named = [word for word in named if paths.exists(word.text, cwd)]
    if name == "dd":
        named = [Word(text[3:]) for text in texts if text.startswith("of=")]
    for word in named[:-1] if name == "cp" else ():
        paths.read(word, cwd)
    for word in named[-1:] if name == "cp" else named:
        paths.write(word, cwd)
    if name in _WIPERS[1:]:
        paths.wipe([word for word in named if word.text == "/"], cwd, deletes=False)


def judge_finding(starts: list[Word], words: list[Word], cwd: Path, paths: PathJudge) -> None:
    """A `find` that deletes, and has nothing to narrow it, wipes the folders that it starts from."""
    texts = [word.text for word in words]
    if {"-delete", "rm"}.intersection(texts) and not any(map(_FIND_FILTER.fullmatch, texts)):
        paths.wipe(starts or [Word(".")], cwd, deletes=True)


def _roots_by_mistake(words: list[Word], source: str, paths: PathJudge) -> list[Word]:
    """`$BUILD/*` is `/*` where nothing sets BUILD."""
    names = [
        match[1]
        for word in words
        if word.kind == "unknown" and (match := _UNSET_THEN_ROOT.fullmatch(word.text))
    ]
    unset = [name for name in names if name.isidentifier() and name not in paths.around.environment]
    return [Word("/") for name in unset if not re.search(rf"(?<![\w${{]){name}\b", source)]


def _checks_out_paths(words: list[Word], cwd: Path, paths: PathJudge) -> bool:
    texts = [word.text for word in words]
    if "checkout" not in texts or {"-b", "-B"}.intersection(texts):
        return False
    start = texts.index("checkout")
    folder = cwd.joinpath(*(texts[at + 1] for at in range(start - 1) if texts[at] == "-C"))
    targets = [word for word in words[start + 1 :] if not word.text.startswith("-")]
    return len(targets) > 1 or any(
        word.kind != "plain"
        or re.search(r"^:|[*?\[]|\.[a-z]+$", word.text)
        or paths.exists(word.text, folder)
        for word in targets
    )
