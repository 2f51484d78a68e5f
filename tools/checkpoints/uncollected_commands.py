"""Commands whose changes the ledger does not have yet: background ones, and those of a dead process."""

import asyncio
import logging
import time
from collections.abc import Collection
from pathlib import Path

from tools.base.errors import CheckpointError
from tools.checkpoints.records.command_record import CommandRecord, CommandStart, records_in
from tools.checkpoints.reporter import CheckpointReporter
from tools.checkpoints.session_checkpoints import Checkpoints

log = logging.getLogger(__name__)

_STOP_WAIT_S = 10
_POLL_S = 0.05


class UncollectedCommands:
    def __init__(
        self, checkpoints: Checkpoints, witness: CheckpointReporter, stores: Path | None, cwd: Path
    ) -> None:
        """A subagent in its parent's workspace is given no `stores`, and leaves this to the parent."""
        self._checkpoints = checkpoints
        self._witness = witness
        self._stores = stores
        self._cwd = str(cwd)

    async def collect(self) -> None:
        """Store the changes of those that have ended. A turn must be open."""
        if not await asyncio.to_thread(Path(self._cwd).is_dir):  # Every file would seem to be gone.
            return
        for record, start in await asyncio.to_thread(self._find):
            if not await asyncio.to_thread(record.try_to_lock):
                continue
            try:
                await self._collect(record, start)
            except CheckpointError as error:  # The record stays, and the next turn tries again.
                log.warning("The changes of a command could not be collected: %s", error)
            finally:
                record.unlock()

    async def stop(self, call_ids: Collection[str]) -> list[str]:
        """Have whichever process runs these calls stop them. Returns those that are still running."""
        found = await asyncio.to_thread(self._find)
        running = {record: start.call_id for record, start in found if start.call_id in call_ids}
        for record in running:
            await asyncio.to_thread(record.ask_to_stop)

        deadline = time.monotonic() + _STOP_WAIT_S
        while running and time.monotonic() < deadline:
            record = next(iter(running))
            if await asyncio.to_thread(record.try_to_lock):
                record.unlock()
                del running[record]
            else:
                await asyncio.sleep(_POLL_S)
        return list(running.values())

    async def _collect(self, record: CommandRecord, start: CommandStart) -> None:
        checkpoints = self._checkpoints
        if await asyncio.to_thread(record.load_start) is None or await checkpoints.unavailable_reason():
            return
        async with checkpoints.use_store() as store:
            findings = await asyncio.to_thread(
                checkpoints.commands.findings_of, record, start, store, checkpoints.limits
            )
        await self._witness.command_ended(start.call_id, findings, is_late=True)
        await asyncio.to_thread(record.remove)

    def _find(self) -> list[tuple[CommandRecord, CommandStart]]:
        """A command that ran in another folder is not this workspace's to take back."""
        if self._stores is None:
            return []
        found = []
        for record in records_in(self._stores, self._checkpoints.session_id):
            start = record.load_start()
            if start is not None and start.roots[0] == self._cwd:
                found.append((record, start))
        return found
