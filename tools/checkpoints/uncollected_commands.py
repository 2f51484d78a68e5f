"""Commands whose changes the ledger does not have yet: background ones, and those of a dead process."""

import asyncio
import logging
import time
from collections.abc import Collection
from pathlib import Path

from tools.base.errors import CheckpointError
from tools.checkpoints.records.command_record import CommandRecord, CommandStart, find_records
from tools.checkpoints.reporter import CheckpointReporter
from tools.checkpoints.session_checkpoints import Checkpoints

log = logging.getLogger(__name__)

_STOP_WAIT_S = 10
_POLL_S = 0.05


class UncollectedCommands:
    def __init__(
        self, checkpoints: Checkpoints, reporter: CheckpointReporter, stores: Path | None, cwd: Path
    ) -> None:
        """A subagent in its parent's workspace is given no `stores`, and leaves collecting to the parent."""
        self._checkpoints = checkpoints
        self._reporter = reporter
        self._stores = stores
        self._cwd = cwd

    async def collect(self) -> None:
        """Store the changes of the commands that have ended. A turn must be open."""
        if not await asyncio.to_thread(self._cwd.is_dir):  # Every file would seem to be gone.
            return

        for record, start in await asyncio.to_thread(self._find_records):
            if not await asyncio.to_thread(record.try_to_lock):  # The command is still running.
                continue
            try:
                await self._collect_record(record, start)
            except CheckpointError as error:  # The record stays, and the next turn tries again.
                log.warning("The changes of a command could not be collected: %s", error)
            finally:
                record.unlock()

    async def stop(self, call_ids: Collection[str]) -> list[str]:
        """Have whichever process runs these calls stop them. Return the ids of those that still run."""
        records = await asyncio.to_thread(self._find_records)
        running = {record: start.call_id for record, start in records if start.call_id in call_ids}
        for record in running:
            await asyncio.to_thread(record.ask_to_stop)

        # A record's lock is free once its command has ended.
        deadline = time.monotonic() + _STOP_WAIT_S
        while running and time.monotonic() < deadline:
            record = next(iter(running))
            if await asyncio.to_thread(record.try_to_lock):
                record.unlock()
                del running[record]
            else:
                await asyncio.sleep(_POLL_S)
        return list(running.values())

    async def _collect_record(self, record: CommandRecord, start: CommandStart) -> None:
        """Report what the command of a locked record changed, and remove the record."""
        checkpoints = self._checkpoints
        was_collected_meanwhile = await asyncio.to_thread(record.load_start) is None
        if was_collected_meanwhile or await checkpoints.unavailable_reason():
            return

        async with checkpoints.use_store() as store:
            findings = await asyncio.to_thread(
                checkpoints.commands.recover_findings, record, start, store, checkpoints.limits
            )
        await self._reporter.command_ended(start.call_id, findings, is_late=True)
        await asyncio.to_thread(record.remove)

    def _find_records(self) -> list[tuple[CommandRecord, CommandStart]]:
        """Return the session's records, except those of commands that ran in another workspace."""
        if self._stores is None:
            return []

        found = []
        for record in find_records(self._stores, self._checkpoints.session_id):
            start = record.load_start()
            if start is not None and start.roots[0] == str(self._cwd):
                found.append((record, start))
        return found
