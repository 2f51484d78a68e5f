"""The dashboard's API for what the ledger holds: sessions, receipts, jobs, schedules and the inbox."""

import asyncio
import json
import os
from contextlib import suppress
from dataclasses import dataclass

from acp_server.resident.server import ResidentServer
from agent.base.errors import BadRequestError
from agent.commands.receipt import describe_receipt
from agent.features.schedules.display import describe_schedule
from agent.host.host import Host
from agent.host.session_lookup import find_session
from agent.services.jobs.display import describe_job
from agent.services.queries.inbox import describe_item, find_item
from agent.services.queries.receipts import chosen_receipts, verify_session
from agent.services.queries.sessions import describe_session, find_matches
from sessions.ledger.ledger import SessionRecord
from sessions.stores.inbox import InboxStore
from sessions.stores.jobs import JobStore
from sessions.stores.schedules import ScheduleStore
from talaria.frontends.serve.dashboard.parameters import (
    IdParameter,
    ListQuery,
    RequestParameters,
    SessionSearchQuery,
    TurnQuery,
)
from talaria.terminal.command_runner import current_folder

_SESSIONS_FOR_FOLDERS = 200


@dataclass(frozen=True)
class RecordsApi:
    host: Host
    resident: ResidentServer

    async def list_folders(self, _: RequestParameters) -> list[str]:
        """List the existing folders in which the user might want a new session, likeliest first."""
        records = await self.host.ledger.recent(limit=_SESSIONS_FOR_FOLDERS)
        folders = [record.options.cwd for record in records]
        with suppress(BadRequestError):
            folders.append(str(current_folder()))

        distinct = dict.fromkeys(folders)
        return await asyncio.to_thread(lambda: [folder for folder in distinct if os.path.isdir(folder)])

    async def list_sessions(self, query: SessionSearchQuery) -> list[object]:
        """List the sessions that match the query's words, or the latest ones if it has none."""
        if not query.words.strip():
            return [self._session_row(record) for record in await self.host.ledger.recent(limit=query.limit)]
        matches = await find_matches(self.host, query.words, None, query.limit)
        return [self._session_row(record) | {"excerpt": match.excerpt} for record, match in matches]

    async def get_session(self, query: IdParameter) -> object:
        return self._session_row(await find_session(self.host.ledger, query.id))

    async def get_receipt(self, query: TurnQuery) -> str:
        (receipt,) = await chosen_receipts(self.host, query.id, query.turn)
        return describe_receipt(receipt)

    async def get_verdict(self, query: IdParameter) -> object:
        """Return the result of verifying that a session's entries have not been changed."""
        return await verify_session(self.host, await find_session(self.host.ledger, query.id))

    async def list_jobs(self, query: ListQuery) -> list[object]:
        store = JobStore(self.host.ledger)
        jobs = await store.where(limit=query.limit)
        return [describe_job(job) | {"is_abandoned": await store.is_abandoned(job)} for job in jobs]

    async def list_schedules(self, query: ListQuery) -> list[object]:
        schedules = await ScheduleStore(self.host.ledger.database).all()
        return [describe_schedule(schedule) for schedule in schedules[: query.limit]]

    async def list_inbox(self, query: ListQuery) -> list[object]:
        inbox = InboxStore(self.host.ledger)
        items = await inbox.recent(limit=query.limit)
        return [describe_item(item, await inbox.content(item.id)) for item in items]

    async def get_payload(self, query: IdParameter) -> str:
        """Return an inbox item's payload as JSON text, because JavaScript would round a long number in it."""
        item = await find_item(self.host, query.id)
        content = await InboxStore(self.host.ledger).content(item.id)
        return json.dumps(content.payload if content else None, indent=2, ensure_ascii=False)

    def _session_row(self, record: SessionRecord) -> dict[str, object]:
        return describe_session(record) | {
            "parent": record.options.parent,
            "state": self._live_state(record.id),
        }

    def _live_state(self, session_id: str) -> str | None:
        """Return whether a session is "waiting" for an approval or "running" in this server, or else None."""
        if any(approval.session_id == session_id for approval in self.resident.pending_approvals()):
            return "waiting"
        if session_id in self.resident.busy_session_ids():
            return "running"
        return None
