"""Facts from the files that come with LiteLLM, read without importing it, and from a server's own list."""

import json
import logging
import math
import re
from contextlib import suppress
from typing import Any

from agent.config.litellm_data import read_litellm_file
from agent.config.model_facts import EFFORTS, Facts, Rates

log = logging.getLogger(__name__)

Json = dict[str, Any]

_LONGEST_ENTRY_BYTES = 50_000
_PRICE_KEYS = (
    "input_cost_per_token",
    "output_cost_per_token",
    "cache_read_input_token_cost",
    "cache_creation_input_token_cost",
)
_LISTED_PRICE_KEYS = ("prompt", "completion", "input_cache_read", "input_cache_write")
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


def facts_from_litellm(provider: str, model: str) -> Facts:
    """`provider` is LiteLLM's name for it. This blocks."""
    # Parsing all 5 MB would hold the interpreter for a tenth of a second, so only one entry is cut out.
    data = read_litellm_file("model_prices_and_context_window_backup.json")
    bare = re.sub(r"^(responses|converse|invoke)/", "", model)
    for name in (f"{provider}/{bare}", bare):
        for match in re.finditer(re.escape(json.dumps(name)).encode() + rb"\s*:\s*(?=\{)", data):
            with suppress(ValueError):
                text = data[match.end() : match.end() + _LONGEST_ENTRY_BYTES].decode(errors="replace")
                entry, _ = json.JSONDecoder().raw_decode(text)
                if name != bare or str(entry.get("litellm_provider")).startswith(provider):
                    return _from_entry(entry, model)
    return Facts()


def facts_from_listing(listed: Json) -> Facts:
    """One item of a server's list of models, in any of the shapes that servers give it."""
    about = {**listed, **_table(listed, "meta")}
    limits = {**about, **_table(listed, "top_provider")}
    capabilities = _table(listed, "capabilities")
    rates = _rates(_table(listed, "pricing"), _LISTED_PRICE_KEYS)
    return Facts(
        window=_first_count(about, _WINDOW_KEYS),
        output_tokens=_first_count(limits, _OUTPUT_KEYS),
        rates=(rates,) if rates else None,
        sees_images=_listed_vision(listed),
        efforts=_listed_efforts(listed),
        thinks_adaptively=_supports(capabilities, "thinking", "types", "adaptive"),
        parameter_count=about["n_params"] if isinstance(about.get("n_params"), int) else None,
        constrains_output=True if about.get("owned_by") in ("llamacpp", "vllm") else None,
    )


def _listed_vision(listed: Json) -> bool | None:
    inputs = _table(listed, "architecture").get("input_modalities")
    if isinstance(inputs, list):
        return "image" in inputs
    return _supports(_table(listed, "capabilities"), "image_input")


def _listed_efforts(listed: Json) -> tuple[str, ...] | None:
    capabilities = _table(listed, "capabilities")  # Anthropic's
    if listed.get("thinking") is False or _supports(capabilities, "thinking") is False:
        return ()
    if efforts := [effort for effort in EFFORTS if _supports(capabilities, "effort", effort)]:
        is_mandatory = _supports(capabilities, "thinking", "types", "disabled") is False
        return tuple(efforts) if is_mandatory else ("none", *efforts)

    reasoning = _table(listed, "reasoning")  # OpenRouter's
    if not reasoning:
        return None
    named = reasoning.get("supported_efforts")
    if not isinstance(named, list):
        named = ["low", "medium", "high"]
    efforts = [effort for effort in EFFORTS if effort in named and effort != "none"]
    return tuple(efforts) if reasoning.get("mandatory") else ("none", *efforts)


def _supports(capabilities: Json, *path: str) -> bool | None:
    for key in path:
        capabilities = _table(capabilities, key)
    supported = capabilities.get("supported")
    return supported if isinstance(supported, bool) else None


def _first_count(about: Json, keys: tuple[str, ...]) -> int | None:
    return next(filter(None, (_count(about.get(key)) for key in keys)), None)


def _from_entry(entry: Json, model: str) -> Facts:
    tiers = [_rates(entry, _PRICE_KEYS)]
    for key in entry:
        if match := re.fullmatch(r"input_cost_per_token(_above_(\d+)k_tokens)", key):
            tiers.append(_rates(entry, tuple(name + match[1] for name in _PRICE_KEYS), int(match[2]) * 1_000))
    for tier in entry.get("tiered_pricing", ()):
        tiers.append(_rates(tier, _PRICE_KEYS, int(tier.get("range", [0])[0])))
    # A plan that is paid by the month is listed at nothing a token, which is not what it costs.
    rates = sorted((each for each in tiers if each and (each.input or each.output)), key=lambda r: r.above)

    usual = {"low", "medium", "high"}
    if re.search(r"claude|gemini-2\.5-flash", model) and not entry.get("thinking_always_on"):
        usual.add("none")
    efforts = [e for e in EFFORTS if entry.get(f"supports_{e}_reasoning_effort", e in usual)]
    return Facts(
        window=_count(entry.get("max_input_tokens")),
        output_tokens=_count(entry.get("max_output_tokens")),
        rates=tuple(rates) or None,
        sees_images=entry.get("supports_vision"),
        efforts=tuple(entry.get("reasoning_effort_levels", efforts * bool(entry.get("supports_reasoning")))),
        thinks_adaptively=bool(entry.get("supports_adaptive_thinking")),
    )


def _rates(prices: Json, keys: tuple[str, ...], above: int = 0) -> Rates | None:
    given, produced, cached, written = (_price(prices.get(key)) for key in keys)
    return None if given is None or produced is None else Rates(given, produced, cached, written, above)


def _price(value: Any) -> float | None:
    """A router lists -1 for a price that depends on its choice."""
    with suppress(TypeError, ValueError, OverflowError):
        return float(value) if math.isfinite(float(value)) and 0 <= float(value) < 1 else None
    return None


def _count(value: Any) -> int | None:
    return int(value) if isinstance(value, int | float) and 1 < value < 10**9 else None


def _table(parent: Json, key: str) -> Json:
    return value if isinstance(value := parent.get(key), dict) else {}
