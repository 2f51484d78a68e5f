"""What a row asks for, and the key by which a later run knows that it is done."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from talaria.frontends.batch.rows import BadRow, Row


@dataclass(frozen=True)
class BatchTask:
    key: str  # unique in its batch, and safe as a folder's name
    line: int
    id: str | None
    prompt: str
    model: str | None
    toolsets: tuple[str, ...]  # empty: all

    def with_model(self, model: str) -> "BatchTask":
        """For a batch that gives it to several."""
        return replace(
            self, key=f"{self.key}.{_slug(model.rpartition('/')[2])}-{_digest(model)[:6]}", model=model
        )


def parse_tasks(rows: Iterable[Row | BadRow]) -> Iterator[BatchTask | BadRow]:
    """A key comes from what the row says and not from its place, so rows may be added and moved."""
    seen = Counter[str]()
    for row in rows:
        if isinstance(row, BadRow):
            yield row
        elif any(value is not None and str(value).strip() for value in row.fields.values()):
            try:
                task = _task(row)
            except ValueError as error:
                yield BadRow(row.line, str(error))
                continue
            seen[task.key] += 1
            yield task if seen[task.key] == 1 else replace(task, key=f"{task.key}-{seen[task.key]}")


def names_in(texts: Iterable[str]) -> tuple[str, ...]:
    """Of toolsets, in a list as people or spreadsheets write one."""
    return tuple(
        sorted({name for text in texts for name in re.findall(r"""[^\s,;|\[\]"']+""", text.lower())})
    )


def _task(row: Row) -> BatchTask:
    if not (prompt := _text(row, "prompt")):
        raise ValueError("It has no prompt.")
    if isinstance(given := row.fields.get("id"), float) and given.is_integer():
        given = int(given)  # one empty cell turns a table's whole column into floats
    name = str(given) if type(given) in (int, float) else _text(row, "id")
    listed = row.fields.get("toolsets")
    toolsets = names_in(map(str, listed) if isinstance(listed, list) else [_text(row, "toolsets") or ""])
    model = _text(row, "model")
    key = "-".join(filter(None, [_slug(name or ""), _digest(name, prompt, model, toolsets)]))
    return BatchTask(key, row.line, name, prompt, model, toolsets)


def _text(row: Row, name: str) -> str | None:
    if (value := row.fields.get(name)) is None:
        return None
    if not isinstance(value, str):
        raise ValueError(f"Its {name} is not text.")
    if re.search("[\ud800-\udfff]", value):
        raise ValueError(f"Its {name} holds a broken character. Type that again, and save the file as UTF-8.")
    return value.strip() or None


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:40].strip("-")


def _digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:12]
