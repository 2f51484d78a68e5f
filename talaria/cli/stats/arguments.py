"""The arguments of `talaria stats`."""

from enum import StrEnum
from typing import Annotated

import typer

from talaria.cli.options import AsJson, time_ago
from talaria.terminal.command_runner import with_host


class GroupingName(StrEnum):
    MODEL = "model"
    ROLE = "role"
    PROJECT = "project"


def stats(
    by: Annotated[
        GroupingName | None, typer.Option(case_sensitive=False, help="Show only this grouping.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="AGE", help="Count only recent turns, such as the last 12h, 30d or 8w."),
    ] = None,
    *,
    as_json: AsJson = False,
) -> None:
    """Count outcomes, denials, tool failures and cost by model, role and project."""
    from sessions.reports.stats import GROUPINGS
    from talaria.cli.stats.report import show_stats

    groupings = [grouping for grouping in GROUPINGS if by is None or by == grouping]
    start = time_ago(since) if since else ""
    with_host(lambda host: show_stats(host, groupings, start, as_json=as_json))
