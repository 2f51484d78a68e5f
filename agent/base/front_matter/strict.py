"""Reads a Markdown file whose front matter must be valid YAML. Every error names its line. This blocks."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from agent.base.config_files import read_config_text
from agent.base.errors import ConfigError
from agent.base.front_matter.block import FrontMatter, split_front_matter

ModelT = TypeVar("ModelT", bound=BaseModel)
# The keys and list indexes that lead to a value, such as ("steps", 0, "role").
KeyPath = Sequence[str | int]

_MAX_CHARS = 100_000
_MAX_BYTES = 8 * _MAX_CHARS  # A larger file has too many characters in any encoding.
_MAX_DEPTH = 100

_SURROGATE = re.compile(r"[\ud800-\udfff]")
_DASHES_OR_CODE_FENCE = re.compile(r"(?m)^(?:---[ \t]*$|```|~~~)")


@dataclass(frozen=True)
class YamlDocument:
    """A Markdown file and the fields of its front matter, such as a role or a crew."""

    path: Path
    fields: dict[str, Any]
    body: str
    root: yaml.Node | None = None  # The syntax tree of the front matter, which knows the line of each key.

    @classmethod
    def read(cls, path: Path, keys: Collection[str]) -> "YamlDocument":
        """Read the file, or raise ConfigError.

        `keys` are those that such a file may have. Front matter that is out of place is recognised by them.
        """
        text = _read_text(path)
        front_matter = split_front_matter(text)
        if front_matter:
            fields, root = _load_yaml(path, front_matter)
            return cls(path, fields, front_matter.body, root)

        if text.lstrip().startswith("---"):
            raise ConfigError(f"{path}, line 1: the front matter has no closing line of ---.")
        if line := _line_of_misplaced_front_matter(text, keys):
            raise ConfigError(f"{path}, line {line}: the front matter must come first in the file.")
        return cls(path, {}, text.strip())

    def parse(self, model: type[ModelT], **defaults: Any) -> ModelT:
        """Validate the fields as `model`, ignoring the case of their keys. Raises ConfigError."""
        fields = {str(key).lower(): value for key, value in self.fields.items()}
        try:
            return model.model_validate({**defaults, **fields})
        except ValidationError as error:
            problem = error.errors()[0]
            message = "there is no such key" if problem["type"] == "extra_forbidden" else problem["msg"]
            raise self.error_at(problem["loc"], message.removeprefix("Value error, ")) from error

    def error_at(self, keys: KeyPath, message: str) -> ConfigError:
        """Make an error that names this file, and the line and the key that `keys` lead to."""
        place = f"{self.path}, line {self._line_of(keys)}"
        dotted_key = ".".join(key for key in keys if isinstance(key, str))
        if dotted_key:
            place += f", key {dotted_key}"
        return ConfigError(f"{place}: {message.rstrip('.')}.")

    def _line_of(self, keys: KeyPath) -> int:
        """Follow `keys` as far as they exist in the file, and return the line of the last that does."""
        node = self.root
        line = 1
        for key in keys:
            if isinstance(node, yaml.MappingNode):
                pairs = [pair for pair in node.value if str(pair[0].value).lower() == str(key).lower()]
                if not pairs:
                    break
                key_node, node = pairs[-1]
                line = key_node.start_mark.line + 1
            elif isinstance(node, yaml.SequenceNode) and isinstance(key, int) and key < len(node.value):
                item = node.value[key]
                line = item.start_mark.line + 1
                node = item
        return line


def _read_text(path: Path) -> str:
    """Return the file's text. Raises ConfigError if it is missing or too long."""
    if not path.is_file():
        raise ConfigError(f"{path}: it is no file, nor a link to one.")
    if path.stat().st_size <= _MAX_BYTES:
        text = read_config_text(path)
        if len(text) <= _MAX_CHARS:
            return text
    raise ConfigError(f"{path}, line 1: it is longer than {_MAX_CHARS:,} characters.")


def _line_of_misplaced_front_matter(text: str, keys: Collection[str]) -> int | None:
    """Find front matter that sets one of `keys` but has text above it. An example in a code fence is none."""
    marker = _DASHES_OR_CODE_FENCE.search(text)
    if not marker:
        return None
    front_matter = split_front_matter(text, marker.start())
    line_with_known_key = rf"(?im)^({'|'.join(keys)})[ \t]*:"
    if front_matter and re.search(line_with_known_key, front_matter.source):
        return text.count("\n", 0, marker.start()) + 1
    return None


def _load_yaml(path: Path, front_matter: FrontMatter) -> tuple[dict[str, Any], yaml.Node | None]:
    """Return the fields of the front matter, and its syntax tree. Raises ConfigError."""
    # The padding makes YAML's line numbers those of the file.
    source = "\n" * front_matter.lines_before + front_matter.source
    try:
        _refuse_unsafe_yaml(source)
        fields = yaml.load(source, _LoaderWithLines) or {}
        root = yaml.compose(source, _LoaderWithLines)
    except yaml.reader.ReaderError as error:
        line = source.count("\n", 0, error.position) + 1
        raise ConfigError(f"{path}, line {line}: {error.reason} (U+{error.character:04X}).") from error
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else 1
        problem = getattr(error, "problem", None) or error
        raise ConfigError(f"{path}, line {line}: {problem}.") from error

    if not isinstance(fields, dict):
        raise ConfigError(f"{path}, line 2: the front matter must be lines of `key: value`.")
    return fields, root


def _refuse_unsafe_yaml(source: str) -> None:
    """Raise a YAML error for aliases, which can expand without bound, deep nesting, and surrogates."""
    depth = 0
    for event in yaml.parse(source, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1

        if isinstance(event, yaml.AliasEvent):
            problem = "aliases are not taken"
        elif depth > _MAX_DEPTH:
            problem = "it is nested too deeply"
        elif isinstance(event, yaml.ScalarEvent) and _SURROGATE.search(event.value):
            problem = "a surrogate is no character; write the character itself"
        else:
            continue
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]


class _LoaderWithLines(yaml.SafeLoader):
    """Reports a bad value, such as the date 2024-13-45, as a YAML error that has a line."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:  # noqa: FBT001, FBT002 - It is YAML's signature.
        try:
            value = super().construct_object(node, deep)
            if isinstance(value, int):
                str(value)  # Python refuses to print a huge integer. Fail here, where the line is known.
            return value
        except yaml.YAMLError:
            raise
        except Exception as error:  # Each YAML type fails with an error of its own, and none says where.
            type_name = node.tag.rpartition(":")[2]
            problem = f"{str(node.value)[:60]!r} is no valid {type_name}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from error
