"""A session's skills and command files."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path

from agent.base.errors import BadRequestError
from agent.base.markdown import bullet_list, escape_markdown, inline_code
from agent.commands.builtin import COMMANDS
from agent.config.home import Home
from agent.features.skills import prompt_text
from agent.features.skills.document import shorten
from agent.features.skills.folders import SkillLocations, real_path
from agent.features.skills.library import Skill, SkillLibrary, check_skill_names, load_library
from agent.features.skills.propose_tool import propose_tool
from agent.features.skills.tool import skill_tool
from agent.runtime.feature import Feature, FeatureContext, PromptSection, Toolset
from agent.runtime.slash_command import Command, Expansion
from agent.transcript.events import Notice
from sessions.ledger.entries import Note, Prompt, Reply, Result
from sessions.ledger.ledger import Ledger
from sessions.ledger.values import ToolCall
from tools.contract.tool import ToolAction
from tools.policy.effects import Write

_ABOUT = "propose a new or changed skill"
_MOST_NAMED = 10


class SkillsFeature(Feature):
    def __init__(
        self,
        session: FeatureContext,
        home: Home,
        environ: Mapping[str, str],
        ledger: Ledger,
        lender: "SkillsFeature | None" = None,
    ) -> None:
        """A subagent has its parent's skills, and proposes none."""
        super().__init__(session)
        self._home = home
        self._environ = environ
        self._ledger = ledger
        self._root: SkillsFeature = lender._root if lender else self
        self._library = SkillLibrary()
        self._menu = ""
        self._left_out: list[str] = []
        self._reader = skill_tool(self._root._site, lambda: self._root._library)
        self._proposers = (
            [] if lender else [propose_tool(session, home, ledger, self._site, lambda: self._library)]
        )

    def for_subagent(self, session: FeatureContext) -> Feature:
        return SkillsFeature(session, self._home, self._environ, self._ledger, self)

    async def load(self) -> Sequence[Path]:
        if self._root is not self:
            return ()
        site, known = self._site(), self._library.problems
        library = self._library = await asyncio.to_thread(load_library, site)
        self.session.toolbox.gate_context.skill_folders[:] = library.readable_paths
        if faults := [fault for fault in library.problems if fault not in known]:
            self.session.notify(
                Notice("warning", "Some skills or commands were left out", _some(faults, "\n"))
            )
        self._menu, left_out = prompt_text.menu(library.for_model(), site.settings.skills.prompt_bytes)
        if left_out and not self._left_out:
            detail = f"The model must search for {_some(left_out, ', ')}. Raise skills.prompt_bytes."
            self.session.notify(Notice("info", "Not every skill is listed in the prompt", detail))
        self._left_out = left_out
        return library.watched_paths

    def toolsets(self) -> Sequence[Toolset]:
        readers = [self._reader] * bool(self._root._menu)
        return [
            Toolset("skills", _ABOUT, readers, is_on_demand=False),
            Toolset("skills", _ABOUT, self._proposers),
        ]

    def sections(self) -> Sequence[PromptSection]:
        return [PromptSection("skills", self._root._menu * (self._reader.name in self.session.toolbox.tools))]

    def commands(self) -> Sequence[Command]:
        library = self._library
        if not (library.skills or library.commands or library.problems):
            return ()
        listing = Command("skills", "List the skills and command files", run=self._list)
        return [listing, *(self._command(skill, _slash_name(skill)) for skill in self._for_user())]

    async def find_command(self, name: str) -> Command | None:
        """`skill:NAME` and `command:NAME` reach one whose plain name something else has taken."""
        long = [skill for skill in self._for_user() if name == f"{skill.source.kind}:{skill.name}"]
        if not long:
            return await super().find_command(name)
        # A command file skill/NAME.md is spelled the same. A project's must not stand in for the user's.
        rivals = [*long, *(skill for skill in self._for_user() if skill.name == name)]
        return self._command(min(rivals, key=lambda skill: skill.source.scope != "user"), name)

    async def checked_names(self, names: Sequence[str]) -> tuple[str, ...]:
        """`names` in their usual spelling. Raises BadRequestError if one is no skill."""
        return await check_skill_names(self._site(), names)

    async def add_skills(self, prompt: Prompt, names: Sequence[str]) -> Prompt:
        """`prompt` with these skills before its words. Raises BadRequestError."""
        if missing := [name for name in names if name not in self._library.skills]:
            raise BadRequestError(f"The skill {missing[0]} is gone. `talaria skills list` shows the others.")
        texts = [(await self._expand(self._library.skills[name], "")).text for name in names]
        own = prompt.expansion or prompt.model_copy(update={"parts": prompt.parts[:1]}).text()
        skills = tuple(dict.fromkeys([*names, *prompt.skills]))
        return prompt.model_copy(update={"expansion": "\n\n".join([*texts, own]), "skills": skills})

    async def notes_for_model(self) -> Sequence[Note]:
        """A note that names a source outlives compaction, which a tool's result does not."""
        conversation, skills = self.session.journal.history.conversation, self._root._library.skills
        latest = takewhile(lambda entry: not isinstance(entry, Reply), reversed(conversation.entries))
        names = {name for entry in latest if isinstance(entry, Prompt | Result) for name in entry.skills}
        return [
            Note(text=_reminder(skills[name]), sources=(str(skills[name].path),))
            for name in sorted(names & skills.keys())
            if str(skills[name].path) not in conversation.sources
        ]

    async def reason_to_block(self, call: ToolCall, action: ToolAction) -> str:
        """Undo does not reach the user's own skills, and in full mode nothing would ask."""
        paths = [effect.path for effect in action.effects if isinstance(effect, Write)]
        if not paths or not self.session.toolbox.workspace.is_local:
            return ""
        places, root = self.session.toolbox.gate().classifier, self._root
        if not (outside := [path for path in paths if not places.is_inside(path)]):
            return ""
        shelves = [s.folder for s in root._site().source_folders() if (s.kind, s.scope) == ("skill", "user")]
        folders = await asyncio.to_thread(lambda: [real_path(folder) for folder in shelves])
        folders += [skill.folder for skill in root._library.skills.values() if skill.source.scope == "user"]
        if any(path.is_relative_to(f) or f.is_relative_to(path) for path in outside for f in folders):
            return "The user's skills change only through propose_skill, which asks and keeps a version."
        return ""

    def _site(self) -> SkillLocations:
        session = self.session
        return SkillLocations(
            self._home, self._environ, Path(session.options.cwd), session.is_trusted, session.settings
        )

    def _for_user(self) -> list[Skill]:
        every = (*self._library.skills.values(), *self._library.commands.values())
        return [skill for skill in every if skill.document.is_for_user]

    def _command(self, skill: Skill, name: str) -> Command:
        description, hint = shorten(skill.document.description, 200), skill.document.hint or "[request]"
        return Command(name, description, hint, expand=partial(self._expand, skill))

    async def _expand(self, skill: Skill, argument: str) -> Expansion:
        site, is_local = self._site(), self.session.toolbox.workspace.is_local
        try:
            text = await asyncio.to_thread(
                lambda: prompt_text.text_of(
                    skill, site.path_classifier(), is_local=is_local, argument=argument
                )
            )
        except OSError as error:
            raise BadRequestError(
                f"Cannot read {inline_code(str(error.filename))}: {error.strerror}."
            ) from error
        if not text.strip():
            raise BadRequestError("It needs some text after its name.")
        return Expansion(text, (skill.name,) * (skill.source.kind == "skill"))

    async def _list(self, argument: str) -> str:
        def lines(skills: dict[str, Skill]) -> list[str]:
            return [
                f"{inline_code(name)} ({skill.source.scope}): {escape_markdown(shorten(skill.document.description, 200))}"
                for name, skill in sorted(skills.items())
            ]

        sections = (
            bullet_list("Skills:", lines(self._library.skills), most=200),
            bullet_list("Command files:", lines(self._library.commands), most=200),
            bullet_list("Left out:", [*map(escape_markdown, self._library.problems)]),
        )
        return "\n\n".join(filter(None, sections))


def _slash_name(skill: Skill) -> str:
    return f"{skill.source.kind}:{skill.name}" if skill.name in (*COMMANDS, "skills") else skill.name


def _reminder(skill: Skill) -> str:
    how = "load it again" if skill.document.is_for_model else f"read {skill.path}"
    return f"The skill {skill.name} is in use. If you need it once its text has been compacted away, {how}."


def _some(texts: Sequence[str], between: str) -> str:
    more = [f"and {len(texts) - _MOST_NAMED:,} more (see /skills)"] * (len(texts) > _MOST_NAMED)
    return between.join([*texts[:_MOST_NAMED], *more])
