"""Collects the answer and the thinking that are left of a text once its markup is taken out."""

from itertools import groupby

from agent.models.interface import Delta
from agent.models.text_calls.markdown_tracker import Quoting


class Output:
    def __init__(self) -> None:
        self.text: list[str] = []
        self.thought: list[str] = []
        self.quoting = Quoting()
        self.has_markup = False
        self.awaits_words = True  # at the start and after markup, where spaces alone are no answer
        self._spaces: list[str] = []
        self._deltas: list[Delta] = []

    def say(self, words: str) -> None:
        self.quoting.add(words)
        if self.text or not self.has_markup:
            words = "".join(self._spaces) + words
        self._spaces = []
        self.awaits_words = False

        self.text.append(words)
        self._deltas.append(Delta(words))

    def think(self, words: str) -> None:
        if not self.thought:
            words = words.lstrip()
        if words:
            self.thought.append(words)
            self._deltas.append(Delta(thought=words))

    def keep_spaces(self, spaces: str) -> None:
        """They are shown only if words follow."""
        self._spaces.append(spaces)
        self.quoting.add(spaces)

    def pass_markup(self) -> None:
        self.has_markup = True
        self.awaits_words = True

    def count_text_as_thought(self) -> None:
        """What has been shown stays on the screen, so the answer begins a new paragraph there."""
        self.thought += self.text
        self.text = []
        self.quoting = Quoting()
        self._deltas.append(Delta("\n\n"))

    def end(self) -> None:
        """A text with no markup is passed on whole, even if it is only spaces."""
        if self._spaces and not self.has_markup:
            self.say("")

    def take_deltas(self) -> list[Delta]:
        """What has been added since they were last taken, joined into as few as keep its order."""
        deltas = self._deltas
        self._deltas = []
        if len(deltas) < 2:
            return deltas

        runs = [list(run) for _, run in groupby(deltas, lambda delta: bool(delta.text))]
        return [Delta("".join(d.text for d in run), "".join(d.thought for d in run)) for run in runs]
