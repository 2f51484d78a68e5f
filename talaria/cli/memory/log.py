"""`talaria memory log`: every change, use and rejection of a memory."""

import textwrap
from typing import Any

from agent.base.errors import AgentError
from agent.features.memory.manager import format_memory_diff
from agent.host.host import Host
from agent.transcript.visible_text import visible
from sessions.stores.memories import MemoryStore, edit_from_proposal
from sessions.stores.proposals import ProposalStore
from talaria.cli.memory.scopes import describe_scope, print_rows_as_json, scopes_in_view
from talaria.terminal.output import print_status

LogRow = dict[str, Any]

_USE_PHRASES = {"frozen": "given to", "recalled": "recalled by", "compared": "shown to the judge of"}


async def show_log(
    host: Host, memory_id: str | None, limit: int | None, *, everywhere: bool, as_json: bool
) -> None:
    """Print the last `limit` events of one memory, or of all that are in view."""
    scopes = await scopes_in_view(host, everywhere=everywhere or bool(memory_id))
    rows = await _read_log(host, scopes)
    if memory_id:
        rows = [row for row in rows if row["memory"] in (memory_id, memory_id.lower())]
        if not rows:
            raise AgentError(
                f"No memory has had the id {memory_id!r}. `talaria memory log --all` shows them."
            )
    if limit:
        rows = rows[-limit:]

    if as_json:
        print_rows_as_json(rows)
    elif rows:
        print(visible("\n".join(_describe_row(row, with_folder=everywhere) for row in rows)))
    else:
        print_status("Nothing has been remembered here yet.")


async def _read_log(host: Host, scopes: list[str] | None) -> list[LogRow]:
    """The changes, uses and rejected proposals in these scopes, oldest first."""
    store = MemoryStore(host.ledger.database)
    rows = [{"event": "changed", **change._asdict()} for change in await store.changes(scopes)]
    rows += [{"event": "used", **use._asdict()} for use in await store.uses(scopes)]
    for proposal in await ProposalStore(host.ledger.database).with_status("memory", "rejected"):
        if scopes is None or proposal.scope in scopes:
            rejection = {"event": "rejected", "time": proposal.decided, "who": proposal.decided_by}
            edit = edit_from_proposal(proposal)
            rows.append({**rejection, **edit._asdict(), "session": proposal.session})
    return sorted(rows, key=lambda row: str(row["time"]))


def _describe_row(row: LogRow, *, with_folder: bool) -> str:
    time = row["time"][:19].replace("T", " ")
    scope = describe_scope(row["scope"], with_folder=with_folder)
    columns = f"{time} UTC  {row['memory'] or '(new)':9}  {scope}"
    session = (row["session"] or "")[:8]

    if row["event"] == "used":
        detail = f": {row['text']}" if row["text"] else ""
        return f"{columns}  {_USE_PHRASES[row['how']]} session {session}{detail}"

    origin = f", proposed in session {session}" if session else ""
    diff = textwrap.indent(format_memory_diff(row["old"], row["new"]), "  ")
    return f"{columns}  {_name_change(row)} by {row['who']}{origin}\n{diff}"


def _name_change(row: LogRow) -> str:
    if row["event"] == "rejected":
        return "rejected"
    if row["new"] is None:
        return "forgotten"
    return "added" if row["old"] is None else "replaced"
