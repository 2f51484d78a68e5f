"""Approves or rejects a proposed change to a skill."""

import asyncio
from collections.abc import Mapping
from typing import Literal

from agent.features.skills.bundle import Bundle, BundleFile, SkillError
from agent.features.skills.revision import Revision
from agent.host.host import Host
from agent.services.user_only import require_user
from sessions.stores.proposals import Proposal, ProposalStore
from tools.base.errors import ToolError

SkillDecision = Literal["approved", "rejected"]


def require_user_for_skills(environ: Mapping[str, str]) -> None:
    require_user(environ, "changes skills", "Propose the change with propose_skill")


async def decide_skill(host: Host, proposal: Proposal, decision: SkillDecision, by: str) -> str:
    """Carry out the decision, and return a sentence that reports it. Raises SkillError."""
    require_user_for_skills(host.environ)
    revision = Revision.from_proposal(proposal)
    is_approved = decision == "approved"

    def write_files(*_: object) -> None:
        for rewrite in reversed(revision.rewrites()):
            rewrite.write()

    try:
        if is_approved:
            await asyncio.to_thread(revision.rewrites)  # This raises if the change no longer applies.
            await asyncio.to_thread(revision.keep_version, host.home)
        store = ProposalStore(host.ledger.database)
        if not await store.decide(proposal.id, decision, by, write_files if is_approved else None):
            raise SkillError("It has been decided elsewhere.")
    except (SkillError, ToolError, OSError) as error:
        raise SkillError(f"{proposal.id} was not {decision}. {error}") from error
    return f"{decision.capitalize()} {proposal.id}, for the skill {proposal.subject}."


def files_before_and_after(proposal: Proposal) -> tuple[Bundle, Bundle]:
    """The files that a proposal changes, as they are and as they would be."""
    revision = Revision.from_proposal(proposal)
    return _as_bundle(revision.old), _as_bundle(revision.new)


def _as_bundle(texts: Mapping[str, str | None]) -> Bundle:
    return {
        name: BundleFile(text.encode(errors="replace")) for name, text in texts.items() if text is not None
    }
