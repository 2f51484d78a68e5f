"""The search tool."""

from dataclasses import replace
from pathlib import Path

from pydantic import Field

from tools.base.errors import ToolError
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import FileLocation, Parameters, Tool, ToolAction, ToolCard, ToolContext
from tools.policy.effects import Read
from tools.workspace.interface import SearchHit, SearchQuery


class SearchFiles(Parameters):
    pattern: str = Field("", description="Regular expression; start it with (?i) to ignore case")
    path: str = Field(".", description="File or folder to search")
    glob: str = Field("", description="Only these files, such as *.py or src/**/*.{ts,tsx}")


async def _prepare(call: SearchFiles, context: ToolContext) -> ToolAction:
    path = await context.workspace.locate(call.path or ".")
    name = context.workspace.folders.display_name(path)

    title = f"Search for {call.pattern}" if call.pattern else "List files"
    scope = " ".join(part for part in (name, call.glob) if part not in ("", "."))
    if scope:
        title += f" in {scope}"
    card = ToolCard(title, "search", (FileLocation(str(path)),))
    return ToolAction(card, (Read(path),), lambda: _search(call, path, context))


async def _search(call: SearchFiles, path: Path, context: ToolContext) -> ToolOutcome:
    """Return a line for each hit, and remarks on whatever the search may have missed."""
    workspace = context.workspace
    display_name = workspace.folders.display_name
    info = await workspace.stat(path)
    if info is None or info.kind == "special":
        raise ToolError(
            f"{display_name(path)} is not a file or folder. Leave out path to search the workspace."
        )

    query = SearchQuery(path, call.pattern or None, call.glob or None, context.limits.search_results)
    found = await workspace.search(query)
    hits = found.hits
    # A search that ran unasked must not bring back what could not be read unasked.
    may_read_unasked = context.documents.may_read_unasked
    if may_read_unasked(path):
        hits = [hit for hit in hits if may_read_unasked(hit.path)]
    if not hits and found.problem:
        raise ToolError(f"The search failed, so there may be matches that it missed: {found.problem}")

    lines = [_format_hit(hit, display_name(hit.path)) for hit in hits]
    if not hits:
        lines.append(await _explain_no_hits(query, context))
    if found.is_truncated:
        lines.append(f"[cut: only {query.limit} results are shown; narrow the pattern, path or glob]")
    if found.problem:
        lines.append(f"[Not everything could be searched: {found.problem}]")
    unsaved = [display_name(file) for file in context.documents.unsaved_files() if file.is_relative_to(path)]
    if call.pattern and unsaved:
        lines.append(f"[Unsaved text was not searched. Read it in: {', '.join(unsaved)}]")
    return ToolOutcome("\n".join(lines))


def _format_hit(hit: SearchHit, name: str) -> str:
    """Return `name:line:text`, or only the name if files are being listed."""
    return f"{name}:{hit.line}:{hit.text}" if hit.line else name


async def _explain_no_hits(query: SearchQuery, context: ToolContext) -> str:
    """Say so if the glob fits no file at all, or the model would conclude that the text is nowhere."""
    ignored_hint = "To search what .gitignore hides, give it as path."
    if not query.glob:
        return f"Nothing found. {ignored_hint}"
    listing = await context.workspace.search(replace(query, pattern=None, limit=1))
    if listing.hits:
        return f"Nothing found. {ignored_hint}"

    if "/" in query.glob and "**/" not in query.glob:
        return f"No file matches the glob. Start it with **/ to match at any depth. {ignored_hint}"
    return f"No file matches the glob. {ignored_hint}"


SEARCH = Tool(
    "search",
    "Find lines that match pattern, as path:line:text. Without pattern, list the files that match glob. "
    "Ignored and binary files are skipped.",
    SearchFiles,
    _prepare,
    parallel=True,
)
