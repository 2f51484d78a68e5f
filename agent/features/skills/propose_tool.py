"""The propose_skill tool. Nothing is written before the user has seen the diff and agreed."""

from collections.abc import Callable

from agent.config.home import Home
from agent.features.skills.folders import SkillLocations
from agent.features.skills.library import SkillLibrary
from agent.features.skills.propose_parameters import ProposeSkill
from agent.runtime.feature import FeatureContext
from sessions.ledger.ledger import Ledger
from tools.contract.tool import Tool, ToolAction, ToolContext

_DESCRIPTION = (
    "Propose a new skill, or a change to one: instructions for a kind of task, which later sessions load. "
    "The user sees the diff and decides. What you leave out stays as it is."
)


def propose_tool(
    session: FeatureContext,
    home: Home,
    ledger: Ledger,
    get_locations: Callable[[], SkillLocations],
    get_library: Callable[[], SkillLibrary],
) -> Tool[ProposeSkill]:
    """Make the tool. It is given functions because the locations and the library change during a session."""

    async def prepare(call: ProposeSkill, context: ToolContext) -> ToolAction:
        from agent.features.skills.proposal import prepare_proposal  # Few sessions propose a skill.

        return await prepare_proposal(call, context, session, home, ledger, get_locations(), get_library())

    return Tool("propose_skill", _DESCRIPTION, ProposeSkill, prepare)
