"""Sorts a program's arguments into flags and operands, given the flags that it is known to take."""

from collections import deque
from collections.abc import Sequence, Set
from dataclasses import dataclass, field

from tools.policy.shell.words import Word


@dataclass
class ParsedArguments:
    flags: list[tuple[str, Word]] = field(default_factory=list)  # Each has its value, or an empty word.
    operands: list[Word] = field(default_factory=list)
    unknown_flags: list[str] = field(default_factory=list)
    has_flag_after_operand: bool = False

    @property
    def flag_values(self) -> list[Word]:
        return [value for _, value in self.flags]

    def values_of(self, names: Set[str]) -> list[Word]:
        """Return the value of each use of these flags. A flag without a value gives an empty word."""
        return [value for name, value in self.flags if name in names]


@dataclass(frozen=True)
class KnownFlags:
    """The flags that a program is known to take."""

    # Flags that need no value, though a long one may have `=value`. `*` allows all, and `-#` the likes of -5.
    switches: frozenset[str] = frozenset()
    values: frozenset[str] = frozenset()  # Flags that are followed by text.
    files: frozenset[str] = frozenset()  # Flags that are followed by a file that is read.
    whole_words: bool = False  # `-name` is one flag, as it is for find, and not four.

    def parse(self, words: Sequence[Word], *, stop_at_operand: bool = False) -> ParsedArguments:
        """Sort `words`. With `stop_at_operand`, all that follows the first operand is an operand too."""
        parsed = ParsedArguments()
        remaining = deque(words)
        while remaining:
            word = remaining.popleft()
            if word.text == "--" and not self.whole_words:
                break
            if word.is_placeholder or word.text == "-" or not word.text.startswith("-"):
                parsed.operands.append(word)
                if stop_at_operand:
                    break
            else:
                if parsed.operands:
                    parsed.has_flag_after_operand = True
                self._parse_flag_word(word, remaining, parsed)

        parsed.operands += remaining
        return parsed

    def _parse_flag_word(self, word: Word, remaining: deque[Word], parsed: ParsedArguments) -> None:
        """Add the flags in `word` to `parsed`. A flag's value may be taken from `remaining`."""
        for name, attached_value in self._split_flag_word(word.text):
            if name in self.values or name in self.files:
                if attached_value is not None:
                    value = Word(attached_value)
                else:
                    value = remaining.popleft() if remaining else Word("")
                parsed.flags.append((name, value))
                return

            if not self._is_switch(name):
                parsed.unknown_flags.append(name)
            parsed.flags.append((name, Word("")))

        if word.kind == "matched":  # It may not be there at all, and the next word would be taken otherwise.
            parsed.unknown_flags.append(word.text)

    def _split_flag_word(self, text: str) -> list[tuple[str, str | None]]:
        """Return each flag in a word, with what would be its value: `-ab` gives -a with b, and -b."""
        if self.whole_words or text.startswith("--"):
            name, equals, value = text.partition("=")
            return [(name, value if equals else None)]
        return [(f"-{text[index]}", text[index + 1 :] or None) for index in range(1, len(text))]

    def _is_switch(self, name: str) -> bool:
        is_allowed_number = name[1:].isdigit() and "-#" in self.switches
        return name in self.switches or "*" in self.switches or is_allowed_number
