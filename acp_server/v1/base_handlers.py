"""What the versions of ACP have in common: sign-in, and the sessions that one connection has open."""

import asyncio
import base64
import json
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass

from acp_server.protocol import schema
from acp_server.protocol.json_rpc import Json
from acp_server.protocol.schema import Opening
from acp_server.v1 import auth
from acp_server.v1.content import client_prompt, locate_uri
from acp_server.v1.options import LEVELS, one_of
from acp_server.v1.peer import Client
from agent.base.errors import BadRequestError
from agent.features.mcp.declared_servers import DeclaredServer, declare_server
from agent.features.mcp.feature import McpFeature
from agent.host.host import Host, absolute_folder
from agent.session.session import Session
from agent.transcript.frontend import Frontend
from sessions.ledger.errors import UnknownSessionError
from sessions.ledger.ledger import SessionRecord
from sessions.ledger.values import Usage
from tools.policy.verdicts import MODES

_PAGE_SIZE = 50


@dataclass
class Opened:
    """A session as this connection has it."""

    session: Session
    models: list[str]
    prompted: bool = False


class CommonHandlers(ABC):
    def __init__(self, host: Host, client: Client, version: str, defaults: Json) -> None:
        """`defaults` holds options for new sessions."""
        self._host = host
        self._client = client
        self._info = {"name": "talaria", "title": "Talaria", "version": version}
        self._defaults = defaults
        self._opened: dict[str, Opened] = {}

    async def authenticate(self, request: schema.AuthenticateRequest) -> Json:
        if request.method_id != auth.METHOD_ID:
            raise BadRequestError(f"methodId: the only method is {auth.METHOD_ID!r}.")
        await self._host.find_model((await self._host.settings()).settings, self._defaults.get("model"))
        return {}

    async def logout(self, request: schema.LogoutRequest) -> Json:
        await asyncio.to_thread(self._host.credentials.forget_all)
        return {}

    async def new(self, request: Opening) -> Json:
        role = schema.own_meta(request.field_meta, "role")
        defaults = self._defaults | ({"role": role} if role else {})
        session = await self._host.create(self._connect, **defaults, **_chosen(request))
        return {"sessionId": session.id, **await self._adopt(session, request)}

    async def list(self, request: schema.ListSessionsRequest) -> Json:
        cwd = None if request.cwd is None else absolute_folder("cwd", request.cwd)
        before = None if request.cursor is None else _read_cursor(request.cursor)
        records = await self._host.ledger.recent(cwd=cwd, before=before, limit=_PAGE_SIZE + 1)
        page: Json = {"sessions": [_session_info(record) for record in records[:_PAGE_SIZE]]}
        if len(records) > _PAGE_SIZE:
            last = records[_PAGE_SIZE - 1]
            page["nextCursor"] = base64.urlsafe_b64encode(
                json.dumps([last.updated, last.id]).encode()
            ).decode()
        return page

    async def close(self, request: schema.AboutSession) -> Json:
        if self._opened.pop(request.session_id, None) is None:
            await self._host.ledger.get(request.session_id)
        await self._host.close(request.session_id)
        return {}

    async def delete(self, request: schema.AboutSession) -> Json:
        self._opened.pop(request.session_id, None)
        with suppress(UnknownSessionError):  # ACP: deleting what is not there succeeds
            await self._host.delete(request.session_id)
        return {}

    async def cancel(self, request: schema.AboutSession) -> None:
        if opened := self._opened.get(request.session_id):
            opened.session.cancel()
        else:
            for each in self._opened.values():
                each.session.subagents.tree.cancel(request.session_id)

    async def saved(self, request: schema.DidSaveDocumentNotification) -> None:
        path, _ = locate_uri(request.uri)
        opened = self._opened.get(request.session_id)
        if opened and path:
            opened.session.toolbox.checkpoints.commands.note_save(path)

    @abstractmethod
    def _connect(self, session_id: str) -> Frontend: ...

    @abstractmethod
    async def _adopt(self, session: Session, request: Opening) -> Json:
        """Take a session that was just opened, and describe it for the reply."""

    async def _keep(self, session: Session, request: Opening) -> Opened:
        models = await session.model_choices()
        opened = self._opened[session.id] = Opened(session, models)
        await self._take_servers(session, request)
        if session.title:  # which a job's has from the start
            from agent.services.jobs.follower import follow_job  # Few sessions need it.

            follow_job(session)
        return opened

    async def _take_servers(self, session: Session, request: Opening) -> None:
        await session.features.get(McpFeature).set_editor_servers(
            [*map(_declared, request.mcp_servers or ())]
        )

    async def _set_option(self, session: Session, config_id: str, value: str) -> None:
        if config_id == "mode":
            await session.configure(mode=one_of(MODES, "value", value))
        elif config_id == "model":
            try:
                await session.check_model(value)
            except BadRequestError as error:
                raise BadRequestError(f"value: {error}") from error
            await session.configure(model=value)
        elif config_id == "thought_level":
            await session.configure(thinking=one_of(LEVELS, "value", value))
        else:
            raise BadRequestError(f"configId: {config_id!r} is not mode, model or thought_level.")

    def _for_stored(self, request: Opening) -> Json:
        """--backend holds for every session, so that none runs on the host by surprise."""
        return {key: value for key, value in self._defaults.items() if key == "backend"} | _chosen(request)

    def _find(self, session_id: str) -> Opened:
        if session_id not in self._opened:
            raise UnknownSessionError(session_id, "A stored session must be loaded or resumed first.")
        return self._opened[session_id]


def available_commands(session: Session) -> list[Json]:
    return [
        {"name": c.name, "description": c.description, **({"input": {"hint": c.hint}} if c.hint else {})}
        for c in session.commands.all()
    ]


def usage_fields(usage: Usage) -> Json:
    return {
        "inputTokens": usage.input_tokens,
        "outputTokens": usage.output_tokens,
        "totalTokens": usage.input_tokens + usage.output_tokens,
        "cachedReadTokens": usage.cached_tokens,
        "cachedWriteTokens": usage.cache_write_tokens,
    }


def _chosen(request: Opening) -> Json:
    extra_roots = tuple(request.additional_directories or ())
    return {"cwd": request.cwd, "extra_roots": extra_roots, **client_prompt(request.system_prompt)}


def _declared(server: schema.McpServer) -> DeclaredServer:
    given = server.model_dump()
    fields = {key: given[key] for key in ("type", "command", "args", "url") if given.get(key)}
    for key in ("env", "headers"):
        fields[key] = {pair["name"]: pair["value"] for pair in given.get(key) or ()}
    return declare_server(server.name, "the editor", fields)


def _session_info(record: SessionRecord) -> Json:
    return {
        "sessionId": record.id,
        "cwd": record.options.cwd,
        "additionalDirectories": list(record.options.extra_roots),
        "title": record.title,
        "updatedAt": record.updated,
    }


def _read_cursor(cursor: str) -> tuple[str, str]:
    with suppress(ValueError, RecursionError):
        match json.loads(base64.urlsafe_b64decode(cursor)):
            case [str(updated), str(session_id)] if (updated + session_id).isascii():
                return updated, session_id
    raise BadRequestError("cursor: it is not one that session/list gave.")
