"""Splits a model's text, as it streams, into its answer, its thinking and its tool calls.

    <think>Hm.</think>I will look. <tool_call>{"name": "read_file", ...}</tool_call>

gives the thought "Hm.", the answer "I will look. " and one call.

The result is the same however the text is cut into pieces. Text waits only while it may be the start of a
tag. From the start of a call on, everything waits for the reply's end, since a value may hold closing tags.
"""

import re
from collections.abc import Sequence

from agent.models.interface import Delta
from agent.models.text_calls import markers
from agent.models.text_calls.call_detection import (
    MAX_LOOKAHEAD_CHARS,
    Detection,
    Lookahead,
    detect_bare_call,
    detect_tagged_call,
    is_example_call,
    is_only_bare_calls,
)
from agent.models.text_calls.call_reader import check_call_count, read_calls
from agent.models.text_calls.literals import UnreadableCallError
from agent.models.text_calls.output import SplitterOutput
from agent.models.text_calls.tag_restorer import TagRestorer
from agent.models.text_calls.tag_search import (
    CALL_OPENERS,
    MAX_TAG_CHARS,
    THOUGHT_CLOSERS,
    is_partial_tag,
    is_prefix_of_any,
    next_possible_markup,
    tag_at,
)
from sessions.ledger.values import ToolCall, ToolSpec

# Each `_read_...` method of Splitter consumes something at `start` in `text`. It returns the position after
# that, or NEED_MORE_TEXT if it cannot decide until the next piece has arrived.
NextPosition = int | None
NEED_MORE_TEXT = None

_WHITESPACE = re.compile(r"\s+")
_TOOL_RESULT_START = re.compile(rf"\s*(?:{markers.any_of(markers.RESULT_TAGS)})")
# The start of a harmony header: tokens such as <|channel|> and words, and then perhaps half a token.
_PARTIAL_HEADER = r"(?:<\|\w{1,20}\|>|[\w .:=/-]){0,200}(?:<(?:\|\w{0,20}\|?)?)?"
_THOUGHT_HEADER = r"<\|channel\|>analysis|to=self"
# After a closing tag, a lower-case word or punctuation shows that a sentence is about the tag.
_SENTENCE_GOES_ON = r" [a-z]|[.,;:]"

# This markup begins like an ordinary word, and so counts only at the start of a reply.
_HEADER_WORD = "to="
_BARE_CALL_WORDS = ("functools[", "function call")
_MARKUP_WORDS = (_HEADER_WORD, *_BARE_CALL_WORDS)


class Splitter:
    """Call `feed` with each piece of the text, then `finish`, and then read the public attributes.

    With no `tools`, it separates the thinking and leaves calls in the answer.
    """

    def __init__(self, tools: Sequence[ToolSpec]) -> None:
        self.output = SplitterOutput()
        self.calls: list[ToolCall] = []
        self.trailing_calls: list[ToolCall] = []  # The last calls, if no words follow them.
        self.call_error = ""  # Tells the model why a call could not be read.
        self.omission = ""  # Tells the user why a part of the text is neither shown nor run.
        self.has_closed_thought = False

        self._tools = tools
        self._inkling_call_starts = tuple(tool.name + markers.INKLING_CALL_TAG for tool in tools)
        self._tag_restorer = TagRestorer(tools)
        self._undecided_text = ""
        self._held_call_text: list[str] = []  # Everything from the start of the first call on.
        self._tags_ending_thought: tuple[str, ...] = ()  # Empty unless the text is within thinking.
        self._has_seen_thought_tag = False
        self._is_answer_framed = False  # Whether tags such as <|START_RESPONSE|> surround the answer.
        self._allows_bare_calls = bool(tools)
        self._has_whole_reply = False
        self._is_cut_short = False

    def feed(self, piece: str) -> list[Delta]:
        """Take the next piece of the text, and return what can be shown now."""
        piece = self._tag_restorer.feed(piece)
        deltas = []
        if self._held_call_text:
            self._held_call_text.append(piece)
        else:
            deltas = self._split(self._undecided_text + piece)

        if self._held_call_text:
            return [*deltas, Delta(is_call=True)]
        return deltas

    def finish(self, *, is_cut_short: bool = False) -> list[Delta]:
        """Read all that was still waiting, and return what can be shown of it."""
        self._has_whole_reply = True
        self._is_cut_short = is_cut_short

        waiting = "".join(self._held_call_text) or self._undecided_text
        deltas = self._split(waiting + self._tag_restorer.finish())
        self.output.finish()
        return deltas + self.output.take_deltas()

    def _split(self, text: str) -> list[Delta]:
        """Read as much of `text` as can be decided, keep the rest, and return what there is to show."""
        position = 0
        while position < len(text):
            read = self._read_thought if self._tags_ending_thought else self._read_answer
            next_position = read(text, position)
            if next_position is NEED_MORE_TEXT:
                break
            position = next_position

        self._undecided_text = text[position:]
        return self.output.take_deltas()

    # The answer, and the tags in it

    def _read_answer(self, text: str, start: int) -> NextPosition:
        """Read the next run of plain text, or the next piece of markup, outside of any thinking."""
        if self.output.is_before_words:
            if whitespace := _WHITESPACE.match(text, start):
                self.output.hold_whitespace(whitespace[0])
                return whitespace.end()

            # Inkling writes the tool's name before the tag of a call. The call's JSON repeats that name.
            if text.startswith(self._inkling_call_starts, start):
                return self._drop_markup_until(text.index(markers.INKLING_CALL_TAG, start))
            ahead = self._look_ahead(text, start)
            if not ahead.is_complete and is_prefix_of_any(ahead.text, self._inkling_call_starts):
                return NEED_MORE_TEXT

        if not self.output.answer:
            if text.startswith(_HEADER_WORD, start):
                return self._read_header(text, start)
            if text.startswith(_BARE_CALL_WORDS, start):
                return self._read_possible_bare_call(text, start)
            if self._may_grow_into(_MARKUP_WORDS, text, start):
                return NEED_MORE_TEXT

        plain_text_end = next_possible_markup(text, start)
        if plain_text_end > start:
            return self._keep_as_answer(text, start, plain_text_end)
        return self._read_possible_markup(text, start)

    def _read_possible_markup(self, text: str, start: int) -> NextPosition:
        """Read from a character, such as `<` or `{`, that may begin a tag or a call without one."""
        if is_partial_tag(text, start):
            if not self._has_whole_reply:
                return NEED_MORE_TEXT
            # Half a tag that ends a cut reply is dropped. One character alone is more likely to be text.
            is_likely_tag = len(text) - start > 1 or self.trailing_calls
            if self._is_cut_short and is_likely_tag:
                return self._drop_markup_until(len(text))

        if tag := tag_at(text, start):
            return self._read_tag(text, start, tag)
        return self._read_possible_bare_call(text, start)

    def _read_tag(self, text: str, start: int, tag: str) -> NextPosition:
        """Act on a known tag according to its kind. A tag that is quoted or out of place is plain text."""
        end = start + len(tag)
        if tag in markers.THOUGHT_TAGS:
            self._has_seen_thought_tag = True
        if self.output.markdown.quotes_next_tag():
            return self._keep_as_answer(text, start, end)

        if tag in CALL_OPENERS and self._tools:
            return self._read_possible_tagged_call(text, start, tag)
        if tag in markers.THOUGHT_TAGS:
            return self._read_thought_opener(text, start, end)
        if tag in THOUGHT_CLOSERS:
            return self._read_unmatched_thought_closer(text, start, end)
        if tag in markers.HEADER_STARTS and (self._is_answer_framed or self._is_markup_expected()):
            return self._read_header(text, start)
        if tag in markers.HEADER_STARTS and self._tools:
            return self._read_possible_tagged_call(text, start, tag)
        if tag in markers.ANSWER_TAGS and (self._is_answer_framed or not self.output.answer):
            self._is_answer_framed = True
            return self._drop_markup_until(end)
        if tag in markers.CALL_CLOSERS and self.calls and self._is_markup_expected():
            return self._drop_markup_until(end)
        return self._keep_as_answer(text, start, end)

    # Thinking

    def _read_thought_opener(self, text: str, start: int, end: int) -> NextPosition:
        """Begin thinking at a tag such as <think>, unless a sentence is only about the tag."""
        if not self._is_markup_expected():
            return self._keep_as_answer(text, start, end)
        if not self.output.is_before_words:
            if end == len(text) and not self._has_whole_reply:
                return NEED_MORE_TEXT
            is_start_of_sentence = text.startswith((" ", ".", ",", ";", ":"), end)
            if is_start_of_sentence:
                return self._keep_as_answer(text, start, end)

        closer = markers.THOUGHT_TAGS[text[start:end]]
        self._begin_thought(ending_tags=(closer,))
        return self._drop_markup_until(end)

    def _begin_thought(self, ending_tags: tuple[str, ...]) -> None:
        self._tags_ending_thought = ending_tags
        self.has_closed_thought = False

    def _read_thought(self, text: str, start: int) -> NextPosition:
        """Within thinking, read either the tag that ends it or the next run of its text."""
        for tag in self._tags_ending_thought:
            if text.startswith(tag, start):
                return self._read_thought_closer(text, start, tag)
        if self._may_grow_into(self._tags_ending_thought, text, start):
            return NEED_MORE_TEXT

        end = next_possible_markup(text, start + 1)
        self.output.add_thought(text[start:end])
        return end

    def _read_thought_closer(self, text: str, start: int, tag: str) -> NextPosition:
        """End the thinking at `tag`, unless the tag is between backticks, and so is being thought about."""
        end = start + len(tag)
        follows_backtick = self.output.thought and self.output.thought[-1].endswith("`")
        if follows_backtick:
            if end == len(text) and not self._has_whole_reply:
                return NEED_MORE_TEXT
            if text.startswith("`", end):
                self.output.add_thought(tag)
                return end

        self._tags_ending_thought = ()
        self.has_closed_thought = True
        # A tag that begins the next message's header is left to be read again, as that header.
        return start if tag in markers.HEADER_STARTS else end

    def _read_unmatched_thought_closer(self, text: str, start: int, end: int) -> NextPosition:
        """Read a tag such as </think> that nothing has opened. It may turn the text before it into thinking.

        Some chat templates open the thinking themselves, so that the reply has only the closing tag.
        """
        if not self.output.answer:
            return self._drop_markup_until(end)
        if self._has_seen_thought_tag or self.output.markdown.is_in_sentence():
            return self._keep_as_answer(text, start, end)
        if text[end:] in ("", " ") and not self._has_whole_reply:
            return NEED_MORE_TEXT
        if re.match(_SENTENCE_GOES_ON, text[end : end + 2]):
            return self._keep_as_answer(text, start, end)
        may_be_in_json_string = not self._tools and not text.startswith("\n", end)
        if may_be_in_json_string:
            return self._keep_as_answer(text, start, end)

        self.output.move_answer_to_thought()
        if self.calls:
            self.omission = "A tool call within its thinking was not run."
        self.calls = []
        self.has_closed_thought = True
        self._has_seen_thought_tag = True
        return self._drop_markup_until(end)

    # Message headers, in the harmony format of gpt-oss

    def _read_header(self, text: str, start: int) -> NextPosition:
        """Read a header such as `<|channel|>final<|message|>`, which begins thinking, a call or an answer."""
        ahead = self._look_ahead(text, start)
        header = markers.HEADER.match(ahead.text)
        if header is None:
            return self._read_incomplete_header(text, start, ahead)

        end = start + header.end()
        is_addressed_to_tool = markers.RECIPIENT.search(header[0])
        if is_addressed_to_tool:
            return self._read_calls(text, start) if self._tools else self._keep_as_answer(text, start, end)

        if re.search(_THOUGHT_HEADER, header[0]):
            self._begin_thought(ending_tags=(*markers.MESSAGE_ENDS, *markers.HEADER_STARTS))
        else:
            self.output.hold_whitespace("\n\n")
        self._is_answer_framed = True
        return self._drop_markup_until(end)

    def _read_incomplete_header(self, text: str, start: int, ahead: Lookahead) -> NextPosition:
        """Read text that begins like a header but lacks the `<|message|>` that would end it."""
        is_partial = re.fullmatch(_PARTIAL_HEADER, ahead.text)
        if is_partial and not ahead.is_complete:
            return NEED_MORE_TEXT
        if self._tools and markers.CALL_HEADER_START.match(ahead.text):
            return self._read_calls(text, start)
        if is_partial and (self._is_cut_short or self._is_answer_framed):
            self.omission = "It ends within the header of a message."
            return self._drop_markup_until(len(text))
        return self._keep_as_answer(text, start, start + 1)

    # Tool calls

    def _read_possible_tagged_call(self, text: str, start: int, tag: str) -> NextPosition:
        """Read the calls that `tag` opens, or keep the tag as text if a sentence only mentions it."""
        ahead = self._look_ahead(text, start)
        detection = detect_tagged_call(ahead, tag, self._tools, is_in_sentence=not self._is_markup_expected())
        if detection is Detection.UNDECIDED:
            return NEED_MORE_TEXT
        if detection is Detection.PROSE:
            return self._keep_as_answer(text, start, start + len(tag))
        return self._read_calls(text, start)

    def _read_possible_bare_call(self, text: str, start: int) -> NextPosition:
        """Read a call that has no tag around it, or else keep one character as text.

        With no tag to mark it, a call must begin its own line and end the reply.
        """
        markdown = self.output.markdown
        if not self._allows_bare_calls or not markdown.is_at_line_start() or markdown.quotes_next_tag():
            return self._keep_as_answer(text, start, start + 1)

        detection = detect_bare_call(self._look_ahead(text, start), self._tools)
        if detection is Detection.UNDECIDED:
            return NEED_MORE_TEXT
        if detection is Detection.PROSE:
            return self._keep_as_answer(text, start, start + 1)
        if not self._has_whole_reply or is_only_bare_calls(text[start:], self._tools):
            return self._read_calls(text, start)

        # Stop looking for more, since reading on to the end from each line would take too long.
        self._allows_bare_calls = False
        return self._keep_as_answer(text, start, start + 1)

    def _read_calls(self, text: str, start: int) -> int:
        """Parse the calls at `start` into `self.calls`. Until the reply is whole, just hold the text back."""
        if not self._has_whole_reply:
            self._held_call_text = [text[start:]]
            return len(text)

        try:
            calls, end = read_calls(text, start, self._tools)
            check_call_count(len(self.calls) + len(calls))
        except UnreadableCallError as error:
            self.call_error = str(error)
            # Some servers parse a call themselves and leave only its opening tag, so that nothing is lost.
            if text[start:].strip() not in CALL_OPENERS:
                self.omission = f"A tool call in it could not be read: {error}."
            # Where the call ends is unknown, so all that follows may be one of its values.
            return self._drop_markup_until(len(text))

        if is_example_call(text, end):
            return self._keep_as_answer(text, start, end)

        self.calls += calls
        self.trailing_calls = calls
        if _TOOL_RESULT_START.match(text, end):
            self.omission = "After its tool call, the model made up the result."
            return self._drop_markup_until(len(text))
        return self._drop_markup_until(end)

    # Helpers

    def _is_markup_expected(self) -> bool:
        """Whether a tag here is likely to be markup: before any words or, given tools, between sentences."""
        if self.output.is_before_words:
            return True
        return bool(self._tools) and not self.output.markdown.is_in_sentence()

    def _may_grow_into(self, candidates: Sequence[str], text: str, start: int) -> bool:
        """Whether pieces that are yet to arrive could make the text at `start` one of `candidates`."""
        return not self._has_whole_reply and is_prefix_of_any(text[start : start + MAX_TAG_CHARS], candidates)

    def _look_ahead(self, text: str, start: int) -> Lookahead:
        ahead = text[start : start + MAX_LOOKAHEAD_CHARS]
        return Lookahead(ahead, is_complete=self._has_whole_reply or len(ahead) == MAX_LOOKAHEAD_CHARS)

    def _drop_markup_until(self, end: int) -> int:
        """Note that the text up to `end` is markup, which is not shown. Returns `end`, where to read on."""
        self.output.note_markup()
        return end

    def _keep_as_answer(self, text: str, start: int, end: int) -> int:
        """Add `text[start:end]` to the answer. Returns `end`, where to read on."""
        self.output.add_answer(text[start:end])
        self.trailing_calls = []
        return end
