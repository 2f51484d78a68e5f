"""How each block of a transcript looks."""

from pathlib import Path

from textual.strip import Strip

from talaria.frontends.chat import lines
from talaria.frontends.chat.lines import (
    ACCENT,
    BAD,
    BLANK,
    CODE,
    GOOD,
    MUTED,
    WARNING,
    exact,
    filled,
    led,
    verbatim,
    wrapped,
)
from talaria.frontends.chat.markdown_render import Prose
from talaria.frontends.chat.transcript import (
    Block,
    Call,
    Json,
    Notice,
    Prompt,
    Proposal,
    Speech,
    Subagent,
    Thought,
    unfenced,
)
from tools.base.diffs import unified_diff
from tools.contract.long_output import strip_terminal_codes

_FOLDED_LINES = 6
_FOLDED_DIFF_LINES = 24
_FOLDED_PROMPT_LINES = 20
_FOLDED_CHARS = 4_000  # enough to fill the lines of anything folded
_QUIET_KINDS = ("read", "search", "fetch", "think", "edit", "delete", "move")  # whose results are the model's
_SEVERITIES = {"info": ("· ", MUTED), "warning": ("! ", WARNING), "error": ("✗ ", BAD)}
_DIFF_COLOURS = {"+": (GOOD, "#1b2b20"), "-": (BAD, "#331e22")}
_STATES = {
    "pending": ("○ ", MUTED),
    "in_progress": ("● ", ACCENT),
    "completed": ("✓ ", GOOD),
    "failed": ("✗ ", BAD),
    "noted": ("· ", MUTED),
    "running": ("● ", ACCENT),
    "requires_action": ("? ", WARNING),
    "end_turn": ("✓ ", GOOD),
}


def draw(block: Block, width: int, cwd: str) -> list[Strip]:
    if block.drawn is None or block.drawn[0] != width:
        block.drawn = width, _draw(block, width, cwd)
    return block.drawn[1]


def _draw(block: Block, width: int, cwd: str) -> list[Strip]:
    match block:
        case Prompt():
            return filled(led(_prompt(block, width - 2), "❯ ", f"bold {ACCENT}"), width, lines.SURFACE)  # noqa: RUF001
        case Speech():
            return led(block.prose.draw(block.text, width - 2), "  ")
        case Thought():
            return _thought(block, width - 2)
        case Notice():
            mark, colour = _SEVERITIES.get(block.severity, _SEVERITIES["info"])
            detail = wrapped(block.detail, width - 2, MUTED) if block.detail else []
            return led(wrapped(block.title, width - 2, colour) + detail, mark, colour)
        case Call():
            return led(_call(block, width - 2, cwd), *_STATES.get(block.status, _STATES["failed"]))
        case Subagent():
            return led(_subagent(block, width - 2), *_STATES.get(block.state, _STATES["failed"]))
        case Proposal():
            return _proposal(block.call, width, cwd)
    raise TypeError(block)


def _note(text: str, width: int, style: str = MUTED) -> list[Strip]:
    return lines.rendered(lines.one_line(text[: 2 * width], style), width)


def _head(text: str, most: int, block: Block) -> tuple[str, str]:
    """As much of `text` as the block shows, and a remark on the rest."""
    head = "\n".join(text[:_FOLDED_CHARS].split("\n")[:most])
    if block.is_unfolded or head == text:
        return text, ""
    rest = text.count("\n") - head.count("\n")
    return head, f"▸ {rest:,} more line{'s' * (rest > 1)}" if rest else "▸ more"


def _prompt(prompt: Prompt, width: int) -> list[Strip]:
    text, rest = _head(prompt.text, _FOLDED_PROMPT_LINES, prompt)
    drawn = wrapped(text, width, "bold") + _note(rest, width) * bool(rest)
    return drawn + [line for name in prompt.attached for line in _note(f"+ {name}", width, CODE)]


def _thought(thought: Thought, width: int) -> list[Strip]:
    text, style = thought.text.strip(), f"italic {MUTED}"
    if thought.is_unfolded:
        return led(wrapped(text, width, style), "▾ ", MUTED)
    return led(_note(f"Thought: {text}", width, style), "▸ ", MUTED)


def _call(call: Call, width: int, cwd: str) -> list[Strip]:
    title, rest = _head(call.title, _FOLDED_LINES, call)
    is_command = call.kind == "execute"
    drawn = verbatim(f"$ {title}", width, "bold") if is_command else wrapped(title, width, "bold")
    drawn += _note(rest, width) * bool(rest)
    is_quiet = call.kind in _QUIET_KINDS and call.status == "completed" and not call.is_unfolded
    diffs = [item for item in call.content if item["type"] == "diff"]
    for diff in diffs:
        drawn += _note(_name(diff["path"], cwd), width, CODE) * (len(diffs) > 1)
        text, rest = _head(_unified(diff), _FOLDED_DIFF_LINES, call)
        drawn += _diff(text, width) + _note(rest, width) * bool(rest)
    texts = [] if is_quiet else _texts(call.content)
    for markdown in texts:
        text, rest = _head(unfenced(markdown) or markdown, _FOLDED_LINES, call)
        drawn += _quoted(verbatim(text, width - 2, MUTED) + _note(rest, width - 2) * bool(rest))
    if call.output.strip() and any(item["type"] == "terminal" for item in call.content):
        drawn += _quoted(_output(call, width - 2))
    return drawn + _note(call.ending, width, BAD) * bool(call.ending)


def _output(call: Call, width: int) -> list[Strip]:
    """Its end, which is where a command says how it went."""
    if call.is_unfolded:
        cut = _note("Earlier output is not kept here.", width) * call.is_cut
        return cut + verbatim(strip_terminal_codes(call.output).strip("\n"), width, MUTED)
    end = strip_terminal_codes(call.output[-_FOLDED_CHARS:]).strip("\n").split("\n")
    drawn = verbatim("\n".join(end[-_FOLDED_LINES:]), width, MUTED)
    is_more = max(len(end), len(drawn)) > _FOLDED_LINES or len(call.output) > _FOLDED_CHARS
    return _note("▸ earlier output", width) * is_more + drawn[-_FOLDED_LINES:]


def _subagent(subagent: Subagent, width: int) -> list[Strip]:
    blocks, cwd = subagent.transcript.blocks, subagent.transcript.cwd
    calls = [block for block in blocks if isinstance(block, Call)]
    drawn = _note(f"{subagent.name}: {subagent.goal}", width, "bold")
    if subagent.is_unfolded:
        inner = [line for block in blocks for line in draw(block, width - 2, cwd)]
    else:
        last = blocks[-1] if blocks else None
        latest = last.text.strip() if isinstance(last, Speech) else calls[-1].title if calls else ""
        summary = f"▸ subagent, {len(calls)} call{'s' * (len(calls) != 1)}"
        inner = _note(f"{summary}: {latest}" if latest else summary, width - 2)
    trouble = "" if subagent.state in _STATES else subagent.error or f"It stopped: {subagent.state}"
    return drawn + _quoted(inner) + (wrapped(trouble, width, BAD) if trouble else [])


def _proposal(call: Json, width: int, cwd: str) -> list[Strip]:
    given = call.get("rawInput") or {}
    command, title, content = given.get("command"), call.get("title") or "", call.get("content") or []
    texts = _texts(content)
    drawn = [] if command and title == command else exact(title, width, "bold", "")
    for markdown in texts:  # the reason comes first, since what follows may be long
        drawn += Prose().draw(markdown, width) if unfenced(markdown) is None else []
    if command:
        drawn += [BLANK, *filled(exact(command, width, "bold", "$ ", ACCENT), width, lines.SURFACE)]
        drawn += exact(f"in {given['cwd']}", width, MUTED) if given.get("cwd") else []
    for code in map(unfenced, texts):
        if code is not None and code != (command or "").removesuffix("\n"):
            drawn += [BLANK, *filled(exact(code, width), width, lines.SURFACE)]
    for diff in (item for item in content if item["type"] == "diff"):
        drawn += [BLANK, *exact(_name(diff["path"], cwd), width, CODE, ""), *_diff(_unified(diff), width)]
    return drawn


def _texts(content: list[Json]) -> list[str]:
    return [item["content"].get("text", "") for item in content if item["type"] == "content"]


def _quoted(drawn: list[Strip]) -> list[Strip]:
    return led(drawn, "│ ", "#3b4252", "│ ")


def _name(path: str, cwd: str) -> str:
    return str(Path(path).relative_to(cwd)) if Path(path).is_relative_to(cwd) else path


def _unified(diff: Json) -> str:
    """Without the numbers of lines: of a long file, ACP carries a part and does not say which."""
    hunks = unified_diff(diff.get("oldText") or "", diff["newText"]).replace("\r\n", "\n").split("\n")[1:]
    return "\n".join(" ⋯" if line.startswith("@@") else line for line in hunks)


def _diff(text: str, width: int) -> list[Strip]:
    drawn = []
    for line in text.split("\n") if text else ():
        colour, ground = _DIFF_COLOURS.get(line[:1], (MUTED, lines.SURFACE))
        drawn += filled(exact(line[1:], width, colour, f"{line[:1]} "), width, ground)
    return drawn
