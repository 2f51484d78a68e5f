"""The tables about models."""

from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from agent.config.model_facts import ModelFacts, Rates


def _model_name(name: str) -> str:
    if not all(name.partition("/")):
        raise ValueError("a model is named provider/name, as in openai/gpt-5.5")
    return name


ModelName = Annotated[str, AfterValidator(_model_name)]


class ModelRoles(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    fast: ModelName | None = None
    strong: ModelName | None = None
    judge: ModelName | None = None
    vision: ModelName | None = None


class LocalSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    program: str = "llama-server"
    arguments: tuple[str, ...] = ()
    idle_s: PositiveFloat = 900

    def how_to_install(self) -> str:
        return (
            f"Local models need the program {self.program}. Install llama.cpp (with brew, winget or from "
            "conda-forge), or give its path as local.program in config.toml."
        )


class ModelSettings(BaseModel):
    """One table of `model_facts` in the settings. Prices are for a million tokens."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    context_tokens: PositiveInt | None = None
    output_tokens: PositiveInt | None = None
    input_usd: NonNegativeFloat | None = None
    output_usd: NonNegativeFloat | None = None
    cached_usd: NonNegativeFloat | None = None
    cache_write_usd: NonNegativeFloat | None = None
    images: bool | None = None

    @model_validator(mode="after")
    def _has_both_prices(self) -> Self:
        prices = (self.input_usd, self.output_usd, self.cached_usd, self.cache_write_usd)
        if None in prices[:2] and any(price is not None for price in prices):
            raise ValueError("a price needs both input_usd and output_usd")
        return self

    def as_facts(self) -> ModelFacts:
        rates = None
        if self.input_usd is not None and self.output_usd is not None:
            cached, written = (
                None if price is None else price / 1e6 for price in (self.cached_usd, self.cache_write_usd)
            )
            rates = (Rates(self.input_usd / 1e6, self.output_usd / 1e6, cached, written),)
        return ModelFacts(
            self.context_tokens, None, rates, self.images, chosen_output_tokens=self.output_tokens
        )
