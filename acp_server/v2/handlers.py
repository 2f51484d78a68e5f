"""The agent's side of ACP v2: the methods that differ from version 1."""

import asyncio
from functools import cached_property, partial
from weakref import WeakValueDictionary

from acp.router import MessageRouter

from acp_server.protocol import schema
from acp_server.protocol.json_rpc import Json
from acp_server.protocol.schema import Opening
from acp_server.v1 import auth
from acp_server.v1.base_handlers import CommonHandlers, Opened, available_commands
from acp_server.v1.content import prompt_parts
from acp_server.v1.options import config_options
from acp_server.v1.peer import Abilities
from acp_server.v1.render import Change
from acp_server.v1.routes import route, router_of
from acp_server.v2 import requests
from acp_server.v2.editor import EditorV2
from acp_server.v2.prompt_lifecycle import Lifecycle
from agent.session.session import Session
from agent.transcript.events import CommandsChanged
from agent.transcript.frontend import Frontend


class HandlersV2(CommonHandlers):
    async def initialize(self, request: requests.Initialize) -> Json:
        abilities = self._client.abilities = Abilities(
            name=request.info.name,
            forms=request.offers("capabilities", "elicitation", "form"),
            terminal_login=request.offers("capabilities", "auth", "terminal"),
            # Every client of this version has the rest.
            notices=True,
            compaction=True,
            subagents=True,
            display_terminal=True,
            state_updates=True,
        )
        session = {
            "prompt": {
                "image": {},
                "embeddedContext": {},
                **({"audio": {}} if self._host.takes_audio() else {}),
            },
            "mcp": {"stdio": {}, "http": {}},
            "delete": {},
            "additionalDirectories": {},
            "systemPrompt": {"mode": {"override": {}}},
        }
        return {
            "protocolVersion": 2,
            "info": self._info,
            "authMethods": [{"type": "agent"} | _id_as("methodId", m) for m in auth.auth_methods(abilities)],
            "capabilities": {"session": session},
        }

    async def resume(self, request: requests.ResumeSession) -> Json:
        async with self._lock(request.session_id):
            session = await self._host.open(self._connect, request.session_id, **self._for_stored(request))
            reply = await self._adopt(session, request)
            if request.replay_from:
                await _lifecycle(session).replay()
            _lifecycle(session).report_state()
            return reply

    async def close(self, request: schema.AboutSession) -> Json:
        async with self._lock(request.session_id):
            return await super().close(request)

    async def delete(self, request: schema.AboutSession) -> Json:
        async with self._lock(request.session_id):
            return await super().delete(request)

    async def set_config_option(self, request: requests.SetConfigOption) -> Json:
        opened = self._find(request.session_id)
        await self._set_option(opened.session, request.config_id, request.value)
        return {"configOptions": _options(opened)}

    async def prompt(self, request: requests.Prompt) -> Json:
        lifecycle = _lifecycle(self._find(request.session_id).session)
        return {"messageId": await lifecycle.prompt(prompt_parts(request.prompt), request.idempotency_key)}

    @cached_property
    def _locks(self) -> WeakValueDictionary[str, asyncio.Lock]:
        return WeakValueDictionary()

    def _lock(self, session_id: str) -> asyncio.Lock:
        """A session is resumed, closed and deleted in the order asked."""
        return self._locks.setdefault(session_id, asyncio.Lock())

    def _connect(self, session_id: str) -> Frontend:
        lifecycle = Lifecycle(self._client, session_id, partial(self._show_change, session_id))
        return Frontend(lifecycle, EditorV2(self._client, session_id, lifecycle.waiting), shows_children=True)

    def _show_change(self, session_id: str, change: Change) -> None:
        if (opened := self._opened.get(session_id)) and isinstance(change, CommandsChanged):
            commands = _commands(opened.session)
            self._client.update(session_id, "available_commands_update", availableCommands=commands)
        elif opened:
            self._client.update(session_id, "config_option_update", configOptions=_options(opened))

    async def _adopt(self, session: Session, request: Opening) -> Json:
        _lifecycle(session).follow(session)
        options = _options(await self._keep(session, request))
        return {"configOptions": options, "availableCommands": _commands(session)}


def _commands(session: Session) -> list[Json]:
    commands = [{"type": "command", **command} for command in available_commands(session)]
    for command in commands:
        if "input" in command:
            command["input"]["type"] = "text"
    return commands


def build_router(handlers: HandlersV2) -> MessageRouter:
    return router_of(
        handlers,
        route("initialize", requests.Initialize, handlers.initialize),
        route("auth/login", schema.AuthenticateRequest, handlers.authenticate),
        route("auth/logout", schema.LogoutRequest, handlers.logout),
        route("session/new", requests.NewSession, handlers.new),
        route("session/resume", requests.ResumeSession, handlers.resume),
        route("session/set_config_option", requests.SetConfigOption, handlers.set_config_option),
        route("session/prompt", requests.Prompt, handlers.prompt),
    )


def _lifecycle(session: Session) -> Lifecycle:
    assert isinstance(session.frontend.listener, Lifecycle)
    return session.frontend.listener


def _options(opened: Opened) -> list[Json]:
    return [_id_as("configId", option) for option in config_options(opened.session.options, opened.models)]


def _id_as(name: str, fields: Json) -> Json:
    return {name if key == "id" else key: value for key, value in fields.items()}
