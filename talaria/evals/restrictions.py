"""Gives every session of a host a budget, and keeps folders out of its sight."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from agent.host import Host
from agent.judging import Judge
from agent.outfit import Outfitter
from agent.settings import Loaded, Settings
from sessions.values import Options
from tools.policy.gate import Gate


@dataclass(frozen=True)
class _HidingJudge(Judge):
    hidden: tuple[Path, ...] = ()

    def gate(self, *args: Any, **kwargs: Any) -> Gate:
        gate = super().gate(*args, **kwargs)
        return replace(gate, places=replace(gate.places, own=(*gate.places.own, *self.hidden)))


@dataclass(frozen=True)
class _RestrictingOutfitter(Outfitter):
    turn_s: float | None = None
    turn_usd: float | None = None
    hidden: tuple[Path, ...] = ()

    async def settings(self, cwd: str | None = None, *, trusting: bool = False) -> Loaded:
        loaded = await super().settings(cwd, trusting=trusting)
        limits = loaded.settings.limits.model_copy(update={"turn_s": self.turn_s, "turn_usd": self.turn_usd})
        return replace(loaded, settings=loaded.settings.model_copy(update={"limits": limits}))

    def judge(self, options: Options, settings: Settings, session_id: str = "") -> Judge:
        return _HidingJudge(**vars(super().judge(options, settings, session_id)), hidden=self.hidden)


def restrict(host: Host, turn_s: float, turn_usd: float, hidden: tuple[Path, ...]) -> None:
    """The `hidden` folders are guarded like Talaria's own, apart from a session's workspace in one."""
    restrictions = {"turn_s": turn_s, "turn_usd": turn_usd, "hidden": hidden}
    host.outfitter = _RestrictingOutfitter(**{**vars(host.outfitter), **restrictions})
