"""The role that a session plays in a turn, and what its prompt says of that and of other roles."""

from typing import TYPE_CHECKING

from agent.config.roles import Role
from agent.config.settings import LoadedSettings
from agent.runtime.feature import FeatureContext, PromptSection
from agent.runtime.prompt.texts import SUBAGENT
from agent.transcript.events import Notice

if TYPE_CHECKING:
    from agent.subagents.role_library import RoleLibrary


class Casting:
    """Roles are read afresh at each use, so that an edit counts at once."""

    def __init__(self, seat: FeatureContext, given: Role | None) -> None:
        """A subagent is `given` its role."""
        self._seat, self._given = seat, given
        self._faults_told: set[str] = set()
        self._has_own = False  # roles or crews

    def look(self) -> None:
        """Before each turn. This blocks."""
        self._has_own = self._seat.outfitter.has_own_roles(
            self._seat.toolbox.project.folder if self._given else self._seat.options.cwd
        )

    async def library(self) -> "RoleLibrary":
        loaded = LoadedSettings(self._seat.settings, is_trusted=self._seat.is_trusted)
        return await self._seat.outfitter.library(loaded, self._seat.toolbox.project.folder)

    async def role(self) -> Role:
        name = self._seat.options.role
        return self._given or ((await self.library()).role(name) if name else Role())

    async def sections(self, role: Role) -> list[PromptSection]:
        seat, menu = self._seat, ""
        if "delegate" in seat.toolbox.tools and self._has_own:
            library = await self.library()
            menu = library.menu()
            for fault in () if self._given else library.faults.values():
                if fault not in self._faults_told:
                    self._faults_told.add(fault)
                    seat.tell(Notice("warning", "A role or crew was left out", fault))
        part = "\n\n".join(filter(None, [SUBAGENT * bool(self._given), role.briefing()]))
        return [PromptSection("your role", part), PromptSection("other roles", menu)]
