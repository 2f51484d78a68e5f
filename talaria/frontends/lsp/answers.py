"""An answer that is too long for a status line, as a file that the editor can show."""

import re
import textwrap
from pathlib import Path

from talaria.terminal.output import escape_controls

_MAX_LINE_WIDTH = 100
# This matches the word that begins a Vim modeline, such as "vim:" or "ex:". Vim takes settings from such a
# line if it is near either end of a file, and a model's answer must not be able to do that.
_MODELINE = re.compile(r"(?<!\S)(vi|[vV]im[<=>]?\d*|ex):")
_MODELINE_REACH = 5  # Vim looks at this many lines at each end.


def save_answer(folder: Path, title: str, answer: str, session_id: str) -> Path:
    """Write an answer to a Markdown file in `folder`, and return its path. This blocks."""
    footer = f'To go on: `talaria run --session {session_id} "..."`'
    lines = [f"# {title}", "", *_wrap_prose(escape_controls(answer)), "", footer]
    for index, line in enumerate(lines):
        is_near_an_end = index < _MODELINE_REACH or index >= len(lines) - _MODELINE_REACH
        if is_near_an_end:
            lines[index] = _MODELINE.sub(r"\1 :", line)

    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = folder / "answer.md"
    path.write_text("\n".join(lines) + "\n", encoding="utf-8", errors="replace")
    return path


def _wrap_prose(text: str) -> list[str]:
    """Split Markdown into lines and wrap the long ones, as not every editor does. Code and tables stay."""
    lines = []
    is_in_fence = False
    for line in text.split("\n"):
        if line.lstrip().startswith(("```", "~~~")):
            is_in_fence = not is_in_fence
        is_table_or_indented_code = line.startswith(("|", "    ", "\t"))
        if is_in_fence or is_table_or_indented_code or len(line) <= _MAX_LINE_WIDTH:
            lines.append(line)
        else:
            lines += textwrap.wrap(line, _MAX_LINE_WIDTH, break_long_words=False, break_on_hyphens=False)
    return lines
