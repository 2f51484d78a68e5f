"""Tells the model where it is: once in the system prompt, and from then on by appended notes."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from agent.runtime.feature import PromptSection, digest_of
from agent.runtime.prompt.instruction_files import InstructionReader
from agent.runtime.prompt.texts import describe_option_changes, system_prompt
from agent.runtime.secrets.attachments import WITHHELD_TEXT, is_secret_attachment
from agent.runtime.tool_calls.tool_selection import ToolSelector
from agent.runtime.toolbox.toolbox import Toolbox
from agent.transcript.compacted_messages import LINKED_PREFIX
from agent.transcript.events import Notice
from agent.transcript.journal import Journal
from agent.transcript.prompt_parts import describe_resource
from sessions.ledger.entries import Configured, Note, Prompt, Setup
from sessions.ledger.values import Options, Resource
from tools.base.errors import ToolError
from tools.builtin.read_file import read_lines, read_picture
from tools.contract.long_output import fit_to_result_limits

_MOST_ATTACHMENTS_READ = 20


class PromptBuilder:
    """Lasts one turn."""

    def __init__(
        self,
        journal: Journal,
        toolbox: Toolbox,
        tooling: ToolSelector,
        sections: Callable[[], Sequence[PromptSection]],
    ) -> None:
        self._journal = journal
        self._toolbox = toolbox
        self._workspace = toolbox.workspace
        self._home_folder = toolbox.project.home.config_folder
        self._most_bytes = toolbox.settings.limits.instruction_bytes
        self._tooling, self._sections = tooling, sections
        self._visited: set[Path] = set()

    async def record_setup_or_changes(self, options: Options) -> None:
        """Freeze the start of every request if this is the first, else say what has changed."""
        known, workspace = self._journal.history.conversation.options, self._workspace
        where = {
            "cwd": str(workspace.folders.cwd),
            "extra_roots": tuple(map(str, workspace.folders.extra)),
            "backend": None if workspace.backend == "local" else workspace.backend,
        }
        options = options.model_copy(update=where)
        sections = [*self._sections(), self._tooling.section()]
        if known is None:
            await self._set_up(options, [section for section in sections if section.text])
            return
        if known != options:
            await self._journal.record(
                Configured(options=options, note=describe_option_changes(known, options))
            )
        await self._tooling.offer()
        told = self._journal.history.conversation.topics
        for section in sections:
            if not section.is_frozen and (digest := digest_of(section.text)) != told.get(section.topic, ""):
                lead = f"This replaces what you were told of {section.topic}:\n" * bool(
                    told.get(section.topic)
                )
                text = lead + (section.text or "There is nothing now.")
                await self._journal.record(Note(text=text, topics={section.topic: digest}))

    async def instructions_for(self, paths: Iterable[Path]) -> None:
        """Append the instructions that govern `paths`, if the model does not have them yet."""
        folders = (path.parent if self._toolbox.documents.has_seen(path) else path for path in paths)
        if new := [path for path in dict.fromkeys(folders) if path not in self._visited]:
            self._visited.update(new)
            reader = await self._read(new, with_home=False)
            if reader.found:
                text = "\n\n".join(map(str, reader.found))
                await self._journal.record(Note(text=text, sources=_sources(reader)))

    async def attachments(self, prompt: Prompt) -> list[Path]:
        """Append the text of the workspace files that `prompt` links to. Returns all its attached paths."""
        paths = []
        resources = [part for part in prompt.parts if isinstance(part, Resource) and part.path]
        for resource in resources[:_MOST_ATTACHMENTS_READ]:
            try:
                path = await self._workspace.locate(resource.path or "")
                paths.append(path)
                if resource.text is not None or not self._toolbox.gate().classifier.is_inside(
                    path
                ):  # the model can ask to read it
                    continue
                first, last = resource.lines or (1, None)
                own = self._toolbox.call_context()
                if await asyncio.to_thread(is_secret_attachment, resource, self._toolbox.gate().classifier):
                    text = WITHHELD_TEXT
                elif await read_picture(own, path):
                    text = "It is an image. Look at it with read_file."
                else:
                    text = await read_lines(own, path, first, last and last - first + 1)
                text = await fit_to_result_limits(text, own.long_output_file, own.limits)
            except (ToolError, OSError) as error:
                text = f"It could not be read: {error}"
            await self._journal.record(Note(text=f"{LINKED_PREFIX}{describe_resource(resource)}:\n{text}"))
        return paths

    async def _set_up(self, options: Options, sections: Sequence[PromptSection]) -> None:
        folders = self._workspace.folders
        self._visited.update(folders.roots)
        reader = await self._read(folders.roots, with_home=True)
        try:
            names = await self._workspace.list_folder(folders.cwd)
        except OSError as error:
            names = [f"(unknown: {error.strerror})"]
        parts = "\n\n".join(section.text for section in sections)
        await self._journal.record(
            Setup(
                system=system_prompt(options, reader.found, names, self._workspace.shell_name, parts),
                tools=await self._tooling.first_specs(),
                options=options,
                sources=_sources(reader),
                memories=tuple(memory for section in sections for memory in section.memories),
                topics={
                    section.topic: digest_of(section.text) for section in sections if not section.is_frozen
                },
            )
        )

    async def _read(self, paths: Sequence[Path], *, with_home: bool) -> InstructionReader:
        reader = InstructionReader(
            self._journal.history.conversation.sources,
            self._most_bytes,
            self._toolbox.gate().classifier.is_secret,
        )

        def read() -> None:
            if with_home:
                reader.read_home(self._home_folder)
            if with_home and not self._workspace.is_local:
                reader.read_down_to(project := Path(self._toolbox.project.folder), project)
            for path in paths:
                if self._workspace.is_local and (root := self._workspace.folders.root_of(path)):
                    reader.read_down_to(path, root)

        await asyncio.to_thread(read)
        if with_home or reader.found:  # else the same warning would come at every turn
            for warning in reader.warnings:
                self._journal.emit(Notice("warning", "Some instructions were not read", warning))
        return reader


def _sources(reader: InstructionReader) -> tuple[str, ...]:
    return tuple(str(instruction.path) for instruction in reader.found)
