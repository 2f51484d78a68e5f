"""`talaria stats`: outcomes, denials, failures and cost."""

import json
import sys
from collections.abc import AsyncIterator, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from agent.host.host import Host
from sessions.ledger.ledger import SessionRecord
from sessions.reports.receipts import Receipt
from sessions.reports.stats import Grouping, Stats
from sessions.stores.charges import charges_since
from talaria.cli.ledger.receipts import receipts_unless_damaged
from talaria.terminal.output import visible

_PIPE_WIDTH = 500


async def receipts_since(host: Host, since: str) -> AsyncIterator[tuple[SessionRecord, Receipt]]:
    """Yield the receipt of each turn that ended at `since` or later, subagents' turns included."""
    all_records = await host.ledger.recent(with_children=True)
    records = [record for record in all_records if record.updated >= since]
    async for record, rows in host.ledger.entry_rows_of_many(records):
        for receipt in receipts_unless_damaged(record.id, rows):
            if receipt.ended >= since:
                yield record, receipt


async def show_stats(host: Host, groupings: Sequence[Grouping], since: str, *, as_json: bool) -> None:
    stats = Stats()
    async for _, receipt in receipts_since(host, since):
        stats.add([receipt])
    for charge in await charges_since(host.ledger, since):
        stats.add_charge(charge)
    reports = {by: stats.report(by) for by in groupings}
    if as_json:
        print(json.dumps(reports, indent=2))
    elif not any(reports.values()):
        print("There are no turns to count.", file=sys.stderr)
    else:
        console = Console(
            markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH
        )
        for by, report in reports.items():
            console.print(_table(by, report))


def _table(by: str, report: dict[str, dict[str, Any]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in (by.capitalize(), "Turns", "Calls", "Denied", "Failed", "Tokens in, out", "Cost"):
        table.add_column(heading, overflow="fold")
    for name, figures in report.items():
        outcomes = "\n".join(f"{count} {outcome}" for outcome, count in figures["outcomes"].items())
        failing = {tool: each["failure_rate"] for tool, each in figures["tools"].items() if each["failed"]}
        rate = "" if figures["failure_rate"] is None else f" ({figures['failure_rate']:.0%})"
        failed = "\n".join([f"{figures['failed']}{rate}", *(f"{t[:30]} {r:.0%}" for t, r in failing.items())])
        tokens, cost = "unknown", "unknown"
        if figures["input_tokens"] is not None:
            tokens = f"{figures['input_tokens']:,}, {figures['output_tokens']:,}"
        if figures["cost_usd"] is not None:
            cost = f"${figures['cost_usd']:.4f}" + " or more" * bool(figures["unpriced_steps"])
        cells = (name, outcomes, figures["calls"], figures["denied"], failed, tokens, cost)
        table.add_row(*(visible(str(cell)) for cell in cells))
    return table
