"""Prints tables of outcomes, denials, failures and cost."""

import sys
from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from agent.host.host import Host
from agent.transcript.visible_text import visible
from sessions.reports.stats import Grouping, Stats
from sessions.stores.charges import charges_since
from talaria.cli.receipts.commands import receipts_unless_damaged
from talaria.terminal.output import print_json, print_status

Figures = dict[str, Any]  # What `Stats.report` gives for one model, role or project.

_PIPE_WIDTH = 500
_MAX_TOOL_NAME_CHARS = 30


async def show_stats(host: Host, groupings: Sequence[Grouping], since: str, *, as_json: bool) -> None:
    """Print a table for each grouping, over the turns that ended after the timestamp `since`."""
    stats = await _collect_stats(host, since)
    reports = {grouping: stats.report(grouping) for grouping in groupings}
    if as_json:
        print_json(reports)
        return
    if not any(reports.values()):
        print_status("There are no turns to count.")
        return

    width = None if sys.stdout.isatty() else _PIPE_WIDTH
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    for grouping, report in reports.items():
        console.print(_build_table(grouping, report))


async def _collect_stats(host: Host, since: str) -> Stats:
    """Add up the turns and other charges after the timestamp `since`, those of subagents included."""
    stats = Stats()
    all_records = await host.ledger.recent(with_children=True)
    records = [record for record in all_records if record.updated >= since]
    async for record, rows in host.ledger.entry_rows_of_many(records):
        receipts = receipts_unless_damaged(record.id, rows)
        stats.add([receipt for receipt in receipts if receipt.ended >= since])
    for charge in await charges_since(host.ledger, since):
        stats.add_charge(charge)
    return stats


def _build_table(grouping: str, report: dict[str, Figures]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in (grouping.capitalize(), "Turns", "Calls", "Denied", "Failed", "Tokens in, out", "Cost"):
        table.add_column(heading, overflow="fold")

    for name, figures in report.items():
        cells = (
            name,
            "\n".join(f"{count} {outcome}" for outcome, count in figures["outcomes"].items()),
            figures["calls"],
            figures["denied"],
            _failures_cell(figures),
            _tokens_cell(figures),
            _cost_cell(figures),
        )
        table.add_row(*(visible(str(cell)) for cell in cells))
    return table


def _failures_cell(figures: Figures) -> str:
    """The number and share of failed calls, and below it the share for each tool that has failed."""
    total = str(figures["failed"])
    if figures["failure_rate"] is not None:
        total += f" ({figures['failure_rate']:.0%})"
    lines = [total]
    for tool, counts in figures["tools"].items():
        if counts["failed"]:
            lines.append(f"{tool[:_MAX_TOOL_NAME_CHARS]} {counts['failure_rate']:.0%}")
    return "\n".join(lines)


def _tokens_cell(figures: Figures) -> str:
    if figures["input_tokens"] is None:
        return "unknown"
    return f"{figures['input_tokens']:,}, {figures['output_tokens']:,}"


def _cost_cell(figures: Figures) -> str:
    if figures["cost_usd"] is None:
        return "unknown"
    cost = f"${figures['cost_usd']:.4f}"
    return f"{cost} or more" if figures["unpriced_steps"] else cost
