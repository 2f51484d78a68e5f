"""Markdown files that begin with YAML, read so that any fault can be named with its line. This blocks."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from agent.base.config_files import read_config_text
from agent.base.errors import ConfigError

M = TypeVar("M", bound=BaseModel)
KeyPath = Sequence[str | int]

_FRONT = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_MOST_CHARS = 100_000
_MOST_DEPTH = 100


class _Loader(yaml.SafeLoader):
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            value = super().construct_object(node, deep)
            if isinstance(value, int):
                str(value)  # Python refuses to print a huge one
            return value
        except yaml.YAMLError:
            raise
        except Exception as error:  # each tag fails in its own way, and none says where
            problem = f"{str(node.value)[:60]!r} is no valid {node.tag.rpartition(':')[2]}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from error


def _screen(source: str) -> None:
    depth = 0
    for event in yaml.parse(source, yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.AliasEvent):
            problem = "aliases are not taken"
        elif depth > _MOST_DEPTH:
            problem = "it is nested too deeply"
        elif isinstance(event, yaml.ScalarEvent) and re.search(r"[\ud800-\udfff]", event.value):
            problem = "a surrogate is no character; write the character itself"
        else:
            continue
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]


def _misplaced_front(text: str, keys: Collection[str]) -> int | None:
    """The line of front matter that has text above it. An example in a fence is none."""
    rule = re.search(r"(?m)^(?:---[ \t]*$|```|~~~)", text)
    block = rule and _FRONT.match(text, rule.start())
    if block and re.search(rf"(?im)^({'|'.join(keys)})[ \t]*:", block[1]):
        return text.count("\n", 0, block.start()) + 1
    return None


@dataclass(frozen=True)
class YamlDocument:
    path: Path
    fields: dict[str, Any]
    body: str
    root: yaml.Node | None = None

    @classmethod
    def read(cls, path: Path, keys: Collection[str]) -> "YamlDocument":
        """Raises ConfigError. Front matter that is out of place is known by its `keys`."""
        if not path.is_file():
            raise ConfigError(f"{path}: it is no file, nor a link to one.")
        is_huge = path.stat().st_size > 8 * _MOST_CHARS  # in any encoding
        if is_huge or len(text := read_config_text(path)) > _MOST_CHARS:
            raise ConfigError(f"{path}, line 1: it is longer than {_MOST_CHARS:,} characters.")
        if not (front := _FRONT.match(text)):
            if text.lstrip().startswith("---"):
                raise ConfigError(f"{path}, line 1: the front matter has no closing line of ---.")
            if line := _misplaced_front(text, keys):
                raise ConfigError(f"{path}, line {line}: the front matter must come first in the file.")
            return cls(path, {}, text.strip())
        source = "\n" * text.count("\n", 0, front.start(1)) + front[1]  # so that its lines are the file's
        try:
            _screen(source)
            fields, root = yaml.load(source, _Loader) or {}, yaml.compose(source, _Loader)
        except yaml.reader.ReaderError as error:
            line = source.count("\n", 0, error.position) + 1
            raise ConfigError(f"{path}, line {line}: {error.reason} (U+{error.character:04X}).") from error
        except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            problem = getattr(error, "problem", None) or error
            raise ConfigError(f"{path}, line {mark.line + 1 if mark else 1}: {problem}.") from error
        if not isinstance(fields, dict):
            raise ConfigError(f"{path}, line 2: the front matter must be lines of `key: value`.")
        return cls(path, fields, text[front.end() :].strip(), root)

    def parse(self, shape: type[M], **more: Any) -> M:
        try:
            return shape.model_validate({**more, **{str(k).lower(): v for k, v in self.fields.items()}})
        except ValidationError as error:
            fault = error.errors()[0]
            message = "there is no such key" if fault["type"] == "extra_forbidden" else fault["msg"]
            raise self.error_at(fault["loc"], message.removeprefix("Value error, ")) from error

    def error_at(self, keys: KeyPath, message: str) -> ConfigError:
        node, line = self.root, 1
        for key in keys:
            if isinstance(node, yaml.MappingNode):
                pairs = [pair for pair in node.value if str(pair[0].value).lower() == str(key).lower()]
                node, line = (pairs[-1][1], pairs[-1][0].start_mark.line + 1) if pairs else (None, line)
            elif isinstance(node, yaml.SequenceNode) and isinstance(key, int) and key < len(node.value):
                node, line = node.value[key], node.value[key].start_mark.line + 1
        name = ".".join(key for key in keys if isinstance(key, str))
        return ConfigError(f"{self.path}, line {line}{f', key {name}' * bool(name)}: {message.rstrip('.')}.")
