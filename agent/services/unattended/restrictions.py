"""Overrides settings for every session of a host, and keeps folders out of its sight."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from agent.config.settings import LoadedSettings, Settings
from agent.host.host import Host
from agent.host.services import Outfitter
from agent.runtime.toolbox.gate_context import GateContext
from sessions.ledger.values import Options
from tools.policy.gate import Gate


@dataclass(frozen=True)
class _HidingJudge(GateContext):
    hidden: tuple[Path, ...] = ()

    def gate(self, *args: Any, **kwargs: Any) -> Gate:
        gate = super().gate(*args, **kwargs)
        return replace(gate, places=replace(gate.places, own=(*gate.places.own, *self.hidden)))


@dataclass(frozen=True)
class _RestrictingOutfitter(Outfitter):
    overrides: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    hidden: tuple[Path, ...] = ()

    async def settings(self, cwd: str | None = None, *, trusting: bool = False) -> LoadedSettings:
        loaded = await super().settings(cwd, trusting=trusting)
        tables = {
            name: getattr(loaded.settings, name).model_copy(update=values)
            for name, values in self.overrides.items()
        }
        return replace(loaded, settings=loaded.settings.model_copy(update=tables))

    def judge(self, options: Options, settings: Settings, session_id: str = "") -> GateContext:
        return _HidingJudge(**vars(super().judge(options, settings, session_id)), hidden=self.hidden)


def restrict(host: Host, hidden: tuple[Path, ...], **overrides: Mapping[str, object]) -> None:
    """The `hidden` paths are guarded like Talaria's own folders, apart from a session's workspace in one.

    `overrides` holds values for tables of the settings.
    """
    host.outfitter = _RestrictingOutfitter(
        **{**vars(host.outfitter), "overrides": overrides, "hidden": hidden}
    )
