"""The sessions that the resident host has open, and the environments that they run in."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from agent.base.logs import mask_in_logs
from agent.config.home import Home
from agent.host.host import SHUT_DOWN, Host
from agent.services.sharing.shared_frontend import Audience
from sessions.ledger.errors import LedgerError
from tools.base.cancellation import uninterrupted

_HOME_VARIABLES = ("TALARIA_HOME", "TALARIA_PROFILE")
_KEPT_S = 3_600  # after its last use, with its environment and its background commands
_GRACE_S = 30  # for one that was only looked at


@dataclass
class Room:
    host: Host
    audience: Audience
    used: float = field(default_factory=time.monotonic)

    @property
    def is_vacant(self) -> bool:
        return not (self.audience.watchers.present or self.audience.session.is_busy)


class Rooms:
    def __init__(self, host: Host) -> None:
        self.open: dict[str, Room] = {}
        self._own = host
        self._lent: list[Host] = []  # one for each environment that clients have brought
        self._clients: Counter[Host] = Counter()
        self._locks: dict[str, asyncio.Lock] = {}
        self._lockers: Counter[str] = Counter()

    def host_for(self, environ: Mapping[str, str]) -> Host:
        """To be given back with `release`."""
        if Home.find(environ) != self._own.home:  # as when TALARIA_HOME is relative to the client's folder
            environ = {**environ, **{name: self._own.environ.get(name, "") for name in _HOME_VARIABLES}}
        host = next((each for each in (self._own, *self._lent) if each.environ == environ), None)
        if host is None:
            self._lent.append(host := Host(environ))
            host.credentials.secrets = self._own.credentials.secrets  # each masks the keys of all
            mask_in_logs(host.detector)
        self._clients[host] += 1
        return host

    def release(self, host: Host) -> None:
        self._clients -= Counter([host])

    @asynccontextmanager
    async def changing(self, session_id: str) -> AsyncIterator[None]:
        """Held while a session is opened or closed, so that it is never open twice."""
        self._lockers[session_id] += 1
        try:
            async with self._locks.setdefault(session_id, asyncio.Lock()):
                yield
        finally:
            self._lockers -= Counter([session_id])
            if session_id not in self._lockers:
                del self._locks[session_id]

    async def close(self, session_id: str) -> None:
        if room := self.open.pop(session_id, None):
            await room.host.close(session_id)

    async def follow(self) -> None:
        """Show more of the turns that other processes run, so that each is seen to end."""
        for session_id, room in list(self.open.items()):
            async with self.changing(session_id):
                if self.open.get(session_id) is room and room.audience.is_turn_elsewhere:
                    with suppress(LedgerError):  # which the next prompt reports
                        await room.audience.session.restore()

    async def sweep(self, now: float) -> None:
        """Close the sessions that nobody has used for a while, and the environments that none needs."""
        for session_id, room in list(self.open.items()):
            async with self.changing(session_id):
                if not room.is_vacant:
                    room.used = now
                is_stale = now - room.used > (_KEPT_S if room.audience.was_prompted else _GRACE_S)
                if is_stale and self.open.get(session_id) is room:
                    await self.close(session_id)
        for host in [each for each in self._lent if not (self._clients[each] or each.sessions)]:
            if not (self._clients[host] or host.sessions):  # still, after the wait for the last
                self._lent.remove(host)
                await host.shut_down()

    async def shut_down(self) -> None:
        for room in self.open.values():
            room.audience.session.interrupt(SHUT_DOWN)
        await uninterrupted(asyncio.gather(*map(self.close, list(self.open))))
        await uninterrupted(asyncio.gather(*(host.shut_down() for host in self._lent)))
