"""An answer that is too long for a status line, as a file that the editor can show."""

import re
import textwrap
from pathlib import Path

from talaria.terminal.output import escape_controls

_WIDTH = 100
_MODELINE = re.compile(r"(?<!\S)(vi|[vV]im[<=>]?\d*|ex):")
_MODELINE_REACH = 5  # lines from either end of a file, in which Vim takes settings from it


def save_answer(folder: Path, title: str, answer: str, session: str) -> Path:
    footer = f'To go on: `talaria run --session {session} "..."`'
    lines = [f"# {title}", "", *_wrapped(escape_controls(answer)), "", footer]
    for number, line in enumerate(lines):
        if not _MODELINE_REACH <= number < len(lines) - _MODELINE_REACH:
            lines[number] = _MODELINE.sub(r"\1 :", line)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = folder / "answer.md"
    path.write_text("\n".join(lines) + "\n", encoding="utf-8", errors="replace")
    return path


def _wrapped(text: str) -> list[str]:
    """Not every editor wraps long lines. Code and tables stay as they are."""
    lines, in_code = [], False
    for line in text.split("\n"):
        in_code ^= line.lstrip().startswith(("```", "~~~"))
        if in_code or len(line) <= _WIDTH or line.startswith(("|", "    ", "\t")):
            lines.append(line)
        else:
            lines += textwrap.wrap(line, _WIDTH, break_long_words=False, break_on_hyphens=False)
    return lines
