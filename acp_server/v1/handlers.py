"""The agent's side of ACP v1: one handler for each method."""

import asyncio
from functools import partial

from acp.meta import PROTOCOL_VERSION

from acp_server.protocol import schema
from acp_server.protocol.json_rpc import Json
from acp_server.protocol.schema import Opening
from acp_server.v1 import auth
from acp_server.v1.base_handlers import CommonHandlers, available_commands, usage_fields
from acp_server.v1.content import prompt_parts
from acp_server.v1.editor import Editor
from acp_server.v1.options import config_options, mode_state, one_of
from acp_server.v1.peer import Abilities
from acp_server.v1.render import Change, Renderer
from agent.base.errors import BadRequestError
from agent.models.scripted import is_scripted
from agent.session.session import Session
from agent.session.turn import Turn
from agent.transcript.events import CommandsChanged
from agent.transcript.frontend import Frontend
from agent.transcript.narrator import NON_ACP_STOP_REASONS
from agent.transcript.submission import Submission
from tools.policy.verdicts import MODES

_COMMANDS_DELAY_S = 0.1  # Zed drops updates for a session until it has dealt with the reply
_AFTER_REPLAY_S = (1, 3)  # which takes it longer when it has a history to draw


class Handlers(CommonHandlers):
    async def initialize(self, request: schema.InitializeRequest) -> Json:
        self._client.abilities = Abilities.of(request)
        sessions: Json = {
            name: {} for name in ("list", "resume", "close", "delete", "fork", "additionalDirectories")
        }
        return {
            "protocolVersion": PROTOCOL_VERSION,
            "agentInfo": self._info,
            "authMethods": auth.auth_methods(self._client.abilities),
            "agentCapabilities": {
                "loadSession": True,
                "promptCapabilities": {
                    "image": True,
                    "audio": self._host.takes_audio(),
                    "embeddedContext": True,
                },
                "mcpCapabilities": {"http": True, "sse": True},
                "sessionCapabilities": {**sessions, "systemPrompt": {"mode": {"override": {}}}},
                "auth": {"logout": {}},
            },
        }

    async def load(self, request: schema.LoadSessionRequest) -> Json:
        session = await self._open(request.session_id, request, replays=True)
        for delay_s in _AFTER_REPLAY_S:
            asyncio.get_running_loop().call_later(delay_s, self._offer_commands, session.id)
        return await self._adopt(session, request)

    async def resume(self, request: schema.ResumeSessionRequest) -> Json:
        return await self._adopt(await self._open(request.session_id, request, replays=False), request)

    async def fork(self, request: schema.ForkSessionRequest) -> Json:
        if request.cursor_id is not None:
            raise BadRequestError("cursorId: Talaria announces no cursors. Fork, then send /rewind.")
        session = await self._host.fork(self._connect, request.session_id, **self._for_stored(request))
        return {"sessionId": session.id, **await self._adopt(session, request)}

    async def set_mode(self, request: schema.SetSessionModeRequest) -> Json:
        opened = self._find(request.session_id)
        await opened.session.configure(mode=one_of(MODES, "modeId", request.mode_id))
        options = config_options(opened.session.options, opened.models)
        self._client.update(request.session_id, "config_option_update", configOptions=options)
        return {}

    async def set_config_option(self, request: schema.SetSessionConfigOptionSelectRequest) -> Json:
        opened = self._find(request.session_id)
        session = opened.session
        await self._set_option(session, request.config_id, request.value)
        if request.config_id == "mode":
            self._client.update(session.id, "current_mode_update", currentModeId=session.options.mode)
        return {"configOptions": config_options(session.options, opened.models)}

    async def prompt(self, request: schema.PromptRequest) -> Json:
        # Nothing is awaited before the turn exists, so a cancel sent right behind this finds it.
        opened = self._find(request.session_id)
        turn = self._submit(opened.session, request)
        if not opened.prompted:
            opened.prompted = True
            self._offer_commands(request.session_id)
        while not turn.task.done():
            try:
                await self._wait_for(turn)
            except asyncio.CancelledError:  # $/cancel_request
                turn.cancel()
        ending = turn.task.result()
        if ending.error:
            raise ending.error
        response: Json = {"stopReason": ending.reason}
        if ending.reason in NON_ACP_STOP_REASONS:
            response = {
                "stopReason": "max_turn_requests",
                "_meta": {"talaria": {"stopReason": ending.reason}},
            }
        if ending.is_withdrawn:
            response["_meta"] = {"talaria": {"withdrawn": True}}
        if ending.usage:
            response["usage"] = usage_fields(ending.usage)
        if not isinstance(turn, Turn):  # the ledger, where the gateway reads answers, lacks this one
            response["_meta"] = {"talaria": {"answer": ending.answer}}
        if is_scripted(opened.session.options.model):
            response.setdefault("_meta", {"talaria": {}})["talaria"]["scripted"] = True
        return response

    async def _open(self, session_id: str, request: Opening, *, replays: bool) -> Session:
        session = await self._host.open(self._connect, session_id, **self._for_stored(request))
        if replays:
            await session.replay()
        return session

    def _submit(self, session: Session, request: schema.PromptRequest) -> Submission:
        return session.submit(prompt_parts(request.prompt))

    async def _wait_for(self, turn: Submission) -> None:
        await turn.result()

    def _connect(self, session_id: str) -> Frontend:
        editor = Editor(self._client, session_id)
        return Frontend(
            Renderer(self._client, session_id, partial(self._show_change, session_id)),
            editor,
            editor,
            shows_children=self._client.abilities.subagents,
        )

    def _show_change(self, session_id: str, change: Change) -> None:
        if isinstance(change, CommandsChanged):
            self._offer_commands(session_id)
        elif opened := self._opened.get(session_id):
            options = opened.session.options
            self._client.update(session_id, "current_mode_update", currentModeId=options.mode)
            self._client.update(
                session_id, "config_option_update", configOptions=config_options(options, opened.models)
            )

    async def _adopt(self, session: Session, request: Opening) -> Json:
        opened = await self._keep(session, request)
        asyncio.get_running_loop().call_later(_COMMANDS_DELAY_S, self._offer_commands, session.id)
        return {
            "modes": mode_state(session.options),
            "configOptions": config_options(session.options, opened.models),
        }

    def _offer_commands(self, session_id: str) -> None:
        if opened := self._opened.get(session_id):
            self._client.update(
                session_id, "available_commands_update", availableCommands=available_commands(opened.session)
            )
