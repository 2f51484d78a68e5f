"""The base of a model that changes only what another model is sent, or what it streams."""

from dataclasses import dataclass

from agent.config.model_facts import ModelFacts
from agent.config.providers import Provider
from agent.models.interface import Model, Notify


@dataclass(frozen=True)
class ModelWrapper:
    """Passes everything on to `model`, except `stream`, which a subclass must add."""

    model: Model

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def provider(self) -> Provider:
        return self.model.provider

    @property
    def facts(self) -> ModelFacts:
        return self.model.facts

    async def prepare(self, notify: Notify) -> None:
        await self.model.prepare(notify)

    async def fetch_facts(self) -> ModelFacts:
        return await self.model.fetch_facts()
