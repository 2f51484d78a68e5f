"""What is known of a model: its window, its prices and its abilities. None always means unknown."""

import math
from dataclasses import dataclass

from sessions.ledger.values import Thinking, Usage

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")

_USUAL_OUTPUT_TOKENS, _MOST_OUTPUT_TOKENS = 16_000, 64_000


def room_for_reply(window: int) -> int:
    """The tokens of a window that compaction keeps free."""
    return math.ceil(min(max(window * 0.15, 16_000), window / 4))


@dataclass(frozen=True)
class Rates:
    """Dollars a token, for a request of more than `above` tokens."""

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None
    above: int = 0


FREE_RATES = (Rates(0, 0),)


@dataclass(frozen=True)
class ModelFacts:
    window: int | None = None
    output_tokens: int | None = None
    rates: tuple[Rates, ...] | None = None  # by rising `above`
    sees_images: bool | None = None
    efforts: tuple[str, ...] | None = None  # that it can think with; empty if that cannot be set
    thinks_adaptively: bool | None = None  # in Anthropic's sense
    chosen_output_tokens: int | None = None  # by the user
    output_ceiling: int | None = None  # as a refusal has shown it
    parameter_count: int | None = None
    takes_tools: bool | None = None  # False if its server refuses a request that lists any
    constrains_output: bool | None = None  # its server can hold a reply to a JSON Schema

    @property
    def is_free(self) -> bool:
        return bool(self.rates) and not any(each.input or each.output for each in self.rates or ())

    def max_output_tokens(self) -> int:
        """For a provider that must be given a limit."""
        most = min(self.output_tokens or _USUAL_OUTPUT_TOKENS, _MOST_OUTPUT_TOKENS)
        if self.window:
            most = min(most, self.window // 4)
        most = self.chosen_output_tokens or most
        return min(most, self.output_ceiling or most)

    def layered_over(self, weaker: "ModelFacts") -> "ModelFacts":
        known = {name: value for name, value in vars(self).items() if value is not None}
        return ModelFacts(**{**vars(weaker), **known}) if known else weaker

    def offered_efforts(self) -> tuple[str, ...]:
        return ("none", "low", "medium", "high") if self.efforts is None else self.efforts

    def nearest_effort(self, thinking: Thinking) -> str | None:
        """The nearest that it has to `thinking`, or None to leave it to the provider."""
        offered = self.offered_efforts()
        if thinking == "default":
            return None
        wanted = EFFORTS.index("none" if thinking == "off" else thinking)
        fitting = [effort for effort in reversed(EFFORTS[bool(wanted) :]) if effort in offered]
        return min(fitting, key=lambda effort: abs(EFFORTS.index(effort) - wanted), default=None)

    def add_cost(self, usage: Usage | None) -> Usage | None:
        """What the provider says that it charged comes first."""
        if usage is None or usage.cost_usd is not None or not self.rates:
            return usage
        rates = [self.rates[0], *(each for each in self.rates if usage.input_tokens > each.above)][-1]
        read, written = usage.cached_tokens or 0, usage.cache_write_tokens or 0
        cost = (
            max(usage.input_tokens - read - written, 0) * rates.input
            + read * (rates.input if rates.cached is None else rates.cached)
            + written * (rates.cache_write or rates.input)
            + usage.output_tokens * rates.output
        )
        return usage.model_copy(update={"cost_usd": cost})
