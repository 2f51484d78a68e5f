"""Checks that a model works, by asking it to call a tool."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from agent.base.errors import ModelError
from agent.config.model_facts import ModelFacts
from agent.config.settings import Settings
from agent.host.host import Host
from agent.models.formats.output_limit import output_limit
from agent.models.interface import Model, Notify
from agent.models.scripted import is_scripted
from agent.models.timeouts import await_reply
from agent.transcript.messages import ModelRequest, UserMessage
from sessions.ledger.values import Text, ToolSpec

CheckStatus = Literal["ok", "warning", "failed"]

_PING_OUTPUT_TOKENS = 4_000
_PING_TOOL = ToolSpec(
    name="ping", description="Check the connection.", parameters={"type": "object", "properties": {}}
)


class CheckResult(NamedTuple):
    status: CheckStatus
    detail: str


async def check_model(
    host: Host, settings: Settings, wanted: str | None, cwd: Path, notify: Notify
) -> CheckResult:
    """Try the `wanted` model, or else the default one. `notify` is given notices, such as of a download.

    If the key has no quota for the model, the one that turns would fall back to is tried instead.
    """
    name = await host.find_model(settings, wanted)
    try:
        return await _ping(host, settings, name, cwd, notify)
    except ModelError as error:
        fallback = next((other for other in error.alternatives if other != name), None)
        if fallback is None:
            raise

    result = await _ping(host, settings, fallback, cwd, notify)
    return CheckResult("warning", f"This key has no quota for {name}, so turns fall back. {result.detail}")


async def _ping(host: Host, settings: Settings, name: str, cwd: Path, notify: Notify) -> CheckResult:
    """Ask the model to call the ping tool, and report how it answered."""
    model = await host.catalogue.open(name, settings, cwd)
    if is_scripted(name):
        return CheckResult("warning", f"{name} is scripted: it plays fixed replies.")

    await model.prepare(notify)
    facts = await _fetch_facts(model, settings)
    if output_limit(model.provider, facts):
        # Some providers count the output limit against a small allowance.
        facts = replace(facts, output_ceiling=_PING_OUTPUT_TOKENS)
    prompt = UserMessage((Text(text="Call the ping tool."),))
    request = ModelRequest("You are testing a connection.", [_PING_TOOL], [prompt], facts=facts)

    start = time.monotonic()
    reply = await await_reply(model, request, settings.limits, notify)
    answered = f"{name} answered in {time.monotonic() - start:.1f} s"

    facts = await _fetch_facts(model, settings)  # A server may know more once the model is loaded.
    if not reply.calls:
        advice = "Choose a model that can."
        return CheckResult("warning", f"{answered}, but did not call the tool that it was asked to. {advice}")
    return CheckResult("ok", f"{answered}, with a tool call. {_describe_window_and_price(facts)}")


async def _fetch_facts(model: Model, settings: Settings) -> ModelFacts:
    """The model's limits and prices. The settings win over the server, and the server over our own table."""
    listed = await model.fetch_facts()
    return settings.configured_facts(model.name).layered_over(listed.layered_over(model.facts))


def _describe_window_and_price(facts: ModelFacts) -> str:
    window = f"{facts.window:,} tokens" if facts.window else "unknown"
    price = "unknown"
    if facts.rates:
        rates = facts.rates[0]
        price = f"${rates.input * 1e6:g} in and ${rates.output * 1e6:g} out a million"
    return f"Window: {window}. Price: {price}."
