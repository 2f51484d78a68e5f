"""Turns the inbox's items into jobs. Any number of processes may do so at once."""

import asyncio
import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

from agent.base.errors import EXPECTED_ERRORS, AgentError, unexpected_error
from agent.config.tables.webhooks import Webhook, Webhooks
from agent.services.inbox.rules import item_as_resource, job_spec_for_rule, matching_rules
from agent.services.inbox.triage import read_triage_choice, triage_job_spec
from sessions.stores.inbox import InboxItem, InboxOutcome, InboxState, InboxStore
from sessions.stores.jobs import JobSpec, JobStore, UnknownJobError

if TYPE_CHECKING:
    from agent.host.host import Host

log = logging.getLogger(__name__)

_BATCH_SIZE = 100


@dataclass(frozen=True)
class _ItemDecision:
    """An item's next state, and the job to start with it."""

    state: InboxState
    outcome: InboxOutcome
    job: JobSpec | None = None


async def dispatch_inbox(host: "Host") -> None:
    """Decide what becomes of each new item, and of each whose triage has ended.

    With nothing to do, this is one indexed read. It raises ConfigError while the user's settings are wrong,
    and LedgerError. The items then wait.
    """
    inbox = InboxStore(host.ledger)
    while items := await inbox.unsorted(_BATCH_SIZE):
        webhooks = (await host.settings()).settings.webhooks
        for item in items:
            decision = await _decide_or_fail(host, item, webhooks)
            await inbox.set_state(item, decision.state, decision.outcome, decision.job)


async def _decide_or_fail(host: "Host", item: InboxItem, webhooks: Webhooks) -> _ItemDecision:
    """Decide on an item. Any error becomes the state "failed", so that no item holds up the rest."""
    try:
        if item.route not in webhooks:
            raise AgentError(f"There is no [webhooks.{item.route}] in {host.home.config} any more.")
        return await _decide(host, item, webhooks[item.route])
    except UnknownJobError:
        reason = "Its triage job was deleted."
    except EXPECTED_ERRORS as error:
        reason = str(error).strip()
    except Exception as error:
        log.exception("Sorting %s failed", item.id)
        reason = str(unexpected_error(error))
    return _ItemDecision("failed", InboxOutcome(reason=reason, triage=item.job))


async def _decide(host: "Host", item: InboxItem, webhook: Webhook) -> _ItemDecision:
    """Choose the item's rule and make that rule's job, or start a triage job if a model has to choose."""
    content = await InboxStore(host.ledger).content(item.id)
    if content is None:
        raise AgentError("The stored item is damaged.")
    rules = await asyncio.to_thread(matching_rules, webhook.rules, content)

    if item.job:  # Its triage job has ended.
        triage_job = await JobStore(host.ledger).get(item.job)
        rule_name, reason = await asyncio.to_thread(read_triage_choice, triage_job, item.outcome.offered)
        if rule_name and rule_name not in rules:
            raise AgentError(f"Triage chose the rule {rule_name}, which has been changed since.")
    elif any(rule.when for rule in rules.values()):
        spec = await triage_job_spec(host, rules, item_as_resource(item, content))
        return _ItemDecision("triage", InboxOutcome(offered=tuple(rules)), spec)
    else:
        rule_name = next(iter(rules), None)
        reason = "" if rules else "No rule fits."

    outcome = InboxOutcome(rule=rule_name, reason=reason, triage=item.job)
    if rule_name is None or rules[rule_name].ignore:
        return _ItemDecision("ignored", outcome)
    try:
        spec = await job_spec_for_rule(host, rules[rule_name], [item_as_resource(item, content)])
    except AgentError as error:
        return _ItemDecision("failed", outcome.model_copy(update={"reason": str(error)}))
    return _ItemDecision("job", outcome, spec)
