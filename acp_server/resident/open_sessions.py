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
from agent.services.sharing.shared_frontend import SharedFrontend
from agent.session.session import Session
from sessions.ledger.errors import LedgerError
from tools.base.cancellation import uninterrupted

_HOME_VARIABLES = ("TALARIA_HOME", "TALARIA_PROFILE")
# A session stays open, with its environment and its background commands, for this long after its last use.
_KEEP_PROMPTED_S = 3_600
_KEEP_UNPROMPTED_S = 30


@dataclass
class ResidentSession:
    host: Host
    shared: SharedFrontend
    last_used: float = field(default_factory=time.monotonic)

    @property
    def session(self) -> Session:
        return self.shared.session

    @property
    def is_unused(self) -> bool:
        """Whether no client has the session open, and it is doing nothing."""
        return not (self.shared.watchers.present or self.session.is_busy)


class OpenSessions:
    def __init__(self, host: Host) -> None:
        self.by_id: dict[str, ResidentSession] = {}
        self._main_host = host
        self._other_hosts: list[Host] = []  # There is one for each environment that clients have brought.
        self._clients_per_host: Counter[Host] = Counter()
        self._locks: dict[str, asyncio.Lock] = {}
        self._users_per_lock: Counter[str] = Counter()

    def acquire_host(self, environ: Mapping[str, str]) -> Host:
        """Find or make the host that has this environment. Give it back with `release_host`."""
        if Home.find(environ) != self._main_host.home:
            # This happens when TALARIA_HOME is relative to the client's folder.
            home_variables = {name: self._main_host.environ.get(name, "") for name in _HOME_VARIABLES}
            environ = {**environ, **home_variables}

        known_hosts = (self._main_host, *self._other_hosts)
        host = next((known for known in known_hosts if known.environ == environ), None)
        if host is None:
            host = self._add_host(environ)
        self._clients_per_host[host] += 1
        return host

    def release_host(self, host: Host) -> None:
        self._clients_per_host -= Counter([host])  # Subtracting a Counter also drops a count that reaches 0.

    @asynccontextmanager
    async def locked(self, session_id: str) -> AsyncIterator[None]:
        """Hold this while a session is opened or closed, so that it is never open twice."""
        self._users_per_lock[session_id] += 1
        try:
            async with self._locks.setdefault(session_id, asyncio.Lock()):
                yield
        finally:
            self._users_per_lock[session_id] -= 1
            if not self._users_per_lock[session_id]:
                del self._users_per_lock[session_id]
                del self._locks[session_id]

    async def close(self, session_id: str) -> None:
        if resident := self.by_id.pop(session_id, None):
            await resident.host.close(session_id)

    async def catch_up_with_other_processes(self) -> None:
        """Show more of the turns that other processes run, so that each is seen to end."""
        for session_id, resident in list(self.by_id.items()):
            async with self.locked(session_id):
                is_still_open = self.by_id.get(session_id) is resident
                if is_still_open and resident.shared.is_turn_in_other_process:
                    with suppress(LedgerError):  # The next prompt reports it.
                        await resident.session.restore()

    async def close_unused(self, now: float) -> None:
        """Close the sessions that nobody has used for a while, and the hosts that nothing needs."""
        for session_id, resident in list(self.by_id.items()):
            async with self.locked(session_id):
                if not resident.is_unused:
                    resident.last_used = now
                keep_s = _KEEP_PROMPTED_S if resident.shared.was_prompted else _KEEP_UNPROMPTED_S
                is_still_open = self.by_id.get(session_id) is resident
                if is_still_open and now - resident.last_used > keep_s:
                    await self.close(session_id)

        for host in list(filter(self._is_host_unused, self._other_hosts)):
            if self._is_host_unused(host):  # It may have been acquired while the last one shut down.
                self._other_hosts.remove(host)
                await host.shut_down()

    async def shut_down(self) -> None:
        for resident in self.by_id.values():
            resident.session.interrupt(SHUT_DOWN)
        await uninterrupted(asyncio.gather(*map(self.close, list(self.by_id))))
        await uninterrupted(asyncio.gather(*(host.shut_down() for host in self._other_hosts)))

    def _add_host(self, environ: Mapping[str, str]) -> Host:
        host = Host(environ)
        self._other_hosts.append(host)
        host.credentials.secrets = self._main_host.credentials.secrets  # Each host masks the keys of all.
        mask_in_logs(host.detector)
        return host

    def _is_host_unused(self, host: Host) -> bool:
        return not (self._clients_per_host[host] or host.sessions)
