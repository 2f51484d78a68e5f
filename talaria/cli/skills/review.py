"""`talaria skills review`: approves or rejects the changes to skills that the agent has proposed."""

import signal
from collections.abc import Iterable, Sequence

from agent.base.errors import BadRequestError
from agent.features.skills.bundle import SkillError, describe_difference
from agent.host.host import Host
from agent.services.review.skills import SkillDecision, decide_skill, files_before_and_after
from sessions.stores.proposals import Proposal, ProposalStore
from talaria.cli.skills.common import print_lines, read_answer
from talaria.terminal.approver import TERMINAL_USER
from talaria.terminal.command_runner import DONE, FAILED
from talaria.terminal.output import print_json, print_status, print_warning

_ANSWERS: dict[str, SkillDecision] = {"y": "approved", "yes": "approved", "n": "rejected", "no": "rejected"}


async def review(host: Host, approve: Sequence[str], reject: Sequence[str], *, as_json: bool) -> int:
    """Decide the proposals with the given ids, or else ask about each one. Returns the exit code."""
    store = ProposalStore(host.ledger.database)
    pending = {proposal.id: proposal for proposal in await store.pending("skill")}
    for proposal_id in (*approve, *reject):
        if proposal_id not in pending:
            raise BadRequestError(
                f"No proposal {proposal_id[:40]!r} waits. `talaria skills review` shows them."
            )
    if set(approve) & set(reject):
        raise BadRequestError("A proposal cannot be both approved and rejected.")

    decisions: dict[Proposal, SkillDecision] = {pending[proposal_id]: "approved" for proposal_id in approve}
    decisions.update({pending[proposal_id]: "rejected" for proposal_id in reject})
    if decisions:
        return await _decide_all(host, decisions, as_json=as_json)

    if as_json:
        print_json([_proposal_json(proposal) for proposal in pending.values()])
        return DONE
    if not pending:
        print_status("No proposal waits.")
        return DONE
    return await _ask_about_each(host, pending.values())


async def _decide_all(host: Host, decisions: dict[Proposal, SkillDecision], *, as_json: bool) -> int:
    exit_codes = [
        await _decide(host, proposal, decision, is_quiet=as_json) for proposal, decision in decisions.items()
    ]
    if as_json:
        store = ProposalStore(host.ledger.database)
        decided = [await store.get(proposal.id) or proposal for proposal in decisions]
        print_json([_proposal_json(proposal) for proposal in decided])
    return max(exit_codes)


async def _ask_about_each(host: Host, proposals: Iterable[Proposal]) -> int:
    # The event loop's own handler of Ctrl-C would wait until the question is answered.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    exit_codes = []
    for proposal in proposals:
        print_lines(f"{proposal.id}: the skill {proposal.subject} in {proposal.scope}", _diff(proposal))
        answer = read_answer("Approve? [y] yes  [n] reject  [Enter] leave it:")
        if decision := _ANSWERS.get(answer or ""):
            exit_codes.append(await _decide(host, proposal, decision))
    return max(exit_codes, default=DONE)


async def _decide(host: Host, proposal: Proposal, decision: SkillDecision, *, is_quiet: bool = False) -> int:
    """Carry out one decision, print what came of it, and return the exit code."""
    try:
        outcome = await decide_skill(host, proposal, decision, TERMINAL_USER)
    except SkillError as error:
        print_warning(str(error))
        return FAILED
    if not is_quiet:
        print_lines(outcome)
    return DONE


def _proposal_json(proposal: Proposal) -> dict[str, object]:
    return {
        "id": proposal.id,
        "name": proposal.subject,
        "folder": proposal.scope,
        "status": proposal.status,
        "session": proposal.session,
        "created": proposal.created,
        "diff": _diff(proposal),
    }


def _diff(proposal: Proposal) -> str:
    before, after = files_before_and_after(proposal)
    return describe_difference(before, after)
