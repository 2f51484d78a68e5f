"""The propose_skill tool. Nothing is written before the user has seen the diff and agreed."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field

from agent.base.errors import AgentError, ConfigError
from agent.config.home import Home
from agent.features.skills.bundle import is_safe_path
from agent.features.skills.document import (
    MAIN_FILE_NAME,
    MAX_FILE_BYTES,
    is_main_file,
    normalize_name,
    parse_document,
    rewrite_document,
)
from agent.features.skills.folders import Scope, SkillLocations, is_secret_name, real_path
from agent.features.skills.library import SkillLibrary
from agent.features.skills.revision import Revision, Rewrite, read_skill_text
from agent.runtime.feature import FeatureContext
from sessions.ledger.ledger import Ledger
from sessions.stores.proposals import Proposal, ProposalStore
from tools.base.cancellation import uninterrupted
from tools.base.errors import ToolError
from tools.base.line_endings import with_newlines
from tools.builtin.save_action import diff_for_card
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import FileLocation, Parameters, Tool, ToolAction, ToolCard, ToolContext
from tools.documents.placeholders import refuse_placeholders
from tools.policy.effects import SaveKnowledge

_DESCRIPTION = (
    "Propose a new skill, or a change to one: instructions for a kind of task, which later sessions load. "
    "The user sees the diff and decides. What you leave out stays as it is."
)


class SkillFile(Parameters):
    path: str = Field(description="Within the skill, as in scripts/check.py")
    content: str = Field(max_length=MAX_FILE_BYTES // 4)


class ProposeSkill(Parameters):
    name: str = Field(pattern=r"\w", max_length=64)
    description: str | None = Field(None, max_length=1024, description="What it does, and when to use it")
    body: str | None = Field(None, description="All of its instructions, in Markdown, with no front matter")
    files: list[SkillFile] = Field([], max_length=20, description="Scripts or references to add or replace")
    scope: Scope = Field("project", description="For a new skill. user means in every project")


def propose_tool(
    session: FeatureContext,
    home: Home,
    ledger: Ledger,
    site: Callable[[], SkillLocations],
    library: Callable[[], SkillLibrary],
) -> Tool[ProposeSkill]:
    async def prepare(call: ProposeSkill, context: ToolContext) -> ToolAction:
        with _as_tool_error():
            revision = await asyncio.to_thread(_revision, call, site(), library())
            await asyncio.to_thread(revision.rewrites)  # fail before the user is asked, not after
        offer = _Offer(revision, session, context, home, ledger)
        await offer.refuse_if_unsaved()
        return await asyncio.to_thread(offer.action)

    return Tool("propose_skill", _DESCRIPTION, ProposeSkill, prepare)


@contextmanager
def _as_tool_error() -> Iterator[None]:
    try:
        yield
    except AgentError as error:
        raise ToolError(f"{error} Nothing was written.") from error


def _revision(call: ProposeSkill, site: SkillLocations, library: SkillLibrary) -> Revision:
    name, places = normalize_name(call.name), site.path_classifier()
    if known := library.skills.get(name):
        folder, main = known.folder, known.path.name
    else:
        folder, main = real_path(site.folder_for_new_skills(call.scope) / name), MAIN_FILE_NAME
        if not name or name in library.commands:
            raise ToolError("A skill cannot have that name, or a command file has it. Choose another.")
        if call.scope == "project" and not folder.is_relative_to(places.folders.cwd):
            raise ToolError(
                f"{site.folder_for_new_skills('project')} links out of the project. Tell the user."
            )
        if not (call.description and call.body):
            raise ToolError(f"There is no skill {name} yet, so give both description and body.")
    new = {file.path.removeprefix("./"): with_newlines(file.content) for file in call.files}
    for path in new:
        if (
            not is_safe_path(path)
            or is_main_file(path)
            or any(is_secret_name(p, places) for p in path.split("/"))
        ):
            raise ToolError(f"files cannot hold {path[:100]!r}. Give a plain path within the skill.")
        if any(other.startswith(f"{path}/") for other in new):
            raise ToolError(f"{path} cannot be both a file and a folder.")
    if call.description is not None or call.body is not None:
        new = {main: _main_text(call, name, (read_skill_text(folder, main) or "") * bool(known)), **new}
    old = {path: read_skill_text(folder, path) for path in new}
    if not (changed := [path for path in new if new[path] != old[path]]):
        raise ToolError("That would change nothing.")
    for path in changed:
        refuse_placeholders(old[path] or "", new[path])
        _refuse_invisible(path, old[path] or "", new[path])
    return Revision(name, folder, {p: old[p] for p in changed}, {p: new[p] for p in changed})


def _refuse_invisible(path: str, old: str, new: str) -> None:
    """The diff would not show it. Lines that the user has already are theirs."""
    from agent.base.invisible_characters import first_invisible_character

    added = set(new.split("\n")) - set(old.split("\n"))
    if unseen := first_invisible_character(" ".join([path, *sorted(added)]).replace("\t", " ")):
        raise ToolError(f"{path} would hold an invisible character, {unseen}. Write it without.")


def _main_text(call: ProposeSkill, name: str, old: str) -> str:
    if (body := call.body and with_newlines(call.body)) and body.lstrip().startswith("---\n"):
        raise ToolError("Leave the front matter out of body. It is written for you.")
    try:
        parse_document((text := rewrite_document(old, name, call.description, body)).encode(errors="replace"))
    except ConfigError as error:
        raise ToolError(f"The skill would not load: {error}.") from error
    return text


@dataclass(frozen=True)
class _Offer:
    revision: Revision
    session: FeatureContext
    context: ToolContext
    home: Home
    ledger: Ledger

    def action(self) -> ToolAction:
        revision, is_new = self.revision, not self.revision.folder.exists()
        diffs = tuple(
            diff_for_card(str(self._spelled(revision.folder / name)), revision.old[name], text)
            for name, text in revision.new.items()
        )
        title = f"{'Add' if is_new else 'Change'} the skill {revision.name}"
        card = ToolCard(title, "edit", tuple(FileLocation(diff.path) for diff in diffs), diffs)
        reason = f"Later sessions will follow this skill, which is kept in {revision.folder}."
        return ToolAction(card, (SaveKnowledge(reason),), self._run, self._set_aside)

    async def refuse_if_unsaved(self) -> None:
        for path in (self._spelled(self.revision.folder / name) for name in self.revision.new):
            if self._is_in_workspace(path):
                document = await self.context.documents.open(path)
                if document.comparison.state in ("unsaved", "conflict"):
                    raise ToolError(f"{path} has unsaved text in the editor. Ask the user to save it.")

    async def _run(self) -> ToolOutcome:
        await self.refuse_if_unsaved()
        with _as_tool_error():
            rewrites = await asyncio.to_thread(self.revision.rewrites)
            version = await asyncio.to_thread(self.revision.keep_version, self.home)
        await uninterrupted(self._write(rewrites))
        kept = f" What it was before is kept as version {version.number}." if version else ""
        return ToolOutcome(f"The skill {self.revision.name} is saved in {self.revision.folder}.{kept}")

    async def _write(self, rewrites: list[Rewrite]) -> None:
        context = self.context
        for each in reversed(rewrites):  # SKILL.md last, so that no session loads half of a new skill
            path = self._spelled(each.path)
            around = context.checkpoints.around_write(context.call_id, path, each.old, each.new)
            async with around if self._is_in_workspace(path) else nullcontext():
                await asyncio.to_thread(each.write)
        await self._store("approved")

    async def _set_aside(self, is_rejected: bool) -> str:
        proposal = await self._store("rejected" if is_rejected else None)
        if is_rejected:
            return "The user rejected this proposal, so nothing was written. Do not write it another way."
        return f"Nobody could be asked, so this waits for `talaria skills review` as {proposal.id}."

    async def _store(self, status: Literal["approved", "rejected"] | None) -> Proposal:
        proposals = ProposalStore(self.ledger.database)
        proposal = await proposals.add("skill", *self.revision.as_stored(), self.session.id)
        if status:
            await proposals.decide(proposal.id, status, "user in session")
        return proposal

    def _spelled(self, path: Path) -> Path:
        workspace = self.context.workspace
        return workspace.folders.to_user_spelling(path) if workspace.is_local else path

    def _is_in_workspace(self, path: Path) -> bool:
        return self.context.workspace.is_local and self.session.toolbox.gate().classifier.is_inside(path)
