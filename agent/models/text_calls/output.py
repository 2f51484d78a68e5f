"""Collects the answer and the thinking that are left of a text once its markup is taken out."""

from itertools import groupby

from agent.models.interface import Delta
from agent.models.text_calls.markdown_tracker import MarkdownTracker


class SplitterOutput:
    def __init__(self) -> None:
        self.answer: list[str] = []
        self.thought: list[str] = []
        self.markdown = MarkdownTracker()
        self.has_markup = False
        # True at the start of the reply and after markup, until more than whitespace has been added.
        self.is_before_words = True
        self._held_whitespace: list[str] = []
        self._new_deltas: list[Delta] = []

    def add_answer(self, text: str) -> None:
        """Add `text` after the held whitespace. Whitespace between markup and the first words is dropped."""
        self.markdown.add(text)
        if self.answer or not self.has_markup:
            text = "".join(self._held_whitespace) + text
        self._held_whitespace = []
        self.is_before_words = False

        self.answer.append(text)
        self._new_deltas.append(Delta(text))

    def add_thought(self, text: str) -> None:
        if not self.thought:
            text = text.lstrip()
        if text:
            self.thought.append(text)
            self._new_deltas.append(Delta(thought=text))

    def hold_whitespace(self, whitespace: str) -> None:
        """Keep `whitespace` back, so that it is shown only if words follow."""
        self._held_whitespace.append(whitespace)
        self.markdown.add(whitespace)

    def note_markup(self) -> None:
        self.has_markup = True
        self.is_before_words = True

    def move_answer_to_thought(self) -> None:
        """Count the answer so far as thinking. It stays on the screen, so a new paragraph is begun there."""
        self.thought += self.answer
        self.answer = []
        self.markdown = MarkdownTracker()
        self._new_deltas.append(Delta("\n\n"))

    def finish(self) -> None:
        """Release held whitespace if there was no markup, since such a text is passed on unchanged."""
        if self._held_whitespace and not self.has_markup:
            self.add_answer("")

    def take_deltas(self) -> list[Delta]:
        """Return what was added since the last call, joined into as few deltas as keep its order."""
        deltas = self._new_deltas
        self._new_deltas = []
        if len(deltas) < 2:
            return deltas

        joined = []
        for _, group in groupby(deltas, lambda delta: bool(delta.text)):
            run = list(group)
            text = "".join(delta.text for delta in run)
            thought = "".join(delta.thought for delta in run)
            joined.append(Delta(text, thought))
        return joined
