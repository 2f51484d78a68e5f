"""Puts a subagent's report into words for its parent's model."""

from collections.abc import Iterator

from agent.transcript.usage_text import describe_usage
from sessions.ledger import values
from sessions.ledger.entries import Reported

_MOST_FILES_NAMED = 50


def describe_report(report: Reported) -> str:
    names = ", ".join(map(values.unescape_path, report.files[:_MOST_FILES_NAMED]))
    more = f" and {len(report.files) - _MOST_FILES_NAMED} more" * (len(report.files) > _MOST_FILES_NAMED)
    lines = [
        f"Subagent {report.name}: {report.status}. {report.detail}".strip(),
        f"Changed: {names or 'nothing'}{more}. {report.merge}".strip(),
        *_patches_below(report, report.name),
        *([describe_usage(report.usage, is_whole=report.is_priced)] if report.usage else []),
        f"{'Result' if report.status == 'done' else 'Partial result'}:\n{report.result or '(none)'}",
    ]
    return "\n".join(lines)


def _patches_below(report: Reported, name: str) -> Iterator[str]:
    """One that finished has had its own say on them."""
    for below in report.subagents if report.status != "done" else ():
        yield from [f"The unmerged changes of {name}/{below.name} are in {below.patch}"] * bool(below.patch)
        yield from _patches_below(below, f"{name}/{below.name}")
