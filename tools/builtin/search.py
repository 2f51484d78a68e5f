"""The search tool."""

from dataclasses import replace

from pydantic import Field

from tools.base.errors import ToolError
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import FileLocation, Parameters, Tool, ToolAction, ToolCard, ToolContext
from tools.policy.effects import Read
from tools.workspace.interface import SearchQuery


class SearchFiles(Parameters):
    pattern: str = Field("", description="Regular expression; start it with (?i) to ignore case")
    path: str = Field(".", description="File or folder to search")
    glob: str = Field("", description="Only these files, such as *.py or src/**/*.{ts,tsx}")


async def _prepare(call: SearchFiles, context: ToolContext) -> ToolAction:
    workspace = context.workspace
    path = await workspace.locate(call.path or ".")
    name = workspace.folders.display_name

    async def run() -> ToolOutcome:
        info = await workspace.stat(path)
        if info is None or info.kind == "special":
            raise ToolError(f"{name(path)} is not a file or folder. Leave out path to search the workspace.")
        limit = context.limits.search_results
        query = SearchQuery(path, call.pattern or None, call.glob or None, limit)
        found = await workspace.search(query)
        # A search that ran unasked must not bring back what could not be read unasked.
        is_open = context.documents.may_read_unasked
        hits = [hit for hit in found.hits if is_open(hit.path)] if is_open(path) else found.hits
        lines = [f"{name(hit.path)}:{hit.line}:{hit.text}" if hit.line else name(hit.path) for hit in hits]
        if not lines and found.problem:
            raise ToolError(f"The search failed, so there may be matches that it missed: {found.problem}")
        if not lines:
            lines.append(await _describe_nothing(query, context))
        if found.is_truncated:
            lines.append(f"[cut: only {limit} results are shown; narrow the pattern, path or glob]")
        if found.problem:
            lines.append(f"[Not everything could be searched: {found.problem}]")
        unsaved = [name(each) for each in context.documents.unsaved_files() if each.is_relative_to(path)]
        if call.pattern and unsaved:
            lines.append(f"[Unsaved text was not searched. Read it in: {', '.join(unsaved)}]")
        return ToolOutcome("\n".join(lines))

    title = f"Search for {call.pattern}" if call.pattern else "List files"
    scope = " ".join(part for part in (name(path), call.glob) if part not in ("", "."))
    card = ToolCard(f"{title} in {scope}" if scope else title, "search", (FileLocation(str(path)),))
    return ToolAction(card, (Read(path),), run)


async def _describe_nothing(query: SearchQuery, context: ToolContext) -> str:
    """A glob that fits no file must not pass for proof that the text is nowhere."""
    ignored = "To search what .gitignore hides, give it as path."
    listing = replace(query, pattern=None, limit=1)
    if query.glob and not (await context.workspace.search(listing)).hits:
        deeper = " Start it with **/ to match at any depth." * ("/" in query.glob and "**/" not in query.glob)
        return f"No file matches the glob.{deeper} {ignored}"
    return f"Nothing found. {ignored}"


SEARCH = Tool(
    "search",
    "Find lines that match pattern, as path:line:text. Without pattern, list the files that match glob. "
    "Ignored and binary files are skipped.",
    SearchFiles,
    _prepare,
    parallel=True,
)
