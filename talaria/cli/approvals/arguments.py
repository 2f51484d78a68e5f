"""The arguments of `talaria approvals`."""

from typing import Annotated

import typer

from talaria.cli.options import AsJson
from talaria.terminal.command_runner import with_host

approvals_app = typer.Typer(help="Answer the jobs that wait for your approval.", no_args_is_help=True)

ApprovalId = Annotated[
    str,
    typer.Argument(
        metavar="APPROVAL", help="An approval's id or the start of it, or the id of a job that has only one."
    ),
]


@approvals_app.command("list")
def list_approvals(*, as_json: AsJson = False) -> None:
    """Show what each parked job wants to do."""
    from talaria.cli.approvals import commands

    with_host(lambda host: commands.list_approvals(host, as_json=as_json))


@approvals_app.command()
def allow(
    approval: ApprovalId,
    *,
    always: Annotated[
        bool, typer.Option("--always", help="Also allow similar calls. `talaria approvals list` says which.")
    ] = False,
) -> None:
    """Let the call run."""
    from talaria.cli.approvals import commands

    with_host(lambda host: commands.answer(host, approval, "always" if always else "once"))


@approvals_app.command()
def deny(
    approval: ApprovalId,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Tell the model why, and let it go on.")] = "",
) -> None:
    """Refuse the call. Without a reason, that ends the job."""
    from talaria.cli.approvals import commands

    with_host(lambda host: commands.answer(host, approval, "reject", reason))
