"""Reads and changes memory, for sessions and the command line alike."""

import asyncio
import textwrap
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from agent.config.home import Home
from agent.config.load import LoadedSettings
from agent.config.tables.memory import MemorySettings
from agent.features.memory.selection import interleave, search_facts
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

if TYPE_CHECKING:
    from agent.features.memory.provider_sync import ProviderSync

_DIFF_COLUMNS = 90


class MemoryManager:
    """Joins the stored memories, the proposals to change them, and the external provider if there is one.

    Make a new one for each piece of work. A change that cannot be made raises MemoryEditError.
    """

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
        self._provider = provider

    def validate_text(self, text: str) -> str:
        """Return `text` on one line. Raises MemoryEditError if it may not be stored as a memory."""
        from agent.features.memory.validation import validate_memory_text

        return validate_memory_text(text, self.settings.most_chars, self.detector)

    async def facts_for_new_session(self, scopes: Sequence[str]) -> list[Fact]:
        """The stored memories, followed by those that only the provider has."""
        facts = await self.store.facts(scopes)
        if self._provider:
            recalled = await self._provider.recall(scopes, "")
            facts += [fact for fact in recalled if fact.source]
        return facts

    async def sync_provider(self, project: str) -> None:
        """Send the provider the changes that it has missed."""
        if self._provider:
            await self._provider.send_changes(await self.store.scopes_in(project))

    async def search(self, scopes: Sequence[str], query: str) -> list[Fact]:
        """Search the store and the provider. An empty query gives the latest memories."""
        stored = await self.store.facts(scopes)
        if query:
            stored = await asyncio.to_thread(search_facts, stored, query)
        recalled = await self._provider.recall(scopes, query) if self._provider else []
        return interleave([stored, recalled])

    async def pending(self, scopes: Sequence[str] | None) -> list[Proposal]:
        """The undecided proposals in `scopes`, or in every scope if that is None."""
        proposals = await self.proposals.pending("memory")
        return [proposal for proposal in proposals if scopes is None or proposal.scope in scopes]

    async def check_edit(self, edit: MemoryEdit) -> None:
        """Raise MemoryEditError if the edit could not be applied now."""
        await self.store.check(edit, self.settings.most_per_scope)

    async def propose(self, edit: MemoryEdit, session_id: str) -> Proposal:
        return await self.proposals.add("memory", edit.scope, edit.memory, edit.old, edit.new, session_id)

    async def leave_pending(self, edit: MemoryEdit, session_id: str) -> Proposal:
        """Propose an edit for the user to decide later, unless too many are pending already."""
        pending = await self.pending([edit.scope])
        is_full = len(pending) >= self.settings.most_pending
        if is_full and edit not in map(edit_from_proposal, pending):
            raise MemoryEditError(
                f"{len(pending):,} proposals wait already. Decide them with `talaria memory review`, "
                "or raise the setting memory.most_pending."
            )
        return await self.propose(edit, session_id)

    async def approve(self, proposal: Proposal, by: str) -> MemoryChange:
        """Apply a proposal. One that is out of date is rejected; one whose scope is full stays pending."""
        try:
            change = await self.store.approve(proposal.id, self.settings.most_per_scope, by)
        except StaleMemoryEditError:
            await self.proposals.decide(proposal.id, "rejected", "Talaria, as out of date")
            raise
        if change is None:
            raise await self._already_decided_error(proposal)

        await self._send_to_provider(change)
        return change

    async def reject(self, proposal: Proposal, by: str) -> None:
        if not await self.proposals.decide(proposal.id, "rejected", by):
            raise await self._already_decided_error(proposal)

    async def apply_user_edit(self, edit: MemoryEdit, by: str) -> MemoryChange:
        """Apply an edit that the user made themselves, which needs no approval."""
        change = await self.store.change(edit, self.settings.most_per_scope, by)
        await self._send_to_provider(change)
        return change

    async def _send_to_provider(self, change: MemoryChange) -> None:
        if self._provider:
            await self._provider.send_changes([change.scope])

    async def _already_decided_error(self, proposal: Proposal) -> MemoryEditError:
        latest = await self.proposals.get(proposal.id) or proposal
        return MemoryEditError(f"Proposal {latest.id} was {latest.status} already, by {latest.decided_by}.")


def memory_edit_title(edit: MemoryEdit) -> str:
    label = scope_label(edit.scope)
    if not edit.memory:
        return f"Add to the {label} memory"
    verb = "Forget" if edit.new is None else "Replace"
    return f"{verb} {edit.memory} in the {label} memory"


def format_memory_diff(old: str | None, new: str | None) -> str:
    """The old text after "-" and the new after "+", wrapped so that no part of either is off the screen."""
    lines = []
    for sign, text in (("-", old), ("+", new)):
        for line in textwrap.wrap(text or "", _DIFF_COLUMNS, break_on_hyphens=False):
            lines.append(f"{sign} {line}")
    return "\n".join(lines)


def memory_approval_reason(edit: MemoryEdit) -> str:
    """The sentence that tells the user why the edit needs their approval."""
    kind, _, crew = scope_label(edit.scope).partition(" ")
    audiences = {"user": "sessions in every project", "project": "sessions in this project"}
    audience = audiences.get(kind, f"runs of the crew {crew}")
    return f"This changes what later {audience} are told."


def describe_memory_change(change: MemoryChange) -> str:
    if change.new is None:
        verb = "Forgot"
    elif change.old is None:
        verb = "Added"
    else:
        verb = "Replaced"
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
