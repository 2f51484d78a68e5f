"""The ledger as the dashboard lists it: sessions, receipts, jobs, schedules and the inbox."""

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
from talaria.frontends.serve.dashboard.parameters import Listing, Named, Nothing, OneTurn, Search
from talaria.terminal.command_runner import current_folder

_SESSIONS_FOR_FOLDERS = 200


@dataclass(frozen=True)
class Records:
    host: Host
    resident: ResidentServer

    async def folders(self, _: Nothing) -> list[str]:
        """Where a new session might be wanted, likeliest first."""
        folders = [each.options.cwd for each in await self.host.ledger.recent(limit=_SESSIONS_FOR_FOLDERS)]
        with suppress(BadRequestError):
            folders.append(str(current_folder()))
        return await asyncio.to_thread(lambda: list(filter(os.path.isdir, dict.fromkeys(folders))))

    async def sessions(self, asked: Search) -> list[object]:
        if not asked.words.strip():
            return [self._session(each) for each in await self.host.ledger.recent(limit=asked.limit)]
        found = await find_matches(self.host, asked.words, None, asked.limit)
        return [self._session(record) | {"excerpt": match.excerpt} for record, match in found]

    async def session(self, asked: Named) -> object:
        return self._session(await find_session(self.host, asked.id))

    async def receipt(self, asked: OneTurn) -> str:
        (receipt,) = await chosen_receipts(self.host, asked.id, asked.turn)
        return describe_receipt(receipt)

    async def verdict(self, asked: Named) -> object:
        return await verify_session(self.host, await find_session(self.host, asked.id))

    async def jobs(self, asked: Listing) -> list[object]:
        jobs = JobStore(self.host.ledger)
        return [
            describe_job(job) | {"is_abandoned": await jobs.is_abandoned(job)}
            for job in await jobs.where(limit=asked.limit)
        ]

    async def schedules(self, asked: Listing) -> list[object]:
        return list(
            map(describe_schedule, (await ScheduleStore(self.host.ledger.database).all())[: asked.limit])
        )

    async def inbox(self, asked: Listing) -> list[object]:
        inbox = InboxStore(self.host.ledger)
        return [
            describe_item(each, await inbox.content(each.id))
            for each in await inbox.recent(limit=asked.limit)
        ]

    async def payload(self, asked: Named) -> str:
        """As text, because JavaScript would round a long number."""
        content = await InboxStore(self.host.ledger).content((await find_item(self.host, asked.id)).id)
        return json.dumps(content.payload if content else None, indent=2, ensure_ascii=False)

    def _session(self, record: SessionRecord) -> dict[str, object]:
        is_waiting = any(each.session_id == record.id for each in self.resident.pending_approvals())
        state = (
            "waiting" if is_waiting else "running" if record.id in self.resident.busy_session_ids() else None
        )
        return describe_session(record) | {"parent": record.options.parent, "state": state}
