"""Every way in which memory is read or changed, for sessions and the command line alike."""

import asyncio
import textwrap
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from agent.config.home import Home
from agent.config.load import LoadedSettings
from agent.config.tables.memory import MemorySettings
from agent.features.memory.selection import in_turns, search_facts
from agent.runtime.plugin_interfaces.memory_provider import MakeProvider
from agent.transcript.events import Notice
from sessions.ledger.database import Database
from sessions.stores.memories import (
    Fact,
    MemoryChange,
    MemoryEdit,
    MemoryEditError,
    MemoryStore,
    StaleMemoryEditError,
    edit_from_proposal,
    scope_label,
)
from sessions.stores.proposals import Proposal, ProposalStore
from tools.secrets.detector import SecretDetector

_DIFF_COLUMNS = 90


if TYPE_CHECKING:
    from agent.features.memory.provider_sync import ProviderSync


class MemoryManager:
    """Lasts for one piece of work. A change that cannot be made raises UnfitMemoryError."""

    def __init__(
        self,
        settings: MemorySettings,
        database: Database,
        detector: SecretDetector,
        provider: "ProviderSync | None",
    ) -> None:
        self.settings = settings
        self.store = MemoryStore(database)
        self.proposals = ProposalStore(database)
        self.detector = detector
        self._link = provider

    def validate_text(self, text: str) -> str:
        from agent.features.memory.validation import validate_memory_text

        return validate_memory_text(text, self.settings.most_chars, self.detector)

    async def opening(self, scopes: Sequence[str]) -> list[Fact]:
        """All that a new session could begin with."""
        facts = await self.store.facts(scopes)
        if self._link:
            facts += [fact for fact in await self._link.recall(scopes, "") if fact.source]
        return facts

    async def catch_up(self, project: str) -> None:
        """Send the provider what it has missed."""
        if self._link:
            await self._link.deliver(await self.store.scopes_in(project))

    async def search(self, scopes: Sequence[str], query: str) -> list[Fact]:
        """With no `query`, the latest."""
        facts = await self.store.facts(scopes)
        found = await asyncio.to_thread(search_facts, facts, query) if query else facts
        return in_turns([found, await self._link.recall(scopes, query) if self._link else []])

    async def pending(self, scopes: Sequence[str] | None) -> list[Proposal]:
        return [p for p in await self.proposals.pending("memory") if scopes is None or p.scope in scopes]

    async def check_edit(self, edit: MemoryEdit) -> None:
        await self.store.check(edit, self.settings.most_per_scope)

    async def propose(self, edit: MemoryEdit, session: str) -> Proposal:
        return await self.proposals.add("memory", edit.scope, edit.memory, edit.old, edit.new, session)

    async def leave_pending(self, edit: MemoryEdit, session: str) -> Proposal:
        waiting = await self.pending([edit.scope])
        if len(waiting) >= self.settings.most_pending and edit not in map(edit_from_proposal, waiting):
            raise MemoryEditError(
                f"{len(waiting):,} proposals wait already. Decide them with `talaria memory review`, "
                "or raise the setting memory.most_pending."
            )
        return await self.propose(edit, session)

    async def approve(self, proposal: Proposal, by: str) -> MemoryChange:
        """One that is out of date is closed. One that finds its scope full stays pending."""
        try:
            change = await self.store.approve(proposal.id, self.settings.most_per_scope, by)
        except StaleMemoryEditError:
            await self.proposals.decide(proposal.id, "rejected", "Talaria, as out of date")
            raise
        if change is None:
            raise await self._decided(proposal)
        return await self._delivered(change)

    async def reject(self, proposal: Proposal, by: str) -> None:
        if not await self.proposals.decide(proposal.id, "rejected", by):
            raise await self._decided(proposal)

    async def apply_user_edit(self, edit: MemoryEdit, who: str) -> MemoryChange:
        """The user's own, which needs no approval."""
        return await self._delivered(await self.store.change(edit, self.settings.most_per_scope, who))

    async def _delivered(self, change: MemoryChange) -> MemoryChange:
        if self._link:
            await self._link.deliver([change.scope])
        return change

    async def _decided(self, proposal: Proposal) -> MemoryEditError:
        now = await self.proposals.get(proposal.id) or proposal
        return MemoryEditError(f"Proposal {now.id} was {now.status} already, by {now.decided_by}.")


def memory_edit_title(edit: MemoryEdit) -> str:
    label = scope_label(edit.scope)
    if not edit.memory:
        return f"Add to the {label} memory"
    return f"{'Forget' if edit.new is None else 'Replace'} {edit.memory} in the {label} memory"


def format_memory_diff(old: str | None, new: str | None) -> str:
    """Wrapped, so that no part of a memory is off the screen."""
    return "\n".join(
        f"{sign} {line}"
        for sign, text in (("-", old), ("+", new))
        for line in textwrap.wrap(text or "", _DIFF_COLUMNS, break_on_hyphens=False)
    )


def memory_approval_reason(edit: MemoryEdit) -> str:
    kind, _, crew = scope_label(edit.scope).partition(" ")
    told = {"user": "sessions in every project", "project": "sessions in this project"}
    return f"This changes what later {told.get(kind, f'runs of the crew {crew}')} are told."


def describe_memory_change(change: MemoryChange) -> str:
    verb = "Forgot" if change.new is None else "Added" if change.old is None else "Replaced"
    return f"{verb} {change.memory} in the {scope_label(change.scope)} memory."


@dataclass(frozen=True)
class MemoryManagerFactory:
    """Makes a host's memory managers."""

    home: Home
    environ: Mapping[str, str]
    database: Database
    detector: SecretDetector
    plugin_providers: Callable[[LoadedSettings, str], Awaitable[Mapping[str, MakeProvider]]]

    def open(self, loaded: LoadedSettings, cwd: str, notify: Callable[[Notice], None]) -> MemoryManager:
        settings = loaded.settings.memory
        if not settings.provider:
            return MemoryManager(settings, self.database, self.detector, None)

        from agent.features.memory.provider_sync import ProviderSync  # Few users have a provider.

        provider = ProviderSync(
            settings,
            MemoryStore(self.database),
            self.detector,
            profile_folder=self.home.config_folder,
            environ=self.environ,
            load_plugin_providers=partial(self.plugin_providers, loaded, cwd),
            notify=notify,
        )
        return MemoryManager(settings, self.database, self.detector, provider)
