"""The masks that a model sees in place of secrets, and the way back from a mask to its value."""

import hmac
import re
from collections.abc import Callable

from tools.base.errors import ToolError
from tools.secrets.detector import SecretDetector
from tools.secrets.spans import Span, replace_spans

# Without its brackets, which a command or a URL may have escaped.
MASK_NAME_PATTERN = r"masked-([0-9a-f]{8})(?![0-9a-f])"


def mask_for(mask_id: str) -> str:
    return f"[masked-{mask_id}]"


class Masker:
    """One session's masks. Its methods block.

    A mask's id is a keyed hash of the value. So it is the same in every session, and a model cannot test
    a guess against it.
    """

    def __init__(
        self, detector: SecretDetector, key: Callable[[], bytes], is_allowed: Callable[[str], bool]
    ) -> None:
        """`is_allowed` is given a mask's id, and says whether the model may see its value."""
        self.detector = detector
        self.values: dict[str, str] = {}  # by the ids of the masks that have been given out
        self._key = key
        self._is_allowed = is_allowed

    def mask_id(self, value: str) -> str:
        return hmac.digest(self._key(), value.encode(errors="replace"), "sha256").hex()[:8]

    def secrets_in(self, text: str) -> dict[str, str]:
        """The values, by their masks' ids."""
        values = [text[start:end] for start, end in self.detector.find(text, remember=True)]
        return {self.mask_id(value): value for value in values}

    def mask(self, text: str) -> str:
        return replace_spans(text, self.detector.find(text, remember=True), self._mask_value)

    def masked_spans(self, text: str) -> list[Span]:
        """Where the model sees masks."""
        spans = self.detector.find(text)
        return [(start, end) for start, end in spans if not self._is_allowed(self.mask_id(text[start:end]))]

    def first_mask_in(self, text: str) -> str:
        """Its id, or nothing. A name such as `masked-20240101.csv` is no mask."""
        for match in re.finditer(rf"(\[|%5[Bb])?{MASK_NAME_PATTERN}", text):
            if match[1] or match[2] in self.values:
                return match[2]
        return ""

    def unmask(self, text: str, file_text: str) -> str:
        """`text`, which is meant for a file that now has `file_text`, with the value for each mask.

        Raises ToolError for a mask that stands for nothing known.
        """
        if not re.search(MASK_NAME_PATTERN, text):
            return text
        values = self.values | self.secrets_in(file_text)

        def value_of(match: re.Match[str]) -> str:
            mask_id = match[1]
            if f"masked-{mask_id}" in file_text:  # the file is about masks
                return match[0]
            if mask_id not in values and not match[0].startswith("["):  # an ordinary name
                return match[0]
            if match[0] != mask_for(mask_id) or mask_id not in values:
                raise ToolError(
                    f"{match[0]} is no mask of a secret that is known now. Nothing was changed. Read the "
                    "file that has the secret again, and copy its mask whole."
                )
            self.values[mask_id] = values[mask_id]
            return values[mask_id]

        return re.sub(rf"\[?{MASK_NAME_PATTERN}\]?", value_of, text)

    def reason_to_ask(self, sent: str, old: str, new: str) -> str:
        """Why the user must be asked, if text with masks, `sent`, takes a file from `old` to `new`."""
        named = set(re.findall(MASK_NAME_PATTERN, sent))
        guarded = {
            mask_id: value
            for mask_id, value in self.values.copy().items()
            if value in new and (mask_id in named or value in old) and not self._is_allowed(mask_id)
        }
        if not guarded:
            return ""

        old_rest = self._unfound(old)
        new_rest = self._unfound(new)
        cautions = []
        for mask_id, value in guarded.items():
            added = new.count(value) - old.count(value)
            typed = re.sub(MASK_NAME_PATTERN, "", sent).count(value)  # a short value is an ordinary word too
            if added > typed and mask_id in named:
                cautions.append(f"It copies the secret {mask_for(mask_id)} to a new place.")
            elif new_rest.count(value) - old_rest.count(value) > max(added, 0):
                cautions.append(f"It puts the secret {mask_for(mask_id)} where nothing marks it as one.")
            else:
                continue
            self.detector.add([value])  # so that it is masked in its new place too
        return cautions[0] if cautions else ""

    def _unfound(self, text: str) -> str:
        return replace_spans(text, self.detector.find_without_learned(text), lambda _: "\0")

    def _mask_value(self, value: str) -> str:
        mask_id = self.mask_id(value)
        if self._is_allowed(mask_id):
            return value
        self.values[mask_id] = value
        return mask_for(mask_id)
