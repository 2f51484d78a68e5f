"""`talaria memory review`: approves or rejects what the agent has proposed to remember."""

import sys
import textwrap
from collections.abc import Sequence
from dataclasses import asdict

from agent.base.errors import AgentError, BadRequestError
from agent.features.memory.manager import format_memory_diff, memory_edit_title
from agent.host.host import Host
from agent.services.review.memory import decide_memory, require_user_for_memory
from agent.transcript.frontend import Question
from agent.transcript.visible_text import visible
from sessions.stores.memories import MemoryEditError, edit_from_proposal, project_of_scope
from sessions.stores.proposals import Proposal, ProposalStore
from talaria.cli.memory.scopes import open_manager, pending_proposals, print_rows_as_json, scopes_in_view
from talaria.terminal.approver import TERMINAL_USER, TerminalApprover
from talaria.terminal.command_runner import DONE, FAILED
from talaria.terminal.output import Printer, print_warning

_APPROVING_ANSWERS = ("approve", "y", "yes")
_REJECTING_ANSWERS = ("reject", "n", "no")
_DIFF_STYLES = {"  +": "green", "  -": "red"}


async def review_proposals(host: Host, *, everywhere: bool, as_json: bool) -> int:
    """Ask about each waiting proposal, or list them if there is no terminal. Returns the exit code."""
    proposals = await pending_proposals(host, await scopes_in_view(host, everywhere=everywhere))
    if as_json:
        print_rows_as_json([asdict(proposal) for proposal in proposals])
        return DONE

    printer = Printer(sys.stderr)
    if not proposals:
        hint = "" if everywhere else " here. --all looks in every project"
        printer.line(f"No proposal waits{hint}.")
        return DONE

    approver = TerminalApprover(printer)
    if not approver.can_ask:
        print(visible("\n".join(map(_describe_proposal, proposals))))
        printer.line("Decide with `talaria memory review --approve ID` or `--reject ID`.")
        return DONE

    require_user_for_memory(host.environ)
    exit_codes = [await _ask_and_decide(host, proposal, printer, approver) for proposal in proposals]
    return max(exit_codes)


async def decide_by_id(host: Host, approved: Sequence[str], rejected: Sequence[str], *, as_json: bool) -> int:
    """Decide the proposals with these ids, without asking. Returns the exit code."""
    require_user_for_memory(host.environ)
    store = ProposalStore(host.ledger.database)
    decisions = {await _find_proposal(store, proposal_id): True for proposal_id in approved}
    for proposal_id in rejected:
        proposal = await _find_proposal(store, proposal_id)
        if decisions.get(proposal):
            raise BadRequestError(f"{proposal.id} cannot be both approved and rejected.")
        decisions[proposal] = False

    exit_codes = [
        await _decide(host, proposal, is_approved=is_approved, is_quiet=as_json)
        for proposal, is_approved in decisions.items()
    ]
    if as_json:
        decided = [await store.get(proposal.id) or proposal for proposal in decisions]
        print_rows_as_json([asdict(proposal) for proposal in decided])
    return max(exit_codes)


async def _find_proposal(store: ProposalStore, proposal_id: str) -> Proposal:
    proposal = await store.get(proposal_id.strip().lower())
    if proposal is None or proposal.kind != "memory":
        raise AgentError(f"No proposal has the id {proposal_id!r}. `talaria memory review --all` shows them.")
    return proposal


async def _ask_and_decide(
    host: Host, proposal: Proposal, printer: Printer, approver: TerminalApprover
) -> int:
    for line in _describe_proposal(proposal).split("\n"):
        printer.line(line, _DIFF_STYLES.get(line[:3], "bold"))
    typed = await approver.ask(Question(proposal.id, "", ("Approve", "Reject", "Decide later")))
    answer = (typed or "").lower()
    if answer not in _APPROVING_ANSWERS + _REJECTING_ANSWERS:
        printer.line("It goes on waiting.")
        return DONE
    return await _decide(host, proposal, is_approved=answer in _APPROVING_ANSWERS, is_quiet=False)


async def _decide(host: Host, proposal: Proposal, *, is_approved: bool, is_quiet: bool) -> int:
    """Carry out one decision, print what came of it, and return the exit code."""
    try:
        manager = await open_manager(host, proposal.scope)
        outcome = await decide_memory(host, manager, proposal, TERMINAL_USER, is_approved=is_approved)
    except MemoryEditError as error:
        print_warning(str(error))
        return FAILED
    if not is_quiet:
        print(visible(outcome))
    return DONE


def _describe_proposal(proposal: Proposal) -> str:
    """A heading that says what is proposed and when, above the indented diff."""
    heading = f"{proposal.id}  {memory_edit_title(edit_from_proposal(proposal))}"
    if project := project_of_scope(proposal.scope):
        heading += f" of {project}"
    origin = f"proposed {proposal.created[:10]} in session {(proposal.session or '')[:8]}"
    diff = textwrap.indent(format_memory_diff(proposal.old, proposal.new), "  ")
    return f"{heading} ({origin})\n{diff}"
