"""The gateway's own commands, as they are read from a message and as they are described."""

import re
from collections.abc import Sequence

from agent.base.markdown import bullet_list, escape_markdown, inline_code
from agent.commands.builtin import COMMANDS
from agent.commands.options import OPTION_COMMANDS
from sessions.ledger.ledger import SessionRecord

ANSWERS = {"approve": "once", "always": "always", "deny": "reject"}
AT_ONCE = (*ANSWERS, "stop", "sessions", "help", "start", "pair")  # the others wait for their turn

_BUILT_IN = {*COMMANDS, "background", "learn", "mcp", "memory", "plugins", "skills"}
_TAKE_PROSE = {"background", "compact", "crew", "init", "learn", "steer"}

HELP = """\
Write, and Talaria answers. A command begins with `!` or `/`.

- `!new` starts another session
- `!sessions` lists the latest ones
- `!attach ID` goes on with one, even while an editor has it open
- `!mode`, `!model` and `!thinking` show the session's, and with a name change it
- `!stop` cancels the turn, and drops the messages that wait behind it
- `!approve CODE`, `!always CODE` and `!deny CODE [reason]` answer an approval

Any other goes to the session, such as `!undo`, `!diff` or `!steer MESSAGE`. `!help` lists them.\
"""

_COMMAND = re.compile(r"\s*[/!]([A-Za-z][\w:.-]*)(?:@\w+)?(?=\s|$)[^\S\n]*(.*)")
# As it is copied from a message of the gateway's. A sentence that begins with other code is no command.
_COPIED = re.compile(rf"(?i)\A\s*`(!(?:{'|'.join(ANSWERS)}) [^`\n]*|![^`\n]*(?=`[^\S\n]*(?:\n|\Z)))`")


def parse_command(text: str) -> tuple[str, str]:
    """Its name, and the rest of its line, since an email goes on with a signature. Empty if it is none."""
    match = _COMMAND.match(_COPIED.sub(r"\1", text))
    return (match[1].lower(), " ".join(match[2].replace("`", "").split())) if match else ("", "")


def is_command(text: str) -> bool:
    return bool(parse_command(text)[0])


def may_be_sentence(text: str) -> bool:
    """As "/tmp is full". Only the session knows whether it has a skill of that name."""
    name = parse_command(text)[0]
    return name not in (*_BUILT_IN, *AT_ONCE, "new", "attach") and len(text.split()) > 1


def to_session_prompt(text: str) -> str:
    """A session knows its commands only by a slash, and would take a sign-off for their argument."""
    if not (match := _COMMAND.match(_COPIED.sub(r"\1", text))):
        return text
    name, argument = match[1].lower(), match[2].strip()
    goes_on = name not in _BUILT_IN or (name in _TAKE_PROSE and argument)
    return f"/{match[1]} {match.string[match.start(2) :] if goes_on else argument}".strip()


def skips_the_line(text: str) -> bool:
    """Whether it is a command of the session's that is meant for the running turn."""
    name, argument = parse_command(text)
    if name == "subagents":
        return argument.lower().startswith("cancel")
    return name in OPTION_COMMANDS or (name == "steer" and bool(argument))


def describe_session(record: SessionRecord) -> str:
    title = escape_markdown(" ".join((record.title or "Untitled").split()))
    return f"{inline_code(record.id[:8])} {title}, in {inline_code(record.options.cwd)} ({record.options.mode} mode)"


def describe_sessions(records: Sequence[SessionRecord], current: str | None) -> str:
    lines = [describe_session(record) + ", **this one**" * (record.id == current) for record in records]
    return bullet_list("`!attach ID` goes on with one of these:", lines) or "There are no sessions yet."
