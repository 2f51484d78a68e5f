"""Turns rows into tasks, each with the key by which a later run knows that it is done."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from talaria.frontends.batch.rows import BadRow, Row

_MAX_SLUG_CHARS = 40


@dataclass(frozen=True)
class BatchTask:
    key: str  # It is unique in its batch, and safe as a folder's name.
    line: int
    id: str | None
    prompt: str
    model: str | None
    toolsets: tuple[str, ...]  # If it is empty, the task has all toolsets.

    def with_model(self, model: str) -> "BatchTask":
        """Return a copy for `model` with a key of its own, for a batch that runs each task with several."""
        short_name = _slug(model.rpartition("/")[2])
        return replace(self, key=f"{self.key}.{short_name}-{_digest(model)[:6]}", model=model)


def parse_tasks(rows: Iterable[Row | BadRow]) -> Iterator[BatchTask | BadRow]:
    """Yield a task or a bad row for each row that is not blank.

    A key comes from what the row says and not from its place, so rows may be added and moved. Repeats of a
    row get a number after their key.
    """
    occurrences = Counter[str]()
    for row in rows:
        if isinstance(row, BadRow):
            yield row
            continue
        if _is_blank(row):
            continue
        try:
            task = _parse_task(row)
        except ValueError as error:
            yield BadRow(row.line, str(error))
            continue

        occurrences[task.key] += 1
        count = occurrences[task.key]
        yield task if count == 1 else replace(task, key=f"{task.key}-{count}")


def parse_toolset_names(texts: Iterable[str]) -> tuple[str, ...]:
    """Return the sorted, distinct names in lists as people or spreadsheets write them: `a, b` or `["a"]`."""
    names: set[str] = set()
    for text in texts:
        # A name is a run of anything but spaces, separators, brackets and quotes.
        names.update(re.findall(r"""[^\s,;|\[\]"']+""", text.lower()))
    return tuple(sorted(names))


def _is_blank(row: Row) -> bool:
    return all(value is None or not str(value).strip() for value in row.fields.values())


def _parse_task(row: Row) -> BatchTask:
    """Make a task of a row. Raises ValueError, with a message for the user, if the row is no valid task."""
    prompt = _text_field(row, "prompt")
    if not prompt:
        raise ValueError("It has no prompt.")
    task_id = _task_id(row)
    toolsets = _toolsets(row)
    model = _text_field(row, "model")

    slug = _slug(task_id or "")
    digest = _digest(task_id, prompt, model, toolsets)
    key = f"{slug}-{digest}" if slug else digest
    return BatchTask(key, row.line, task_id, prompt, model, toolsets)


def _task_id(row: Row) -> str | None:
    """Return the row's id as text. It may be given as a number."""
    value = row.fields.get("id")
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # One empty cell turns a table's whole column into floats.
    if type(value) in (int, float):  # `isinstance` would accept a boolean too.
        return str(value)
    return _text_field(row, "id")


def _toolsets(row: Row) -> tuple[str, ...]:
    value = row.fields.get("toolsets")
    if isinstance(value, list):
        return parse_toolset_names(map(str, value))
    return parse_toolset_names([_text_field(row, "toolsets") or ""])


def _text_field(row: Row, name: str) -> str | None:
    """Return a field's stripped text, or None if it has none. Raises ValueError for a non-text value."""
    value = row.fields.get(name)
    if value is None:
        return None
    if not isinstance(value, str):
        raise ValueError(f"Its {name} is not text.")
    if re.search("[\ud800-\udfff]", value):  # These are lone surrogates.
        raise ValueError(f"Its {name} holds a broken character. Type that again, and save the file as UTF-8.")
    return value.strip() or None


def _slug(text: str) -> str:
    """Reduce `text` to a short run of lower-case letters, digits and hyphens."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:_MAX_SLUG_CHARS].strip("-")


def _digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:12]
