"""A receipt as Markdown. Inputs and outputs are shortened here; the JSON form has them whole."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

from agent.base.markdown import bullet_list, escape_markdown, inline_code
from agent.transcript.usage_text import describe_usage
from sessions.ledger.entries import Reported
from sessions.ledger.values import StoredPathChange, unescape_path
from sessions.reports.receipts import Receipt, ReceiptCall
from tools.workspace.folders import Folders

_MOST_FILES = 200


def describe_receipt(receipt: Receipt) -> str:
    started = datetime.fromisoformat(receipt.started)
    seconds = (datetime.fromisoformat(receipt.ended) - started).total_seconds()
    facts = [f"Prompt: {inline_code(prompt)}" for prompt in receipt.prompts]
    facts.append(f"Outcome: {receipt.outcome.replace('_', ' ')}. {escape_markdown(receipt.detail)}".strip())
    facts.append(f"Time: {started.astimezone():%Y-%m-%d %H:%M:%S %Z}, for {seconds:.1f} s")
    if receipt.model:
        role = f", as {inline_code(receipt.role)}" if receipt.role else ""
        mode = f", in {receipt.mode} mode" if receipt.mode else ""
        facts.append(f"Model: {inline_code(receipt.model)}{role}{mode}; steps: {len(receipt.steps)}")
        facts.append(describe_usage(receipt.usage, is_whole=receipt.is_priced()))
    given = {"Instructions": receipt.instructions, "Memories": receipt.memories, "Skills": receipt.skills}
    facts += [f"{label}: {', '.join(map(inline_code, names))}" for label, names in given.items() if names]

    calls, folders = receipt.calls(), Folders(Path(receipt.cwd or os.devnull))
    hooks = Counter(f"{each.on}, {inline_code(each.hook)}: {each.outcome}" for each in receipt.hooks)
    sections = [
        bullet_list(f"**Receipt for turn {receipt.turn} of session {receipt.session[:8]}**", facts),
        bullet_list("Calls:", list(map(_describe_call, calls)), most=len(calls)),
        bullet_list("Subagents:", list(_describe_subagents(receipt.subagents)), most=_MOST_FILES),
        bullet_list("Hooks:", [f"{line} ({count})" for line, count in hooks.items()]),
        bullet_list(
            "Files:", [_describe_change(change, folders) for change in receipt.files], most=_MOST_FILES
        ),
        f"Entries {receipt.entries[0].seq} to {receipt.entries[-1].seq}, sealed by SHA-256 `{receipt.hash}`",
    ]
    return "\n\n".join(filter(None, sections))


def _describe_subagents(reports: Sequence[Reported], parent: str = "") -> Iterator[str]:
    for report in reports:
        usage = (
            "in an earlier turn"
            if report.is_earlier
            else describe_usage(report.usage, is_whole=report.is_priced)
        )
        merge = f"{escape_markdown(report.merge).rstrip('.')}. " * bool(report.merge)
        yield (
            f"{inline_code(parent + report.name)}: {report.status}. {merge}{usage}. "
            f"Session {report.child[:8]}, sealed by `{report.hash[:16]}`"
        )
        yield from _describe_subagents(report.subagents, f"{parent}{report.name}/")


def _describe_call(call: ReceiptCall) -> str:
    facts: list[str] = [call.status]
    if call.approval and call.approval.by:
        facts.append(f"{escape_markdown(call.approval.by)} answered {call.approval.choice}")
    elif call.allowed_by:
        facts.append(f"allowed by {escape_markdown(call.allowed_by)}")
    if call.backend:
        facts.append(
            f"backend {escape_markdown(call.backend)}"
            + f", sandbox {escape_markdown(call.sandbox or '')}" * bool(call.sandbox)
        )
    return f"{inline_code(call.tool)}: {'; '.join(facts)}\n  - in: {inline_code(call.input)}\n  - out: {inline_code(call.output)}"


def _describe_change(change: StoredPathChange, folders: Folders) -> str:
    verb = "created" if change.before is None else "deleted" if change.after is None else "changed"
    return f"{verb} {inline_code(folders.display_name(Path(unescape_path(change.path))))}"
