"""Where ACP v1 differs on the resident host: sessions are shared, and leaving one ends nothing."""

import asyncio
import time
from functools import partial
from typing import Any

from acp_server.protocol import schema
from acp_server.protocol.json_rpc import Json
from acp_server.protocol.schema import Opening
from acp_server.resident.address import unpack_environ
from acp_server.resident.open_sessions import Room, Rooms
from acp_server.v1.base_handlers import Opened
from acp_server.v1.content import prompt_parts
from acp_server.v1.handlers import Handlers
from acp_server.v1.options import LEVELS, one_of
from acp_server.v1.peer import Client
from agent.base.errors import AgentError, BadRequestError
from agent.commands.usage_reports import known_cost
from agent.host.host import Host
from agent.services.sharing.shared_frontend import Audience
from agent.services.sharing.watchers import TurnNews, Watcher
from agent.session.session import Session
from agent.transcript.changes.turn_summary import describe_summary
from agent.transcript.events import OptionsChanged
from agent.transcript.frontend import Frontend
from agent.transcript.submission import Submission
from sessions.ledger.errors import UnknownSessionError
from tools.base.cancellation import uninterrupted
from tools.policy.verdicts import MODES

_DEFAULTS = ("model", "mode", "backend", "thinking", "role")


class AttachRequest(schema.Model):
    environ: dict[str, str] | None = None  # from `pack_environ`
    defaults: dict[str, str] = {}  # noqa: RUF012


class SharedHandlers(Handlers):
    def __init__(self, rooms: Rooms, host: Host, client: Client, version: str) -> None:
        super().__init__(rooms.host_for(host.environ), client, version, {})
        self._rooms = rooms
        self._lends = False  # its folder and environment, as an editor does and a phone does not
        self._seats: dict[str, tuple[Audience, Watcher]] = {}
        self._gone: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def attach(self, request: AttachRequest) -> Json:
        if self._opened:
            raise BadRequestError("_talaria/attach must come before any session is opened.")
        self._defaults = _checked(request.defaults)
        if request.environ is not None:
            environ = unpack_environ(request.environ)
            before, self._host, self._lends = self._host, self._rooms.host_for(environ), True
            self._rooms.release(before)
        return {}

    def leave_all(self) -> None:
        self._gone.set_result(None)
        for session_id in list(self._seats):
            self._leave(session_id)

    def release(self) -> None:
        self._rooms.release(self._host)

    async def fork(self, request: schema.ForkSessionRequest) -> Json:
        return await uninterrupted(super().fork(request))

    async def new(self, request: Opening) -> Json:
        return await uninterrupted(super().new(request))  # or a session could be open with no room

    async def close(self, request: schema.AboutSession) -> Json:
        if request.session_id not in self._seats:
            await self._host.ledger.get(request.session_id)
        self._leave(request.session_id)
        return {}

    async def delete(self, request: schema.AboutSession) -> Json:
        self._leave(request.session_id)
        async with self._rooms.changing(request.session_id):
            await self._rooms.close(request.session_id)
            return await super().delete(request)

    async def set_mode(self, request: schema.SetSessionModeRequest) -> Json:
        return self._tell_others(request, await super().set_mode(request))

    async def set_config_option(self, request: schema.SetSessionConfigOptionSelectRequest) -> Json:
        return self._tell_others(request, await super().set_config_option(request))

    async def prompt(self, request: schema.PromptRequest) -> Json:
        if self._seat(request.session_id)[0].has_run(schema.own_meta(request.field_meta, "key")):
            return {"stopReason": "end_turn", "_meta": {"talaria": {"repeated": True}}}
        return await super().prompt(request)

    def _submit(self, session: Session, request: schema.PromptRequest) -> Submission:
        audience, watcher = self._seat(session.id)
        return audience.submit(
            watcher, prompt_parts(request.prompt), schema.own_meta(request.field_meta, "key")
        )

    async def _wait_for(self, turn: Submission) -> None:
        either: list[asyncio.Future[Any]] = [turn.task, self._gone]
        if not self._gone.done():
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not turn.task.done():
            raise AgentError("This client has left. The turn goes on in `talaria serve`.")

    def _connect(self, session_id: str) -> Frontend:
        return Audience(session_id).door

    async def _open(self, session_id: str, request: Opening, *, replays: bool) -> Session:
        self._leave(session_id)
        async with self._rooms.changing(session_id):
            audience = (await uninterrupted(self._room_for(session_id, request))).audience
        await self._join(audience, replays=replays)  # which is seated before it first waits
        return audience.session

    async def _room_for(self, session_id: str, request: Opening) -> Room:
        """An editor has a session its own way, unless that would pull the ground from under someone."""
        room, backend = self._rooms.open.get(session_id), self._defaults.get("backend")
        record = await self._host.ledger.get(session_id)  # which another process may have changed, or deleted
        if room and room.is_vacant:
            room.audience.session.adopt(record)
        if room and not (self._lends and room.is_vacant):
            session = room.audience.session
            if backend not in (None, session.options.backend or session.settings.backend):
                raise BadRequestError(f"That session is in use, and not on the backend {backend}.")
            await session.restore()
            return room
        if room and room.host is not self._host:
            await self._rooms.close(session_id)
        chosen = self._for_stored(request) if self._lends else {"backend": backend} if backend else {}
        session = await self._host.open(self._connect, session_id, **chosen)
        if self._lends:
            await super()._take_servers(session, request)
        return self._room_of(session)

    def _room_of(self, session: Session) -> Room:
        if session.id not in self._rooms.open:
            audience = session.frontend.listener
            assert isinstance(audience, Audience)
            audience.seat(session)
            self._rooms.open[session.id] = Room(self._host, audience)
        return self._rooms.open[session.id]

    async def _keep(self, session: Session, request: Opening) -> Opened:
        if _makes_session(request):
            await self._join(self._room_of(session).audience, replays=False)
        try:
            opened = await super()._keep(session, request)
        except BaseException:
            self._leave(session.id)
            raise
        if seat := self._seats.get(session.id):
            seat[0].welcome(seat[1])
        return opened

    async def _take_servers(self, session: Session, request: Opening) -> None:
        if _makes_session(request):  # `_room_for` sees to any other
            await super()._take_servers(session, request)

    async def _join(self, audience: Audience, *, replays: bool) -> None:
        session_id = audience.session.id
        self._give_up_seat(session_id)
        if not self._gone.done():
            self._seats[session_id] = audience, (watcher := self._watcher(session_id))
            await audience.join(watcher, replays=replays)

    def _watcher(self, session_id: str) -> Watcher:
        door = super()._connect(session_id)
        hear, count = partial(self._tell_turn, session_id), partial(self._tell_cost, session_id)
        return Watcher(door, hear, self._client.abilities.forms, count)

    def _leave(self, session_id: str) -> None:
        self._opened.pop(session_id, None)
        self._give_up_seat(session_id)

    def _give_up_seat(self, session_id: str) -> None:
        if seat := self._seats.pop(session_id, None):
            seat[0].leave(seat[1])
            if room := self._rooms.open.get(session_id):
                room.used = max(room.used, time.monotonic())

    def _seat(self, session_id: str) -> tuple[Audience, Watcher]:
        self._find(session_id)
        room, seat = self._rooms.open.get(session_id), self._seats.get(session_id)
        if seat is None or room is None or room.audience is not seat[0]:
            raise UnknownSessionError(session_id, "Another client has deleted it.")
        return seat

    def _tell_others(self, request: schema.AboutSession, reply: Json) -> Json:
        audience, watcher = self._seat(request.session_id)
        audience.show(OptionsChanged(), but=watcher)
        return reply

    def _tell_cost(self, session_id: str) -> None:
        """ACP tells a cost only together with a window and its use, which may be unknown."""
        if self._client.abilities.cost and (seat := self._seats.get(session_id)):
            usd, is_whole = known_cost(seat[0].session.journal.history)
            self._client.notify("_talaria/cost", {"sessionId": session_id, "usd": usd, "isWhole": is_whole})

    def _tell_turn(self, session_id: str, news: TurnNews) -> None:
        params: Json = {"sessionId": session_id, "state": "running", "isOwn": news.is_own, "key": news.key}
        if ending := news.ending:
            params |= {"state": "idle", "stopReason": ending.reason, "rewound": news.has_rewound}
            params |= {"error": ending.detail} if ending.reason == "failed" else {}
        if news.summary:
            params["summary"] = describe_summary(news.summary)
        if self._client.abilities.turns:
            self._client.notify("_talaria/turn", params)


def _makes_session(request: Opening) -> bool:
    return type(request) in (schema.NewSessionRequest, schema.ForkSessionRequest)


def _checked(defaults: dict[str, str]) -> Json:
    if unknown := sorted(set(defaults) - set(_DEFAULTS)):
        raise BadRequestError(f"defaults: {unknown[0]!r} is not one of {', '.join(_DEFAULTS)}.")
    defaults = {
        name: value if name == "model" else value.strip().lower() for name, value in defaults.items() if value
    }
    for name, choices in (("mode", MODES), ("thinking", LEVELS)):
        if name in defaults:
            one_of(choices, f"--{name}", defaults[name])
    return defaults
