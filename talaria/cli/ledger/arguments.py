"""The subcommands that work on the ledger: sessions, receipts and stats."""

import re
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from talaria.terminal.command_runner import current_folder, with_host

ledger_app = typer.Typer()
sessions_app = typer.Typer(help="Find, move and delete stored sessions.", no_args_is_help=True)
receipts_app = typer.Typer(help="See and prove what each turn did.", no_args_is_help=True)
ledger_app.add_typer(sessions_app, name="sessions")
ledger_app.add_typer(receipts_app, name="receipts")

_SESSION_HELP = "A session's id, or the start of it."
_UNITS = {"h": "hours", "d": "days", "w": "weeks"}

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
SessionId = Annotated[str, typer.Argument(metavar="SESSION", help=_SESSION_HELP)]
Here = Annotated[bool, typer.Option("--here", help="Only this folder's.")]
Limit = Annotated[int | None, typer.Option(min=1, max=2**31, help="At most this many.")]


class Format(StrEnum):
    MARKDOWN = "markdown"
    JSON = "json"
    SHAREGPT = "sharegpt"
    ATIF = "atif"


class By(StrEnum):
    MODEL = "model"
    ROLE = "role"
    PROJECT = "project"


def _time_ago(age: str) -> str:
    match = re.fullmatch(
        r"(\d{1,4}(?:\.\d+)?)\s*(?:(h)(?:ours?)?|(d)(?:ays?)?|(w)(?:eeks?)?)?", age.strip().lower()
    )
    if not match:
        raise typer.BadParameter(f"{age!r} is not an age such as 12h, 30d or 8w")
    unit = _UNITS[match[2] or match[3] or match[4] or "d"]
    return (datetime.now(UTC) - timedelta(**{unit: float(match[1])})).isoformat(timespec="microseconds")


@sessions_app.command("list")
def list_sessions(here: Here = False, limit: Limit = None, as_json: AsJson = False) -> None:
    """List sessions, latest first."""
    from talaria.cli.ledger import sessions

    with_host(
        lambda host: sessions.list_sessions(host, current_folder() if here else None, limit, as_json=as_json)
    )


@sessions_app.command("show")
def show_session(session: SessionId, as_json: AsJson = False) -> None:
    """Print a session."""
    from talaria.cli.ledger import sessions

    with_host(lambda host: sessions.show_session(host, session, as_json=as_json))


@sessions_app.command(
    "search", context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]}
)
def search_sessions(
    words: Annotated[list[str], typer.Argument(help="Any text. No character is special.")],
    here: Here = False,
    limit: Limit = 20,
    as_json: AsJson = False,
) -> None:
    """Find the sessions that have all these words."""
    from talaria.cli.ledger.sessions import search_sessions as search

    text = " ".join(words)
    with_host(
        lambda host: search(host, text, current_folder() if here else None, limit or 20, as_json=as_json)
    )


@sessions_app.command("export")
def export_sessions(
    ids: Annotated[list[str], typer.Argument(metavar="SESSION...", help=_SESSION_HELP)],
    form: Annotated[
        Format | None,
        typer.Option(
            "--format",
            case_sensitive=False,
            help="Only JSON can be imported. Only ShareGPT and ATIF mask secrets, and take several sessions.",
        ),
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A new file to write.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a session out as Markdown or JSON, or as a trajectory on one line."""
    from talaria.cli.ledger.export import export, export_trajectories

    if form in (Format.SHAREGPT, Format.ATIF):
        with_host(
            lambda host: export_trajectories(host, ids, output, "atif" if form == Format.ATIF else "sharegpt")
        )
    suffix = output.suffix.lower() if output and form is None else ""
    if len(ids) > 1 or (suffix == ".jsonl" and not as_json):
        raise typer.BadParameter("several sessions, or JSONL, need --format sharegpt or --format atif")
    with_host(
        lambda host: export(host, ids[0], output, as_json=as_json or form == Format.JSON or suffix == ".json")
    )


@sessions_app.command("import")
def import_session(
    file: Annotated[Path, typer.Argument(help="A JSON export, or - for standard input.")],
    here: Annotated[bool, typer.Option("--here", help="Make this folder the session's.")] = False,
    as_json: AsJson = False,
) -> None:
    """Take in an exported session."""
    from talaria.cli.ledger.export import take_in

    with_host(lambda host: take_in(host, file, str(current_folder()) if here else None, as_json=as_json))


@sessions_app.command("delete")
def delete_sessions(
    ids: Annotated[list[str], typer.Argument(metavar="SESSION...", help=_SESSION_HELP)],
    as_json: AsJson = False,
) -> None:
    """Delete sessions, with their long output and checkpoints."""
    from talaria.cli.ledger import sessions

    with_host(lambda host: sessions.delete_sessions(host, ids, as_json=as_json))


@sessions_app.command("prune")
def prune_sessions(
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Unused for this long: 12h, 30d, 8w.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List them, and delete nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete the sessions that have not been used for a while."""
    from talaria.cli.ledger import sessions

    before = _time_ago(older_than)
    with_host(lambda host: sessions.prune_sessions(host, before, dry_run=dry_run, as_json=as_json))


@receipts_app.command("list")
def list_receipts(
    session: Annotated[str | None, typer.Argument(help="Only this session's.")] = None,
    limit: Limit = None,
    as_json: AsJson = False,
) -> None:
    """List turns, latest last."""
    from talaria.cli.ledger import receipts

    with_host(lambda host: receipts.list_receipts(host, session, limit, as_json=as_json))


@receipts_app.command("show")
def show_receipts(
    session: SessionId,
    turn: Annotated[int | None, typer.Argument(min=1, help="Only this turn.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print receipts. Keep the JSON form to verify against later."""
    from talaria.cli.ledger import receipts

    with_host(lambda host: receipts.show_receipts(host, session, turn, as_json=as_json))


@receipts_app.command("verify")
def verify_receipts(
    session: SessionId,
    against: Annotated[list[Path] | None, typer.Option(help="Receipts that were exported earlier.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check that no entry was altered, removed or reordered."""
    from talaria.cli.ledger import receipts

    with_host(lambda host: receipts.verify_receipts(host, session, against or [], as_json=as_json))


@ledger_app.command()
def stats(
    by: Annotated[By | None, typer.Option(case_sensitive=False, help="Only this grouping.")] = None,
    since: Annotated[str | None, typer.Option(metavar="AGE", help="Only the last 12h, 30d or 8w.")] = None,
    as_json: AsJson = False,
) -> None:
    """Count outcomes, denials, tool failures and cost by model, role and project."""
    from sessions.reports.stats import GROUPINGS
    from talaria.cli.ledger.stats import show_stats

    groupings, start = [each for each in GROUPINGS if by in (None, each)], _time_ago(since) if since else ""
    with_host(lambda host: show_stats(host, groupings, start, as_json=as_json))
