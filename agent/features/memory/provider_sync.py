"""A provider on Talaria's terms: it is sent only what was approved, and its faults cost only a notice."""

import asyncio
import hashlib
import logging
import os
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from agent.base.errors import ConfigError
from agent.base.plugin_calls import run_in_daemon_thread
from agent.config.tables.memory import MemorySettings
from agent.features.memory.selection import in_turns
from agent.features.memory.validation import validate_memory_text
from agent.runtime.plugin_interfaces.memory_provider import MakeProvider, MemoryProvider, Recalled
from agent.transcript.events import Notice
from sessions.stores.memories import Fact, MemoryEditError, MemoryStore, ProviderCopy
from tools.base.cancellation import uninterrupted
from tools.secrets.detector import SecretDetector

log = logging.getLogger(__name__)

_KEY = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9_.-]{0,99}")
_CLOSING_S = 1


class ProviderSync:
    def __init__(
        self,
        settings: MemorySettings,
        store: MemoryStore,
        detector: SecretDetector,
        *,
        profile_folder: Path,
        environ: Mapping[str, str],
        load_plugin_providers: Callable[[], Awaitable[Mapping[str, MakeProvider]]],
        notify: Callable[[Notice], None],
    ) -> None:
        self._settings = settings
        self._name = settings.provider
        self._store = store
        self._detector = detector
        self._profile_folder = profile_folder
        self._environ = environ
        self._load_plugin_providers = load_plugin_providers
        self._notify = notify
        self._has_failed = False  # and so is not waited for again

    async def recall(self, scopes: Sequence[str], query: str) -> list[Fact]:
        """A copy of a memory is given as that memory, and nothing that was forgotten is given at all."""
        supplied: dict[str, list[Recalled]] = {}
        query = await asyncio.to_thread(self._detector.redact, query)
        limit = self._settings.most_recalled

        async def ask(provider: MemoryProvider) -> None:
            for scope in scopes:
                found = (await provider.recall(self._name_of(scope), query, limit))[:limit]
                supplied[scope] = [Recalled(str(each.key), str(each.text)) for each in found]

        await self._attempt(ask, "Only the memories in the ledger are used.")
        return in_turns([await self._vetted(scope, found) for scope, found in supplied.items()])

    async def deliver(self, scopes: Sequence[str]) -> None:
        """Bring its copies in line with the ledger. What fails now is tried again the next time."""
        facts = {(fact.id, fact.text): fact for fact in await self._store.facts(scopes)}
        copies = await self._store.copies(self._name, scopes)
        stale = [copy for copy in copies if (copy.memory, copy.text) not in facts]
        held = {(copy.memory, copy.text) for copy in copies}
        unsent = [fact for state, fact in facts.items() if state not in held]

        async def send(provider: MemoryProvider) -> None:
            for copy in stale:
                await provider.drop(self._name_of(copy.scope), copy.key)
                await self._store.remove_copy(copy)
            for fact in reversed(unsent):
                key = str(await provider.keep(self._name_of(fact.scope), fact.text))
                if not _KEY.fullmatch(key):
                    raise ValueError(f"It gave the key {key[:100]!r}, which cannot be used")
                await uninterrupted(
                    self._store.record_copy(ProviderCopy(self._name, key, fact.id, fact.scope, fact.text))
                )

        if stale or unsent:
            await self._attempt(send, "The ledger has every change, and the next session will send them.")

    async def _vetted(self, scope: str, found: Sequence[Recalled]) -> list[Fact]:
        own = {fact.id: fact for fact in await self._store.facts([scope])}
        copies = {copy.key: copy for copy in await self._store.copies(self._name, [scope])}
        changes = await self._store.changes([scope])
        known = {text: change.memory for change in changes for text in (change.old, change.new) if text}
        known |= {fact.text: fact.id for fact in own.values()}
        facts, unfit = [], 0
        for each in found:
            copy, text = copies.get(each.key), self._fit_text(each)
            if copy is None and text in known:  # the answer to a `keep` was lost, or it was forgotten
                copy = ProviderCopy(self._name, each.key, known[text], scope, text)
                await self._store.record_copy(copy)
            if copy is not None:
                facts += [own[copy.memory]] if copy.memory in own else []
            elif text:
                facts.append(Fact(f"{self._name}:{each.key}", scope, text))
            else:
                unfit += 1
        if unfit:
            why = "Each was empty, longer than memory.most_chars, or held a secret or invisible characters."
            self._notify(Notice("warning", f"Left out {unfit} of the memories from {self._name}", why))
        return facts

    def _fit_text(self, recalled: Recalled) -> str:
        try:
            text = validate_memory_text(recalled.text, self._settings.most_chars, self._detector)
        except MemoryEditError:
            return ""
        return text if _KEY.fullmatch(recalled.key) else ""

    def _name_of(self, scope: str) -> str:
        """It differs between profiles, and gives away no path."""
        digest = hashlib.sha256(os.fsencode(f"{self._profile_folder}\0{scope}")).hexdigest()
        return f"{scope.partition(':')[0]}-{digest[:20]}"

    async def _attempt(self, work: Callable[[MemoryProvider], Awaitable[None]], consequence: str) -> None:
        if self._has_failed:
            return
        table, most_s = self._settings.providers.get(self._name, {}), self._settings.provider_s
        try:
            provider = await self._open(table)
            try:
                await asyncio.wait_for(work(provider), most_s)
            finally:
                await asyncio.wait_for(provider.close(), _CLOSING_S)
        except ConfigError as error:
            self._report(str(error), consequence)
        except TimeoutError:
            self._report(f"It took longer than memory.provider_s, which is {most_s:g} s.", consequence)
        except Exception as error:  # noqa: BLE001 - a plugin may raise anything
            cause = f"{type(error).__name__}: {self._detector.redact(str(error))[:300].rstrip('.')}."
            self._report(f"{cause} Check its service, and memory.providers.{self._name}.", consequence)

    async def _open(self, table: Mapping[str, Any]) -> MemoryProvider:
        name = self._name
        if name == "honcho":
            return await asyncio.to_thread(open_honcho, table, self._environ)
        makers = await self._load_plugin_providers()
        if name not in makers:
            known = ", ".join(["honcho", *makers])
            raise ConfigError(f"There is no memory provider {name}. Set memory.provider to one of: {known}.")
        opening = asyncio.wrap_future(run_in_daemon_thread(makers[name], dict(table)))
        provider: MemoryProvider = await asyncio.wait_for(opening, self._settings.provider_s)
        return provider

    def _report(self, cause: str, consequence: str) -> None:
        self._has_failed = True
        log.warning("The memory provider %s failed: %s", self._name, cause)
        self._notify(Notice("warning", f"The memory provider {self._name} failed", f"{cause} {consequence}"))


def open_honcho(table: Mapping[str, Any], environ: Mapping[str, str]) -> MemoryProvider:
    """This blocks. Raises ConfigError."""
    try:
        from agent.features.memory.honcho_provider import HonchoProvider
    except ImportError as error:
        raise ConfigError("Honcho needs its extra: pip install 'talaria-acp[honcho]'.") from error
    return HonchoProvider(table, environ)
