"""Splits a model's text, as it streams, into its answer, its thinking and its calls.

The result is the same however the text is cut into pieces. Text waits only while it may be the start of a
tag. From the start of a call on, everything waits for the reply's end, since a value may hold closing tags.
"""

import re
from collections.abc import Sequence

from agent.models.interface import Delta
from agent.models.text_calls import call_detection, markers
from agent.models.text_calls.call_reader import check_call_count, read_calls
from agent.models.text_calls.literals import UnreadableCallError
from agent.models.text_calls.output import Output
from agent.models.text_calls.tag_restorer import TagRestorer
from sessions.ledger.values import ToolCall, ToolSpec

_CALL_OPENERS = frozenset({*markers.CALL_TAGS, markers.FUNCTION_TAG})
_THOUGHT_CLOSERS = frozenset(markers.THOUGHT_TAGS.values()) - set(markers.ANSWER_TAGS)
_TAGS = (
    *_CALL_OPENERS,
    *markers.CALL_TAGS.values(),
    *markers.THOUGHT_TAGS,
    *_THOUGHT_CLOSERS,
    *markers.HEADER_STARTS,
    *markers.ANSWER_TAGS,
)
_TAG = markers.any_of(_TAGS)
_TAG_STARTS = frozenset(tag[:length] for tag in _TAGS for length in range(1, len(tag)))
_LONGEST_TAG = max(map(len, _TAGS))
_FIRST_CHARACTER = re.compile(r"[<\[\]{◁]")  # of any tag or bare call
_RESULT_START = re.compile(rf"\s*(?:{markers.any_of(markers.RESULT_TAGS)})")
_SPACES = re.compile(r"\s+")
_HEADER_SO_FAR = r"(?:<\|\w{1,20}\|>|[\w .:=/-]){0,200}(?:<(?:\|\w{0,20}\|?)?)?"
_BARE_CALL_WORDS = ("functools[", "function call")
_FIRST_WORDS = ("to=", *_BARE_CALL_WORDS)  # markup that begins like a word, and only ever begins a reply


class Splitter:
    """With no `tools`, it separates thinking and leaves calls in the text.

    Its methods that read return the position after what they have read, or None if they need more text.
    """

    def __init__(self, tools: Sequence[ToolSpec]) -> None:
        self.output = Output()
        self.calls: list[ToolCall] = []
        self.final_calls: list[ToolCall] = []  # those that no words follow
        self.fault = ""  # why a call could not be read
        self.omission = ""  # why words of the model's are neither shown nor run, for the user
        self.has_closed_thought = False

        self._tools = tools
        self._named_tags = tuple(tool.name + markers.INKLING_CALL_TAG for tool in tools)
        self._restorer = TagRestorer(tools)
        self._undecided = ""
        self._held: list[str] = []  # from the start of a call on
        self._thought_ends: tuple[str, ...] = ()  # the tags that would end the thinking under way
        self._has_seen_thought_tag = False
        self._is_answer_framed = False
        self._allows_bare_calls = bool(tools)
        self._is_final = False
        self._is_cut = False

    def feed(self, piece: str) -> list[Delta]:
        """Returns what can be shown now."""
        piece = self._restorer.feed(piece)
        deltas = []
        if self._held:
            self._held.append(piece)
        else:
            deltas = self._split(self._undecided + piece)
        return [*deltas, Delta(is_call=True)] if self._held else deltas

    def finish(self, *, is_cut: bool = False) -> list[Delta]:
        """Returns all that was still waiting. If the reply `is_cut` short, half a tag is dropped."""
        self._is_final = True
        self._is_cut = is_cut
        waiting = "".join(self._held) or self._undecided
        deltas = self._split(waiting + self._restorer.finish())
        self.output.end()
        return deltas + self.output.take_deltas()

    def _split(self, text: str) -> list[Delta]:
        position = 0
        while position < len(text):
            read = self._read_thought if self._thought_ends else self._read_answer
            end = read(text, position)
            if end is None:
                break
            position = end

        self._undecided = text[position:]
        return self.output.take_deltas()

    def _read_thought(self, text: str, start: int) -> int | None:
        for tag in self._thought_ends:
            if text.startswith(tag, start):
                return self._close_thought(text, start, tag)

        if not self._is_final and call_detection.may_become(
            text[start : start + _LONGEST_TAG], self._thought_ends
        ):
            return None
        end = _next_possible_tag(text, start + 1)
        self.output.think(text[start:end])
        return end

    def _close_thought(self, text: str, start: int, tag: str) -> int | None:
        end = start + len(tag)
        if self.output.thought and self.output.thought[-1].endswith("`"):
            if end == len(text) and not self._is_final:
                return None
            if text.startswith("`", end):  # it is thinking about the tag
                self.output.think(tag)
                return end

        self._thought_ends = ()
        self.has_closed_thought = True
        return start if tag in markers.HEADER_STARTS else end

    def _read_answer(self, text: str, start: int) -> int | None:
        if self.output.awaits_words and (spaces := _SPACES.match(text, start)):
            self.output.keep_spaces(spaces[0])
            return spaces.end()

        if self.output.awaits_words:
            if text.startswith(self._named_tags, start):
                return self._drop(text.index(markers.INKLING_CALL_TAG, start))
            ahead, is_all = self._look_ahead(text, start)
            if not is_all and call_detection.may_become(ahead, self._named_tags):
                return None

        if not self.output.text:
            if text.startswith("to=", start):
                return self._read_header(text, start)
            if text.startswith(_BARE_CALL_WORDS, start):
                return self._read_bare_call(text, start)
            if not self._is_final and call_detection.may_become(
                text[start : start + _LONGEST_TAG], _FIRST_WORDS
            ):
                return None

        end = _next_possible_tag(text, start)
        return self._say(text, start, end) if end > start else self._read_possible_tag(text, start)

    def _read_possible_tag(self, text: str, start: int) -> int | None:
        ahead = text[start : start + _LONGEST_TAG]
        if ahead in _TAG_STARTS and not self._is_final:
            return None
        if ahead in _TAG_STARTS and self._is_cut and (len(ahead) > 1 or self.final_calls):
            return self._drop(len(text))

        tag = re.match(_TAG, ahead)
        return self._read_tag(text, start, tag[0]) if tag else self._read_bare_call(text, start)

    def _read_tag(self, text: str, start: int, tag: str) -> int | None:
        end = start + len(tag)
        self._has_seen_thought_tag |= tag in markers.THOUGHT_TAGS
        if self.output.quoting.quotes_tag():
            return self._say(text, start, end)

        if tag in _CALL_OPENERS and self._tools:
            return self._read_tagged_call(text, start, tag)
        if tag in markers.THOUGHT_TAGS:
            return self._open_thought(text, start, end)
        if tag in _THOUGHT_CLOSERS:
            return self._close_untagged_thought(text, start, end)
        if tag in markers.HEADER_STARTS and (self._is_answer_framed or self._may_begin_markup()):
            return self._read_header(text, start)
        if tag in markers.HEADER_STARTS and self._tools:
            return self._read_tagged_call(text, start, tag)
        if tag in markers.ANSWER_TAGS and (self._is_answer_framed or not self.output.text):
            self._is_answer_framed = True
            return self._drop(end)
        if tag in markers.CALL_CLOSERS and self.calls and self._may_begin_markup():
            return self._drop(end)
        return self._say(text, start, end)

    def _may_begin_markup(self) -> bool:
        if self.output.awaits_words:
            return True
        return bool(self._tools) and not self.output.quoting.is_in_sentence()

    def _open_thought(self, text: str, start: int, end: int) -> int | None:
        if not self._may_begin_markup():
            return self._say(text, start, end)
        if not self.output.awaits_words:
            if end == len(text) and not self._is_final:
                return None
            if text.startswith(tuple(" .,;:"), end):  # a sentence about the tag
                return self._say(text, start, end)

        self._thought_ends = (markers.THOUGHT_TAGS[text[start:end]],)
        self.has_closed_thought = False
        return self._drop(end)

    def _close_untagged_thought(self, text: str, start: int, end: int) -> int | None:
        """Some chat templates open the thinking themselves, so that the reply has only the closing tag."""
        if not self.output.text:
            return self._drop(end)
        if self._has_seen_thought_tag or self.output.quoting.is_in_sentence():
            return self._say(text, start, end)
        if text[end:] in ("", " ") and not self._is_final:
            return None
        if re.match(r" [a-z]|[.,;:]", text[end : end + 2]):  # a sentence about the tag
            return self._say(text, start, end)
        if not self._tools and not text.startswith("\n", end):  # it may be within a string of JSON
            return self._say(text, start, end)

        self.output.count_text_as_thought()
        if self.calls:
            self.omission = "A tool call within its thinking was not run."
        self.calls = []
        self.has_closed_thought = True
        self._has_seen_thought_tag = True
        return self._drop(end)

    def _read_header(self, text: str, start: int) -> int | None:
        ahead, is_all = self._look_ahead(text, start)
        header = markers.HEADER.match(ahead)
        if header is None:
            is_unfinished = re.fullmatch(_HEADER_SO_FAR, ahead)
            if is_unfinished and not is_all:
                return None
            if self._tools and markers.CALL_HEADER_START.match(ahead):
                return self._read_calls(text, start)
            if is_unfinished and (self._is_cut or self._is_answer_framed):
                self.omission = "It ends within the header of a message."
                return self._drop(len(text))
            return self._say(text, start, start + 1)

        end = start + header.end()
        if markers.RECIPIENT.search(header[0]):
            return self._read_calls(text, start) if self._tools else self._say(text, start, end)
        if re.search(r"<\|channel\|>analysis|to=self", header[0]):
            self._thought_ends = (*markers.MESSAGE_ENDS, *markers.HEADER_STARTS)
            self.has_closed_thought = False
        else:
            self.output.keep_spaces("\n\n")
        self._is_answer_framed = True
        return self._drop(end)

    def _read_tagged_call(self, text: str, start: int, tag: str) -> int | None:
        ahead, is_all = self._look_ahead(text, start)
        is_in_sentence = not self._may_begin_markup()
        is_call = call_detection.begins_call(
            ahead, tag, self._tools, is_in_sentence=is_in_sentence, is_all=is_all
        )
        if is_call is None:
            return None
        return self._read_calls(text, start) if is_call else self._say(text, start, start + len(tag))

    def _read_bare_call(self, text: str, start: int) -> int | None:
        """With no tag to mark it, a call must have its own lines and end the reply."""
        quoting = self.output.quoting
        if not self._allows_bare_calls or not quoting.is_at_line_start() or quoting.quotes_tag():
            return self._say(text, start, start + 1)

        ahead, is_all = self._look_ahead(text, start)
        may_be_call = call_detection.begins_bare_call(ahead, self._tools, is_all=is_all)
        if may_be_call is None:
            return None
        if not may_be_call:
            return self._say(text, start, start + 1)
        if not self._is_final or call_detection.ends_in_bare_call(text[start:], self._tools):
            return self._read_calls(text, start)

        self._allows_bare_calls = False  # reading on to the end from each line would take too long
        return self._say(text, start, start + 1)

    def _read_calls(self, text: str, start: int) -> int:
        if not self._is_final:
            self._held = [text[start:]]
            return len(text)

        try:
            calls, end = read_calls(text, start, self._tools)
            check_call_count(len(self.calls) + len(calls))
        except UnreadableCallError as error:
            # Where it ends is unknown, so what follows may be one of its values.
            self.fault = str(error)
            if text[start:].strip() not in _CALL_OPENERS:  # some servers leave that of a call they have read
                self.omission = f"A tool call in it could not be read: {error}."
            return self._drop(len(text))

        if call_detection.is_spoken_of(text, end):
            return self._say(text, start, end)

        self.calls += calls
        self.final_calls = calls
        if _RESULT_START.match(text, end):
            self.omission = "After its tool call, the model made up the result."
            return self._drop(len(text))
        return self._drop(end)

    def _look_ahead(self, text: str, start: int) -> tuple[str, bool]:
        """The text by which a tag is judged, and whether all of that has arrived."""
        ahead = text[start : start + call_detection.MAX_LOOKAHEAD_CHARS]
        return ahead, self._is_final or len(ahead) == call_detection.MAX_LOOKAHEAD_CHARS

    def _drop(self, end: int) -> int:
        self.output.pass_markup()
        return end

    def _say(self, text: str, start: int, end: int) -> int:
        self.output.say(text[start:end])
        self.final_calls = []
        return end


def _next_possible_tag(text: str, start: int) -> int:
    found = _FIRST_CHARACTER.search(text, start)
    return found.start() if found else len(text)
