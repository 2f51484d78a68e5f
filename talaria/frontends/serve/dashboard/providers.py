"""The dashboard's API for the state of each model provider.

A key or an address is no sign that a provider works. Only an answer is, in a turn or in a check.
"""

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
from talaria.frontends.serve.dashboard.parameters import IdParameter, RequestParameters
from talaria.frontends.serve.dashboard.receipt_reader import ReceiptReader, RunningSum
from talaria.terminal.command_runner import current_folder
from talaria.terminal.output import Printer

_HISTORY = timedelta(days=7)  # Turns that are older say nothing about a provider's state.


@dataclass(frozen=True, order=True)
class ProviderObservation:
    """An occasion on which a model answered or failed. Observations sort by time."""

    time: str
    outcome: Literal["answered", "warning", "failed"]
    source: Literal["turn", "check"]
    model: str
    detail: str = ""
    session: str = ""


class _LatestByModel(dict[str, ProviderObservation]):
    """Keeps the latest observation of each model in the receipts that are added to it."""

    def add(self, record: SessionRecord, receipts: list[Receipt]) -> None:
        for receipt in receipts:
            if receipt.entries[-1].seq <= record.imported:
                continue  # This turn ran on another machine.
            for observation in _observations_in(receipt):
                _keep_later(self, observation.model, observation)


class ProvidersApi:
    def __init__(self, reader: ReceiptReader) -> None:
        self._host = reader.host
        self._latest_checks: dict[str, ProviderObservation] = {}  # By the provider's name.
        self._turns = RunningSum(reader, _history_start(), _LatestByModel)

    async def list_statuses(self, _: RequestParameters) -> list[object]:
        """Describe each provider that is configured, lately used or on offer. Nothing is sent to any."""
        settings = (await self._host.settings()).settings
        catalogue = self._host.catalogue
        latest = await self._latest_observations(settings)
        configured_models = self._configured_models(settings)
        offered = [name for name, provider in catalogue.providers(settings).items() if provider.is_offered]

        rows: list[object] = []
        for name in dict.fromkeys([*configured_models, *latest, *settings.providers, *offered]):
            provider = catalogue.find_provider(name, settings)
            if not provider:
                continue
            row = {
                "name": name,
                "address": name_of_target(provider.base_url).removesuffix("/…"),
                "credential": await self._credential_state(name, provider),
                "variable": next(iter(provider.key_variables), None),
                "model": _model_to_check(provider, configured_models, latest),
                "is_chosen": name in configured_models or name in settings.providers,
                "latest": asdict(latest[name]) if name in latest else None,
            }
            rows.append(row)
        return rows

    async def check_provider(self, query: IdParameter) -> object:
        """Send a provider `talaria doctor`'s test request, and remember and return the result."""
        settings = (await self._host.settings()).settings
        provider = self._host.catalogue.find_provider(query.id, settings)
        if provider is None:
            raise BadRequestError(f"There is no provider {query.id[:60]!r}.")

        model = _model_to_check(
            provider, self._configured_models(settings), await self._latest_observations(settings)
        )
        outcome: Literal["answered", "warning", "failed"]
        try:
            model = model or await self._first_listed_model(provider)
            notify = Printer(sys.stderr).show
            status, detail = await check_model(self._host, settings, model, current_folder(), notify)
            outcome = "answered" if status == "ok" else "warning"
        except (*EXPECTED_ERRORS, OSError) as error:
            outcome = "failed"
            detail = str(error)

        observation = ProviderObservation(hash_chain.now(), outcome, "check", model or "", detail)
        self._latest_checks[provider.name] = observation
        return asdict(observation)

    async def _credential_state(self, name: str, provider: Provider) -> str:
        if await asyncio.to_thread(self._host.credentials.has_key, name, provider.key_variables):
            return "present"
        return "missing" if provider.needs_key else "optional"

    async def _first_listed_model(self, provider: Provider) -> str:
        """Ask a provider for its models, and return the first that is not for embeddings."""
        endpoint = await self._host.catalogue.endpoint(provider)
        for name in await endpoint.list_models():
            if name and "embed" not in name.lower():
                return f"{provider.name}/{name}"
        raise ModelError(f"{provider.name} lists no chat model. Load one there, and check again.")

    def _configured_models(self, settings: Settings) -> dict[str, str]:
        """Return the first model that the settings name for each provider, by the provider's name."""
        models: dict[str, str] = {}
        for model in filter(None, (settings.model, *settings.models)):
            if name := self._provider_name(model, settings):
                models.setdefault(name, model)
        return models

    async def _latest_observations(self, settings: Settings) -> dict[str, ProviderObservation]:
        """Return each provider's latest observation, from a check or a recent turn, by provider name."""
        by_model = await self._turns.current()
        latest = dict(self._latest_checks)
        for model, observation in by_model.items():
            if observation.time < _history_start():
                continue
            if name := self._provider_name(model, settings):
                _keep_later(latest, name, observation)
        return latest

    def _provider_name(self, model: str, settings: Settings) -> str | None:
        provider = self._host.catalogue.find_provider(model.partition("/")[0], settings)
        return provider.name if provider else None


def _history_start() -> str:
    """Return the time of the oldest turn that counts, in the form that the ledger stores times in."""
    return f"{datetime.now(UTC) - _HISTORY:%Y-%m-%dT%H:%M:%S}"


def _keep_later(latest: dict[str, ProviderObservation], key: str, observation: ProviderObservation) -> None:
    if key not in latest or observation > latest[key]:
        latest[key] = observation


def _observations_in(receipt: Receipt) -> Iterator[ProviderObservation]:
    """Yield an observation for each step in which the model answered, and one if the turn failed."""
    for step in receipt.steps:
        if step.text or step.calls:
            yield ProviderObservation(step.time, "answered", "turn", step.model, session=receipt.session)
    if receipt.outcome == "failed" and receipt.model:
        yield ProviderObservation(
            receipt.ended, "failed", "turn", receipt.model, receipt.detail, receipt.session
        )


def _model_to_check(
    provider: Provider, configured_models: dict[str, str], latest: dict[str, ProviderObservation]
) -> str | None:
    """Choose a provider's configured model, or else the one that was last used, or else its default."""
    last_used = latest[provider.name].model if provider.name in latest else None
    default = f"{provider.name}/{provider.default_model}" if provider.default_model else None
    return configured_models.get(provider.name) or last_used or default
