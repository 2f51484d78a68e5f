"""`/permissions`: what is allowed without asking, and taking it back."""

import asyncio

from agent.base.errors import BadRequestError
from agent.base.markdown import bullet_list, inline_code
from agent.runtime.toolbox.toolbox import Toolbox
from agent.transcript.journal import Journal
from sessions.ledger.entries import Revoked
from tools.policy.permissions import Grant

_MOST_LISTED = 500
_FROM_CONFIG = {
    "allow": "Allow",
    "network": "Allow the network",
    "ask": "Ask",
    "deny": "Deny",
    "allow_tools": "Allow the tool",
    "deny_tools": "Deny the tool",
}


async def answer_permissions(argument: str, journal: Journal, toolbox: Toolbox) -> str:
    backend = toolbox.workspace.backend
    grants: list[Grant | str] = [*await asyncio.to_thread(toolbox.project.grants, backend)]
    grants += sorted(journal.history.grants)
    match argument.lower().split():
        case [] | ["list"]:
            return await _listing(grants, toolbox)
        case ["revoke", "all"]:
            revoked = grants
        case ["revoke", *numbers] if numbers and set(numbers) <= {str(n + 1) for n in range(len(grants))}:
            revoked = [grants[int(number) - 1] for number in numbers]
        case _:
            raise BadRequestError(f"There are {len(grants)} grants, which `/permissions` lists by number.")
    await asyncio.to_thread(
        toolbox.project.update_grants, backend, lambda kept: [g for g in kept if g not in revoked]
    )
    await journal.record(Revoked(grants=tuple(grant for grant in revoked if isinstance(grant, str))))
    return (
        bullet_list("Revoked:", list(map(_describe, revoked)), _MOST_LISTED) or "There was nothing to revoke."
    )


async def _listing(grants: list[Grant | str], toolbox: Toolbox) -> str:
    sandboxing, permissions = await toolbox.workspace.sandboxing(), toolbox.settings.permissions
    sandbox = (
        f"Sandbox: {sandboxing.name}."
        if sandboxing.name
        else f"No sandbox: {inline_code(sandboxing.why_not)}."
    )
    numbered = [f"{number}. {_describe(grant)}" for number, grant in enumerate(grants[:_MOST_LISTED], 1)]
    rules = [
        f"{label}: {inline_code(rule)}"
        for key, label in _FROM_CONFIG.items()
        for rule in getattr(permissions, key)
    ]
    sections = [
        f"Mode: {toolbox.gate().mode}. Backend: {toolbox.workspace.backend}. {sandbox}",
        "\n".join(["You have allowed:", "", *numbered])
        if grants
        else 'You have not answered "always" to anything.',
        "`/permissions revoke N` or `/permissions revoke all` takes that back." * bool(grants),
        bullet_list("From config.toml:", rules, _MOST_LISTED),
    ]
    return "\n\n".join(filter(None, sections))


def _describe(grant: Grant | str) -> str:
    if isinstance(grant, str):
        return f"{'all edits' if grant == 'edits' else inline_code(grant)}, in this session"
    terms = " exactly" * bool(grant.exact) + " with the network" * grant.network_only
    return f"{inline_code(grant.text)}{terms}, in this project"
