"""Gives tags to the two formats that mark their parts with plain words, so that they can be read as harmony.

Harmony reads `analysisHm.assistantfinalYes.` once a server has removed its special tokens. Functionary
writes `>>>read_file` and a line of JSON. Such words occur in prose too, so only a reply that begins with
them is looked at, and only when it is whole.
"""

import re
from collections.abc import Iterator, Sequence

from agent.models.text_calls.literals import UnreadableCallError, bracket_end
from agent.models.text_calls.markdown_tracker import MarkdownTracker
from agent.models.text_calls.markers import any_of
from agent.models.text_calls.tag_search import is_prefix_of_any
from sessions.ledger.values import ToolSpec

_HARMONY_STARTS = ("analysis", "commentary", "to=functions.", "assistantanalysis", "assistantcommentary")
_HARMONY_ANSWER = "assistantfinal"
# A header without its tokens. It has either the `name` of the tool that it calls, or a `channel`.
_HARMONY_HEADER = re.compile(
    # The first header of a reply may lack the role, which the chat template has written.
    r"(?:assistant|\A)(?:"
    r"(?:analysis|commentary)? ?to=functions\.(?P<name>[\w.-]+?)(?:commentary)?(?: ?json| code)?\s*(?=\{)"
    r"|(?P<channel>analysis|commentary|final))"
)


class TagRestorer:
    """Holds back a reply that begins like one of these formats, and passes on any other."""

    def __init__(self, tools: Sequence[ToolSpec]) -> None:
        self._tool_names = [tool.name for tool in tools]
        recipients = ("all\n", *(f"{name}\n{{" for name in self._tool_names))
        self._functionary_starts = (*recipients, *(f">>>{recipient}" for recipient in recipients))
        self._untagged_starts = (*_HARMONY_STARTS, _HARMONY_ANSWER, *self._functionary_starts)
        self._held: list[str] = []
        self._is_untagged: bool | None = None  # None until the reply's first words have arrived.

    def feed(self, piece: str) -> str:
        """Take the next piece of the reply, and return the text that need not wait."""
        self._held.append(piece)
        if self._is_untagged is None and piece.strip(" "):
            opening = "".join(self._held).lstrip(" ")
            if opening.startswith(self._untagged_starts):
                self._is_untagged = True
            elif not is_prefix_of_any(opening, self._untagged_starts):
                self._is_untagged = False
        return self._release_held_text() if self._is_untagged is False else ""

    def finish(self) -> str:
        """Returns what was held back, with tags if it has turned out to be in one of the formats."""
        text = self._release_held_text()
        if not self._is_untagged:
            return text

        words = text.lstrip(" ")
        if words.startswith(self._functionary_starts):
            return _tag_functionary(words, self._tool_names) or text
        return _tag_harmony(words, has_tools=bool(self._tool_names)) or text

    def _release_held_text(self) -> str:
        text = "".join(self._held)
        self._held.clear()
        return text


def _tag_harmony(text: str, *, has_tools: bool) -> str | None:
    """Put back the special tokens of harmony's headers, up to the first call or the final answer.

    Returns None if `text` has neither, in which case it is taken for prose.
    """
    tagged = []
    position = 0
    for header in _matches_outside_of_code(_HARMONY_HEADER, text):
        tagged.append(text[position : header.start()])
        position = header.end()
        if header["name"] and not has_tools:
            return None
        if header["name"]:
            return "".join(tagged) + _call_header(header["name"]) + _with_result_tag(text[position:])

        tagged.append(f"<|channel|>{header['channel']}<|message|>")
        if header["channel"] == "final":
            return "".join(tagged) + text[position:]
    return None


def _with_result_tag(arguments_and_rest: str) -> str:
    """Tag whatever follows a call's JSON arguments as a tool's result.

    In harmony a call ends the reply, so a model that goes on is making up the result.
    """
    try:
        end = bracket_end(arguments_and_rest, 0)
    except UnreadableCallError:
        return arguments_and_rest  # The call reader reports the error.

    arguments = arguments_and_rest[:end]
    rest = arguments_and_rest[end:]
    return f"{arguments}<tool_response>{rest}" if rest.strip() else arguments


def _tag_functionary(text: str, names: Sequence[str]) -> str | None:
    """Rewrite Functionary's `>>>read_file` and `>>>all` lines as harmony headers. `names` are the tools'.

    Returns None unless `text` ends in calls or begins with `>>>all`, since prose may begin with "all" too.
    """
    if not names:
        return None

    tagged = []
    position = 0
    call_start = re.compile(rf"(?:>>>|\A)(?P<name>{any_of(names)})\n(?=\{{)")
    for call in _matches_outside_of_code(call_start, text):
        if _has_words_after_json(text, call.end()):
            return None
        tagged += [text[position : call.start()], _call_header(call["name"])]
        position = call.end()
    if not tagged and not text.startswith(">>>all\n"):
        return None

    whole = "".join(tagged) + text[position:]
    return re.sub(r"\A(?:>>>)?all\n", "<|channel|>final<|message|>", whole)


def _has_words_after_json(text: str, start: int) -> bool:
    try:
        rest = text[bracket_end(text, start) :].lstrip()
    except UnreadableCallError:
        return False  # The call reader reports the error.
    return bool(rest) and not rest.startswith(">>>")


def _call_header(name: str) -> str:
    return f"<|start|>assistant to=functions.{name}<|message|>"


def _matches_outside_of_code(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """Yield the matches of `pattern` that are not in Markdown code."""
    markdown = MarkdownTracker()
    position = 0
    for match in pattern.finditer(text):
        markdown.add(text[position : match.start()])
        position = match.start()
        if not markdown.is_in_code():
            yield match
