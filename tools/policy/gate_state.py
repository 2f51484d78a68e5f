"""All that the gate's verdicts depend on."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tools.policy.permissions import Grant
from tools.workspace.interface import SandboxSupport

if TYPE_CHECKING:
    from collections.abc import Mapping

    from tools.policy.shell.concerns import GitForecast
    from tools.workspace.file_view import FileView


@dataclass(frozen=True)
class Rejections:
    """What the user has said no to, which another tool must not bring about unasked."""

    paths: frozenset[Path] = frozenset()
    is_recent: bool = False  # so recent that any change at all asks


@dataclass(frozen=True)
class ShellContext:
    """Where commands run. Only judging a command needs this."""

    view: "FileView"
    environment: "Mapping[str, str]"
    sandboxing: SandboxSupport
    rules: tuple[Grant, ...] = ()  # the project's
    is_posix: bool = True
    git_forecast: "GitForecast | None" = None
