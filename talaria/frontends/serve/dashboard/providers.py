"""What is known of each provider. A key or an address is no sign that it works: only an answer is."""

import asyncio
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

from agent.base.errors import EXPECTED_ERRORS, BadRequestError, ModelError
from agent.config.providers import Provider
from agent.config.settings import Settings
from agent.services.queries.model_check import check_model
from agent.session.job_specs import name_of_target
from sessions.ledger import hash_chain
from sessions.ledger.ledger import SessionRecord
from sessions.reports.receipts import Receipt
from talaria.frontends.serve.dashboard.parameters import Named, Nothing
from talaria.frontends.serve.dashboard.receipt_reader import ReceiptReader, RunningSum
from talaria.terminal.command_runner import current_folder
from talaria.terminal.output import Printer

_LOOKING_BACK = timedelta(days=7)


@dataclass(frozen=True, order=True)
class Evidence:
    time: str
    outcome: Literal["answered", "warning", "failed"]
    source: Literal["turn", "check"]
    model: str
    detail: str = ""
    session: str = ""


class _LatestByModel(dict[str, Evidence]):
    def add(self, record: SessionRecord, receipts: list[Receipt]) -> None:
        for receipt in receipts:
            if receipt.entries[-1].seq > record.imported:  # or else it happened on another machine
                for found in _evidence_in(receipt):
                    self[found.model] = max(found, self.get(found.model, found))


class Providers:
    def __init__(self, reader: ReceiptReader) -> None:
        self.host = reader.host
        self._checks: dict[str, Evidence] = {}
        self._turns = RunningSum(reader, _earliest(), _LatestByModel)

    async def statuses(self, _: Nothing) -> list[object]:
        """It sends nothing to any provider."""
        settings, catalogue = (await self.host.settings()).settings, self.host.catalogue
        latest, named = await self._latest(settings), self._named(settings)
        offered = [name for name, each in catalogue.providers(settings).items() if each.is_offered]
        rows: list[object] = []
        for name in dict.fromkeys([*named, *latest, *settings.providers, *offered]):
            if provider := catalogue.find_provider(name, settings):
                has_key = await asyncio.to_thread(self.host.credentials.has_key, name, provider.key_variables)
                rows.append(
                    {
                        "name": name,
                        "address": name_of_target(provider.base_url).removesuffix("/…"),
                        "credential": "present"
                        if has_key
                        else "missing"
                        if provider.needs_key
                        else "optional",
                        "variable": next(iter(provider.key_variables), None),
                        "model": _model_to_try(provider, named, latest),
                        "is_chosen": name in named or name in settings.providers,
                        "latest": asdict(latest[name]) if name in latest else None,
                    }
                )
        return rows

    async def check(self, asked: Named) -> object:
        """The request that `talaria doctor` makes."""
        settings = (await self.host.settings()).settings
        if (provider := self.host.catalogue.find_provider(asked.id, settings)) is None:
            raise BadRequestError(f"There is no provider {asked.id[:60]!r}.")
        model = _model_to_try(provider, self._named(settings), await self._latest(settings))
        try:
            model = model or await self._first_served(provider)
            notify = Printer(sys.stderr).show
            status, detail = await check_model(self.host, settings, model, current_folder(), notify)
            found = Evidence(
                hash_chain.now(), "answered" if status == "ok" else "warning", "check", model, detail
            )
        except (*EXPECTED_ERRORS, OSError) as error:
            found = Evidence(hash_chain.now(), "failed", "check", model or "", str(error))
        self._checks[provider.name] = found
        return asdict(found)

    async def _first_served(self, provider: Provider) -> str:
        listed = await (await self.host.catalogue.endpoint(provider)).list_models()
        if name := next((name for name in listed if "embed" not in name.lower()), None):
            return f"{provider.name}/{name}"
        raise ModelError(f"{provider.name} lists no chat model. Load one there, and check again.")

    def _named(self, settings: Settings) -> dict[str, str]:
        """The first model of each provider that the settings name."""
        named: dict[str, str] = {}
        for model in filter(None, (settings.model, *settings.models)):
            if name := self._provider_of(model, settings):
                named.setdefault(name, model)
        return named

    async def _latest(self, settings: Settings) -> dict[str, Evidence]:
        by_model = await self._turns.current()
        latest = dict(self._checks)
        for model, found in by_model.items():
            if found.time >= _earliest() and (name := self._provider_of(model, settings)):
                latest[name] = max(found, latest.get(name, found))
        return latest

    def _provider_of(self, model: str, settings: Settings) -> str | None:
        provider = self.host.catalogue.find_provider(model.partition("/")[0], settings)
        return provider.name if provider else None


def _earliest() -> str:
    return f"{datetime.now(UTC) - _LOOKING_BACK:%Y-%m-%dT%H:%M:%S}"


def _evidence_in(receipt: Receipt) -> Iterator[Evidence]:
    for step in receipt.steps:
        if step.text or step.calls:
            yield Evidence(step.time, "answered", "turn", step.model, session=receipt.session)
    if receipt.outcome == "failed" and receipt.model:
        yield Evidence(receipt.ended, "failed", "turn", receipt.model, receipt.detail, receipt.session)


def _model_to_try(provider: Provider, named: dict[str, str], latest: dict[str, Evidence]) -> str | None:
    used = latest[provider.name].model if provider.name in latest else None
    usual = f"{provider.name}/{provider.default_model}" if provider.default_model else None
    return named.get(provider.name) or used or usual
