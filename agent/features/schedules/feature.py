"""The tool by which the agent proposes a schedule."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from pydantic import Field

from agent.runtime.feature import Feature, FeatureContext, Toolset
from sessions.ledger.ledger import Ledger
from tools.contract.tool import Parameters, Tool, ToolAction, ToolContext

_DESCRIPTION = (
    "Propose that a prompt be run later or repeatedly, which the user must approve. Each run is a new, "
    "unattended session with this one's folder, model and mode, and knows nothing of this conversation."
)


class ProposeSchedule(Parameters):
    when: str = Field(
        description='Cron, or words such as "every weekday at 9am", "in 2 hours" or "2030-03-01 17:30". '
        "In the user's time zone, unless it ends in one such as Europe/Berlin"
    )
    prompt: str = Field(description="The whole task")
    skills: tuple[str, ...] = Field((), description="Names of skills that each run is given")


class SchedulesFeature(Feature):
    def __init__(
        self,
        session: FeatureContext,
        ledger: Ledger,
        environ: Mapping[str, str],
        check_skills: Callable[[Sequence[str]], Awaitable[tuple[str, ...]]],
    ) -> None:
        super().__init__(session)
        self._ledger = ledger
        self._environ = environ
        self._check_skills = check_skills
        tool = Tool("propose_schedule", _DESCRIPTION, ProposeSchedule, self._prepare)
        self._toolsets = (Toolset("schedules", "run a prompt later or regularly", (tool,)),)

    def toolsets(self) -> Sequence[Toolset]:
        return self._toolsets

    def for_subagent(self, session: FeatureContext) -> Feature:
        return Feature(session)

    async def _prepare(self, call: ProposeSchedule, context: ToolContext) -> ToolAction:
        from agent.features.schedules.proposal import ScheduleProposer  # Few sessions need the parsers.

        proposer = ScheduleProposer(self.session, self._ledger, self._environ, self._check_skills)
        return await proposer.propose(call.when, call.prompt, call.skills)
