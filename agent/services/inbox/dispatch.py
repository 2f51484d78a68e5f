"""Turns the inbox's items into jobs. Any number of processes may do so at once."""

import asyncio
import logging
from typing import TYPE_CHECKING

from agent.base.errors import EXPECTED_ERRORS, AgentError, unexpected_error
from agent.config.tables.webhooks import Webhook, Webhooks
from agent.services.inbox.rules import as_data, job_spec_for_rule, matching_rules
from agent.services.inbox.triage import choice_of, triage_spec
from sessions.stores.inbox import InboxItem, InboxOutcome, InboxState, InboxStore
from sessions.stores.jobs import JobSpec, JobStore, UnknownJobError

if TYPE_CHECKING:
    from agent.host.host import Host

log = logging.getLogger(__name__)

_AT_ONCE = 100

Move = tuple[InboxState, InboxOutcome, JobSpec | None]


async def dispatch_inbox(host: "Host") -> None:
    """With nothing to sort, this is one indexed read.

    Raises ConfigError while the user's settings are wrong, and LedgerError. The items then wait.
    """
    inbox = InboxStore(host.ledger)
    while items := await inbox.unsorted(_AT_ONCE):
        webhooks = (await host.settings()).settings.webhooks
        for item in items:
            await inbox.set_state(item, *await _decide_or_fail(host, item, webhooks))


async def _decide_or_fail(host: "Host", item: InboxItem, webhooks: Webhooks) -> Move:
    try:
        if item.route not in webhooks:
            raise AgentError(f"There is no [webhooks.{item.route}] in {host.home.config} any more.")
        return await _decide(host, item, webhooks[item.route])
    except UnknownJobError:
        reason = "Its triage job was deleted."
    except EXPECTED_ERRORS as error:
        reason = str(error).strip()
    except Exception as error:  # no item may hold up the rest
        log.exception("Sorting %s failed", item.id)
        reason = str(unexpected_error(error))
    return "failed", InboxOutcome(reason=reason, triage=item.job), None


async def _decide(host: "Host", item: InboxItem, webhook: Webhook) -> Move:
    if (content := await InboxStore(host.ledger).content(item.id)) is None:
        raise AgentError("The stored item is damaged.")
    rules = await asyncio.to_thread(matching_rules, webhook.rules, content)
    if item.job:
        job = await JobStore(host.ledger).get(item.job)
        name, reason = await asyncio.to_thread(choice_of, job, item.outcome.offered)
        if name and name not in rules:
            raise AgentError(f"Triage chose the rule {name}, which has been changed since.")
    elif any(rule.when for rule in rules.values()):
        return (
            "triage",
            InboxOutcome(offered=tuple(rules)),
            await triage_spec(host, rules, as_data(item, content)),
        )
    else:
        name, reason = next(iter(rules), None), "" if rules else "No rule fits."
    outcome = InboxOutcome(rule=name, reason=reason, triage=item.job)
    if name is None or rules[name].ignore:
        return "ignored", outcome, None
    try:
        return "job", outcome, await job_spec_for_rule(host, rules[name], [as_data(item, content)])
    except AgentError as error:
        return "failed", outcome.model_copy(update={"reason": str(error)}), None
