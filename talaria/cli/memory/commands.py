"""Lists, reviews and changes memory on the command line."""

import json
import os
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from agent.base.errors import AgentError, BadRequestError
from agent.features.memory.manager import (
    MemoryManager,
    describe_memory_change,
    format_memory_diff,
    memory_edit_title,
)
from agent.host.host import Host
from agent.transcript.frontend import Question
from sessions.stores.memories import (
    USER_SCOPE,
    MemoryEdit,
    MemoryEditError,
    MemoryStore,
    edit_from_proposal,
    project_of_scope,
    project_scope,
    scope_label,
)
from sessions.stores.proposals import Proposal, ProposalStore
from talaria.terminal.command_runner import DONE, FAILED, current_folder, require_user
from talaria.terminal.output import Keyboard, Printer, visible
from tools.base.encoding_detection import decode_text

_WHO = "user in terminal"
_MOST_INPUT_BYTES = 1_000_000
_ANSWERS = {"approve": True, "y": True, "yes": True, "reject": False, "n": False, "no": False}
_USES = {"frozen": "given to", "recalled": "recalled by", "compared": "shown to the judge of"}


async def list_memories(host: Host, *, everywhere: bool, as_json: bool) -> None:
    scopes = await _scopes(host, everywhere)
    facts = await MemoryStore(host.ledger.database).facts(scopes)
    if as_json:
        _print_json([fact._asdict() for fact in facts])
        return
    for fact in facts:
        print(visible(f"{fact.id}  {_place(fact.scope, everywhere)}  {fact.text}"))
    if not facts:
        print("Nothing is remembered here. `talaria memory add TEXT` adds something.", file=sys.stderr)
    if waiting := await _pending(host, scopes):
        print(f"Proposals that wait for `talaria memory review`: {len(waiting)}.", file=sys.stderr)


async def add(host: Host, text: str, crew: str, *, is_users: bool, as_json: bool) -> None:
    _require_user(host)
    folder = str(current_folder())
    if crew := crew.strip().lower():
        (await host.roles.library(await host.settings(folder), folder)).crew(crew)
    scope = USER_SCOPE if is_users else project_scope(_project(), crew)
    keeper = await _keeper(host, scope)
    if text == "-" and (text := decode_text(sys.stdin.buffer.read(_MOST_INPUT_BYTES)) or "") == "":
        raise BadRequestError("Standard input holds no text.")
    change = await keeper.apply_user_edit(MemoryEdit(scope, "", None, keeper.validate_text(text)), _WHO)
    print(json.dumps(_public(change._asdict())) if as_json else visible(describe_memory_change(change)))


async def forget(host: Host, ids: Sequence[str], *, as_json: bool) -> None:
    _require_user(host)
    store, edits, changes = MemoryStore(host.ledger.database), list[MemoryEdit](), []
    for memory_id in ids:
        if (fact := await store.get(memory_id) or await store.get(memory_id.lower())) is None:
            raise AgentError(f"No memory has the id {memory_id!r}. `talaria memory list --all` shows them.")
        edits.append(MemoryEdit(fact.scope, fact.id, fact.text, None))
    for edit in dict.fromkeys(edits):
        changes.append(await (await _keeper(host, edit.scope)).apply_user_edit(edit, _WHO))
        if not as_json:
            print(visible(describe_memory_change(changes[-1])))
    if as_json:
        _print_json([change._asdict() for change in changes])


async def review(host: Host, *, everywhere: bool, as_json: bool) -> int:
    waiting, printer = await _pending(host, await _scopes(host, everywhere)), Printer(sys.stderr)
    if as_json:
        _print_json([asdict(proposal) for proposal in waiting])
    elif not waiting:
        printer.line("No proposal waits" + " here. --all looks in every project" * (not everywhere) + ".")
    elif not (keyboard := Keyboard(printer)).present:
        print(visible("\n".join(map(_describe, waiting))))
        printer.line("Decide with `talaria memory review --approve ID` or `--reject ID`.")
    else:
        _require_user(host)
        return max([await _ask(host, proposal, printer, keyboard) for proposal in waiting])
    return DONE


async def _ask(host: Host, proposal: Proposal, printer: Printer, keyboard: Keyboard) -> int:
    for line in _describe(proposal).split("\n"):
        printer.line(line, {"  +": "green", "  -": "red"}.get(line[:3], "bold"))
    answer = await keyboard.ask(Question(proposal.id, "", ("Approve", "Reject", "Decide later")))
    if (is_approved := _ANSWERS.get((answer or "").lower())) is None:
        printer.line("It goes on waiting.")
        return DONE
    return await _settle(host, proposal, is_approved, is_quiet=False)


async def decide(host: Host, approved: Sequence[str], rejected: Sequence[str], *, as_json: bool) -> int:
    _require_user(host)
    store, chosen = ProposalStore(host.ledger.database), dict[Proposal, bool]()
    for given, is_approved in [*((each, True) for each in approved), *((each, False) for each in rejected)]:
        if (proposal := await store.get(given.strip().lower())) is None or proposal.kind != "memory":
            raise AgentError(f"No proposal has the id {given!r}. `talaria memory review --all` shows them.")
        if chosen.setdefault(proposal, is_approved) != is_approved:
            raise BadRequestError(f"{proposal.id} cannot be both approved and rejected.")
    codes = [await _settle(host, *choice, is_quiet=as_json) for choice in chosen.items()]
    if as_json:
        _print_json([asdict(await store.get(proposal.id) or proposal) for proposal in chosen])
    return max(codes)


async def decide_memory(host: Host, proposal: Proposal, is_approved: bool, by: str) -> str:
    """Says what came of it, or raises UnfitMemoryError."""
    _require_user(host)
    keeper = await _keeper(host, proposal.scope)
    if is_approved:
        return describe_memory_change(await keeper.approve(proposal, by))
    await keeper.reject(proposal, by)
    return f"Rejected {proposal.id}."


async def _settle(host: Host, proposal: Proposal, is_approved: bool, *, is_quiet: bool) -> int:
    try:
        outcome = await decide_memory(host, proposal, is_approved, _WHO)
    except MemoryEditError as error:
        print(visible(f"talaria: {error}"), file=sys.stderr)
        return FAILED
    if not is_quiet:
        print(visible(outcome))
    return DONE


async def log(host: Host, memory: str | None, limit: int | None, *, everywhere: bool, as_json: bool) -> None:
    store, scopes = MemoryStore(host.ledger.database), await _scopes(host, everywhere or bool(memory))
    rows = [{"event": "changed", **change._asdict()} for change in await store.changes(scopes)]
    rows += [{"event": "used", **use._asdict()} for use in await store.uses(scopes)]
    rows += [
        {"event": "rejected", "time": p.decided, "who": p.decided_by, **edit_from_proposal(p)._asdict()}
        | {"session": p.session}
        for p in await ProposalStore(host.ledger.database).with_status("memory", "rejected")
        if scopes is None or p.scope in scopes
    ]
    if memory and not (rows := [row for row in rows if row["memory"] in (memory, memory.lower())]):
        raise AgentError(f"No memory has had the id {memory!r}. `talaria memory log --all` shows them.")
    rows = sorted(rows, key=lambda row: str(row["time"]))[-(limit or 0) :]
    if as_json:
        _print_json(rows)
    elif rows:
        print(visible("\n".join(_log_line(row, everywhere) for row in rows)))
    else:
        print("Nothing has been remembered here yet.", file=sys.stderr)


def _log_line(row: dict[str, Any], everywhere: bool) -> str:
    time, session = row["time"][:19].replace("T", " "), (row["session"] or "")[:8]
    start = f"{time} UTC  {row['memory'] or '(new)':9}  {_place(row['scope'], everywhere)}"
    if row["event"] == "used":
        return f"{start}  {_USES[row['how']]} session {session}" + f": {row['text']}" * bool(row["text"])
    verb = "forgotten" if row["new"] is None else "added" if row["old"] is None else "replaced"
    what = f"{'rejected' if row['event'] == 'rejected' else verb} by {row['who']}"
    origin = f", proposed in session {session}" * bool(session)
    return f"{start}  {what}{origin}\n{textwrap.indent(format_memory_diff(row['old'], row['new']), '  ')}"


def _describe(proposal: Proposal) -> str:
    project = project_of_scope(proposal.scope)
    origin = f"proposed {proposal.created[:10]} in session {(proposal.session or '')[:8]}"
    heading = f"{proposal.id}  {memory_edit_title(edit_from_proposal(proposal))}" + f" of {project}" * bool(
        project
    )
    return f"{heading} ({origin})\n{textwrap.indent(format_memory_diff(proposal.old, proposal.new), '  ')}"


def _place(scope: str, with_folder: bool) -> str:
    return f"{scope_label(scope):7}" + f" {project_of_scope(scope)}" * (with_folder and scope != USER_SCOPE)


def _public(row: dict[str, Any]) -> dict[str, Any]:
    return {**row, "scope": scope_label(row["scope"]), "project": project_of_scope(row["scope"])}


def _print_json(rows: Sequence[dict[str, Any]]) -> None:
    print(json.dumps([*map(_public, rows)]))


def _require_user(host: Host) -> None:
    require_user(host.environ, "changes memory", "Propose the change with the memory tool")


def _project() -> str:
    return os.path.realpath(current_folder())


async def _scopes(host: Host, everywhere: bool) -> list[str] | None:
    store = MemoryStore(host.ledger.database)
    return None if everywhere else await store.scopes_in(_project())


async def _pending(host: Host, scopes: Sequence[str] | None) -> list[Proposal]:
    waiting = await ProposalStore(host.ledger.database).pending("memory")
    return [proposal for proposal in waiting if scopes is None or proposal.scope in scopes]


async def _keeper(host: Host, scope: str) -> MemoryManager:
    """With the settings of the project that the scope belongs to."""
    cwd = project_of_scope(scope) or str(current_folder())
    return host.memory.open(await host.settings(cwd), cwd, Printer(sys.stderr).show)
