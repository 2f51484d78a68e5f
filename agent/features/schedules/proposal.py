"""Makes a schedule that the agent has thought of into a question for the user."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from agent.base.errors import BadRequestError
from agent.commands.parsing import split_command
from agent.features.schedules.display import describe_timing, job_terms, local_iso
from agent.features.schedules.when.next_times import next_time
from agent.features.schedules.when.parser import parse_timing
from agent.runtime.feature import FeatureContext
from agent.session.job_specs import spec_from_session
from sessions.ledger.entries import Reply
from sessions.ledger.ledger import Ledger
from sessions.ledger.values import Text
from sessions.stores.schedules import ScheduleSpec, ScheduleStore
from tools.base.errors import ToolError
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import ToolAction, ToolCard
from tools.policy.effects import ScheduleWork
from tools.policy.verdicts import strictest


@dataclass(frozen=True)
class ScheduleProposer:
    session: FeatureContext
    ledger: Ledger
    environ: Mapping[str, str]
    check_skills: Callable[[Sequence[str]], Awaitable[tuple[str, ...]]]

    async def propose(self, when: str, task: str, skills: Sequence[str]) -> ToolAction:
        session = self.session
        if split_command([Text(text=task)])[0]:
            raise ToolError("The prompt may not begin with a slash command. Say the task in words.")
        options = session.options.model_copy(update={"mode": session.toolbox.gate().mode})
        try:
            timing = await asyncio.to_thread(parse_timing, when, _time_of_call(session), self.environ)
            job = spec_from_session(options, task, await self.check_skills(skills))
        except BadRequestError as error:
            raise ToolError(str(error)) from error

        async def run() -> ToolOutcome:
            if (due := next_time(timing, datetime.now(UTC))) is None:
                raise ToolError("Its time passed while it waited for approval, so nothing was scheduled.")
            mode = strictest(
                options.mode, session.toolbox.gate().mode
            )  # the user may have changed it meanwhile
            held = job.model_copy(update={"options": job.options.model_copy(update={"mode": mode})})
            added = await ScheduleStore(self.ledger.database).add(ScheduleSpec(timing=timing, job=held), due)
            return ToolOutcome(
                f"Scheduled as {added.id}: {describe_timing(timing)}. "
                f"It first runs at {local_iso(due, timing.zone)}, "
                f"if `talaria worker` is running. `talaria schedules remove {added.id}` ends it."
            )

        # The prompt comes last, so that no line of it can pass for one of the terms.
        terms = [
            f"{label}: {value}"
            for label, value in {"When": describe_timing(timing), **job_terms(job)}.items()
        ]
        card = ToolCard(
            f"Schedule: {job.prompt.summary()}", "other", code="\n".join([*terms, "Prompt:", task])
        )
        reason = f"This will run with nobody watching, in {options.mode} mode, and outlasts this session."
        return ToolAction(card, (ScheduleWork(reason),), run)


def _time_of_call(session: FeatureContext) -> datetime:
    """A parked job prepares its call again, and "in 2 hours" must still mean what the user was shown."""
    replies = (
        stored for stored in reversed(session.journal.history.branch) if isinstance(stored.entry, Reply)
    )
    return next((datetime.fromisoformat(stored.time) for stored in replies), datetime.now(UTC))
