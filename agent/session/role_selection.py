"""The role that a session plays in a turn, and what its system prompt says about roles."""

from agent.config.load import LoadedSettings
from agent.config.roles import Role
from agent.runtime.feature import FeatureContext, PromptSection
from agent.runtime.prompt.texts import SUBAGENT_INSTRUCTIONS
from agent.subagents.role_finder import RoleFinder
from agent.subagents.role_library import RoleLibrary
from agent.transcript.events import Notice


class RoleSelector:
    """Roles are read afresh at each use, so that an edit counts at once."""

    def __init__(self, session: FeatureContext, finder: RoleFinder, subagent_role: Role | None) -> None:
        """A subagent is given its role by its parent. Any other session names one in its options."""
        self._session = session
        self._finder = finder
        self._subagent_role = subagent_role
        self._reported_problems: set[str] = set()
        self._has_custom_roles = False

    def check_files(self) -> None:
        """Find out whether the user or the project has roles or crews of their own. This blocks."""
        session = self._session
        folder = session.toolbox.project.folder if self._subagent_role else session.options.cwd
        self._has_custom_roles = self._finder.has_custom_roles(folder)

    async def library(self) -> RoleLibrary:
        loaded = LoadedSettings(self._session.settings, is_trusted=self._session.is_trusted)
        return await self._finder.library(loaded, self._session.toolbox.project.folder)

    async def current_role(self) -> Role:
        if self._subagent_role:
            return self._subagent_role
        name = self._session.options.role
        if not name:
            return Role()
        return (await self.library()).role(name)

    async def prompt_sections(self, role: Role) -> list[PromptSection]:
        """One section describes `role`, and one lists the custom roles that the model can delegate to."""
        menu = ""
        if "delegate" in self._session.toolbox.tools and self._has_custom_roles:
            library = await self.library()
            menu = library.menu()
            if not self._subagent_role:
                self._report_problems(library)

        paragraphs = [SUBAGENT_INSTRUCTIONS] if self._subagent_role else []
        if instructions := role.instructions():
            paragraphs.append(instructions)
        return [PromptSection("your role", "\n\n".join(paragraphs)), PromptSection("other roles", menu)]

    def _report_problems(self, library: RoleLibrary) -> None:
        for problem in library.problems.values():
            if problem not in self._reported_problems:
                self._reported_problems.add(problem)
                self._session.notify(Notice("warning", "A role or crew was left out", problem))
