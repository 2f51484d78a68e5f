"""Reads a model's window, prices and abilities from LiteLLM's catalogue or a server's list of models."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from agent.config.litellm_data import read_litellm_file
from agent.config.model_facts import EFFORTS, ModelFacts, Rates
from agent.config.providers import Provider

Json = dict[str, Any]

_MAX_ENTRY_BYTES = 50_000
_IMPLAUSIBLE_TOKEN_COUNT = 10**9
_COMMON_EFFORTS = ("low", "medium", "high")
_API_PREFIX = r"^(responses|converse|invoke)/"  # This chooses an API, and is no part of the model's name.
_TIER_PRICE_KEY = r"input_cost_per_token(?P<suffix>_above_(?P<thousands>\d+)k_tokens)"

# The keys of the four prices, in this order: input, output, reading the cache, and writing it.
_LITELLM_PRICE_KEYS = (
    "input_cost_per_token",
    "output_cost_per_token",
    "cache_read_input_token_cost",
    "cache_creation_input_token_cost",
)
_LISTED_PRICE_KEYS = ("prompt", "completion", "input_cache_read", "input_cache_write")

# The names that servers give to the context window and to the output limit, best first.
_WINDOW_KEYS = (
    "n_ctx",
    "loaded_context_length",
    "max_model_len",
    "context_length",
    "context_window",
    "max_input_tokens",
    "max_context_length",
    "inputTokenLimit",
)
_OUTPUT_KEYS = ("max_output_tokens", "max_completion_tokens", "outputTokenLimit", "max_tokens")


def litellm_route(provider: Provider, model: str) -> str:
    """LiteLLM's `provider/model` name for a model."""
    if provider.name == "litellm":
        return model
    return f"{provider.litellm_name or provider.name}/{model}"


def facts_from_litellm(provider: str, model: str) -> ModelFacts:
    """Look a model up in the catalogue that comes with LiteLLM, by LiteLLM's names. This blocks."""
    catalogue = read_litellm_file("model_prices_and_context_window_backup.json")
    bare_name = re.sub(_API_PREFIX, "", model)

    for entry in _entries_named(f"{provider}/{bare_name}", catalogue):
        with suppress(ValueError):
            return _facts_from_entry(entry, model)
    for entry in _entries_named(bare_name, catalogue):
        if str(entry.get("litellm_provider")).startswith(provider):
            with suppress(ValueError):
                return _facts_from_entry(entry, model)
    return ModelFacts()


def facts_from_listing(listed: Json) -> ModelFacts:
    """Read one item of a server's list of models, in any of the shapes that servers give it."""
    fields = {**listed, **_object_at(listed, "meta")}
    output_fields = {**fields, **_object_at(listed, "top_provider")}
    capabilities = _object_at(listed, "capabilities")
    rates = _read_rates(_object_at(listed, "pricing"), _LISTED_PRICE_KEYS)
    parameter_count = fields.get("n_params")
    return ModelFacts(
        window=_first_token_count(fields, _WINDOW_KEYS),
        output_tokens=_first_token_count(output_fields, _OUTPUT_KEYS),
        rates=(rates,) if rates else None,
        sees_images=_listed_vision(listed),
        efforts=_listed_efforts(listed),
        thinks_adaptively=_is_supported(capabilities, "thinking", "types", "adaptive"),
        parameter_count=parameter_count if isinstance(parameter_count, int) else None,
        constrains_output=True if fields.get("owned_by") in ("llamacpp", "vllm") else None,
    )


def _entries_named(name: str, catalogue: bytes) -> Iterator[Json]:
    """Yield each object in the JSON text `catalogue` whose key is `name`.

    Parsing all 5 MB would hold the interpreter for a tenth of a second, so only those objects are parsed.
    """
    key_before_object = re.escape(json.dumps(name)).encode() + rb"\s*:\s*(?=\{)"
    for match in re.finditer(key_before_object, catalogue):
        text = catalogue[match.end() : match.end() + _MAX_ENTRY_BYTES].decode(errors="replace")
        try:
            entry, _ = json.JSONDecoder().raw_decode(text)
        except ValueError:
            continue
        yield entry


def _facts_from_entry(entry: Json, model: str) -> ModelFacts:
    return ModelFacts(
        window=_token_count(entry.get("max_input_tokens")),
        output_tokens=_token_count(entry.get("max_output_tokens")),
        rates=_entry_rates(entry) or None,
        sees_images=entry.get("supports_vision"),
        efforts=_entry_efforts(entry, model),
        thinks_adaptively=bool(entry.get("supports_adaptive_thinking")),
    )


def _entry_rates(entry: Json) -> tuple[Rates, ...]:
    """The prices in an entry of LiteLLM's catalogue: one tier for each length of prompt, shortest first."""
    tiers = [_read_rates(entry, _LITELLM_PRICE_KEYS)]
    for key in entry:
        if match := re.fullmatch(_TIER_PRICE_KEY, key):
            tier_keys = tuple(name + match["suffix"] for name in _LITELLM_PRICE_KEYS)
            tiers.append(_read_rates(entry, tier_keys, above=int(match["thousands"]) * 1_000))
    for prices in entry.get("tiered_pricing", ()):
        range_start = prices.get("range", [0])[0]
        tiers.append(_read_rates(prices, _LITELLM_PRICE_KEYS, above=int(range_start)))

    # A plan that is paid by the month is listed at nothing a token, which is not what it costs.
    priced_tiers = [tier for tier in tiers if tier and (tier.input or tier.output)]
    return tuple(sorted(priced_tiers, key=lambda tier: tier.above))


def _entry_efforts(entry: Json, model: str) -> tuple[str, ...]:
    """The thinking efforts that an entry of LiteLLM's catalogue gives the model. There may be none."""
    if "reasoning_effort_levels" in entry:
        return tuple(entry["reasoning_effort_levels"])
    if not entry.get("supports_reasoning"):
        return ()

    assumed = set(_COMMON_EFFORTS)
    can_turn_off = re.search(r"claude|gemini-2\.5-flash", model) and not entry.get("thinking_always_on")
    if can_turn_off:
        assumed.add("none")
    return tuple(
        effort for effort in EFFORTS if entry.get(f"supports_{effort}_reasoning_effort", effort in assumed)
    )


def _listed_vision(listed: Json) -> bool | None:
    """Whether a listed model takes images, as OpenRouter or Anthropic says it. None means unknown."""
    modalities = _object_at(listed, "architecture").get("input_modalities")
    if isinstance(modalities, list):
        return "image" in modalities
    return _is_supported(_object_at(listed, "capabilities"), "image_input")


def _listed_efforts(listed: Json) -> tuple[str, ...] | None:
    """The thinking efforts of a listed model. They are empty if it cannot think, and None if unknown."""
    capabilities = _object_at(listed, "capabilities")  # This is Anthropic's way to say it.
    if listed.get("thinking") is False or _is_supported(capabilities, "thinking") is False:
        return ()
    efforts = [effort for effort in EFFORTS if _is_supported(capabilities, "effort", effort)]
    if efforts:
        is_mandatory = _is_supported(capabilities, "thinking", "types", "disabled") is False
        return tuple(efforts) if is_mandatory else ("none", *efforts)

    reasoning = _object_at(listed, "reasoning")  # This is OpenRouter's.
    if not reasoning:
        return None
    supported = reasoning.get("supported_efforts")
    if not isinstance(supported, list):
        supported = _COMMON_EFFORTS
    efforts = [effort for effort in EFFORTS if effort in supported and effort != "none"]
    return tuple(efforts) if reasoning.get("mandatory") else ("none", *efforts)


def _is_supported(capabilities: Json, *path: str) -> bool | None:
    """The `supported` flag of the object that `path` leads to in `capabilities`, or None if there is none."""
    for key in path:
        capabilities = _object_at(capabilities, key)
    supported = capabilities.get("supported")
    return supported if isinstance(supported, bool) else None


def _read_rates(prices: Json, keys: tuple[str, ...], above: int = 0) -> Rates | None:
    """The rates for prompts of over `above` tokens, or None unless both input and output have a price."""
    input_price, output_price, cache_read, cache_write = (_price_per_token(prices.get(key)) for key in keys)
    if input_price is None or output_price is None:
        return None
    return Rates(input_price, output_price, cache_read, cache_write, above)


def _price_per_token(value: Any) -> float | None:
    """`value` in dollars, or None if it is no price. A router lists -1 where its choice sets the price."""
    try:
        price = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return price if math.isfinite(price) and 0 <= price < 1 else None


def _first_token_count(fields: Json, keys: tuple[str, ...]) -> int | None:
    for key in keys:
        if count := _token_count(fields.get(key)):
            return count
    return None


def _token_count(value: Any) -> int | None:
    is_plausible = isinstance(value, int | float) and 1 < value < _IMPLAUSIBLE_TOKEN_COUNT
    return int(value) if is_plausible else None


def _object_at(parent: Json, key: str) -> Json:
    """`parent[key]` if that is a JSON object, and otherwise an empty one."""
    value = parent.get(key)
    return value if isinstance(value, dict) else {}
