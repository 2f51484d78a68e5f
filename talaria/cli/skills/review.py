"""`talaria skills review`."""

import asyncio
import signal
from collections.abc import Sequence
from typing import Literal

from agent.base.errors import BadRequestError
from agent.features.skills.bundle import Bundle, BundleFile, SkillError, describe_difference
from agent.features.skills.revision import Revision
from agent.host.host import Host
from sessions.stores.proposals import Proposal, ProposalStore
from talaria.cli.skills.common import answer_to, require_user, show, show_rows, warn
from talaria.terminal.command_runner import DONE, FAILED
from tools.base.errors import ToolError

Decision = Literal["approved", "rejected"]

_ANSWERS: dict[str, Decision] = {"y": "approved", "yes": "approved", "n": "rejected", "no": "rejected"}


async def review(host: Host, approve: Sequence[str], reject: Sequence[str], *, as_json: bool) -> int:
    store = ProposalStore(host.ledger.database)
    pending = {each.id: each for each in await store.pending("skill")}
    if unknown := [each for each in (*approve, *reject) if each not in pending]:
        raise BadRequestError(f"No proposal {unknown[0][:40]!r} waits. `talaria skills review` shows them.")
    if set(approve) & set(reject):
        raise BadRequestError("A proposal cannot be both approved and rejected.")
    chosen: dict[str, Decision] = dict.fromkeys(approve, "approved")
    chosen.update(dict.fromkeys(reject, "rejected"))
    if chosen:
        done = [await _decide(host, pending[each], chosen[each], is_quiet=as_json) for each in chosen]
        if as_json:
            show_rows([_row(await store.get(each) or pending[each]) for each in chosen], [], "", as_json=True)
        return DONE if all(done) else FAILED
    if as_json or not pending:
        show_rows([*map(_row, pending.values())], [], "No proposal waits.", as_json=as_json)
        return DONE
    signal.signal(signal.SIGINT, signal.default_int_handler)  # the loop's own would wait for an answer
    done = []
    for each in pending.values():
        show(f"{each.id}: the skill {each.subject} in {each.scope}", _difference(each))
        if decision := _ANSWERS.get(answer_to("Approve? [y] yes  [n] reject  [Enter] leave it:") or ""):
            done.append(await _decide(host, each, decision))
    return DONE if all(done) else FAILED


async def decide_skill(host: Host, proposal: Proposal, decision: Decision, by: str) -> str:
    """Says what came of it, or raises SkillError."""
    require_user(host.environ)
    revision, proposals = Revision.from_proposal(proposal), ProposalStore(host.ledger.database)

    def write(*_: object) -> None:
        for rewrite in reversed(revision.rewrites()):
            rewrite.write()

    try:
        if decision == "approved":
            await asyncio.to_thread(revision.rewrites)
            await asyncio.to_thread(revision.keep_version, host.home)
        apply = write if decision == "approved" else None
        if not await proposals.decide(proposal.id, decision, by, apply):
            raise SkillError("It has been decided elsewhere.")
    except (SkillError, ToolError, OSError) as error:
        raise SkillError(f"{proposal.id} was not {decision}. {error}") from error
    return f"{decision.capitalize()} {proposal.id}, for the skill {proposal.subject}."


async def _decide(host: Host, proposal: Proposal, decision: Decision, *, is_quiet: bool = False) -> bool:
    try:
        outcome = await decide_skill(host, proposal, decision, "user in terminal")
    except SkillError as error:
        warn(str(error))
        return False
    if not is_quiet:
        show(outcome)
    return True


def _row(proposal: Proposal) -> dict[str, object]:
    about = {"id": proposal.id, "name": proposal.subject, "folder": proposal.scope, "status": proposal.status}
    return {
        **about,
        "session": proposal.session,
        "created": proposal.created,
        "diff": _difference(proposal),
    }


def _difference(proposal: Proposal) -> str:
    return describe_difference(*versions_in(proposal))


def versions_in(proposal: Proposal) -> tuple[Bundle, Bundle]:
    """The files that it changes, before and after."""
    revision = Revision.from_proposal(proposal)
    old: Bundle = {
        n: BundleFile(t.encode(errors="replace")) for n, t in revision.old.items() if t is not None
    }
    return old, {n: BundleFile(t.encode(errors="replace")) for n, t in revision.new.items()}
