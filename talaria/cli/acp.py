"""`talaria acp`. Its commonest forms never come here: talaria.launch starts them without the parser."""

from typing import Annotated

import typer

from talaria.cli.options import Backend, Mode, Model, Role, Thinking, chosen_options
from talaria.cli.setup.arguments import setup
from talaria.terminal.command_runner import serve_acp


def acp(
    context: typer.Context,
    action: Annotated[str | None, typer.Argument(hidden=True)] = None,
    model: Model = None,
    mode: Mode = None,
    backend: Backend = None,
    thinking: Thinking = None,
    role: Role = None,
    *,
    acp_v2: Annotated[bool, typer.Option("--acp-v2", help="Also offer ACP v2, a preview.")] = False,
    attach: Annotated[bool, typer.Option("--attach", help="Relay to a running `talaria serve`.")] = False,
) -> None:
    """Serve an editor on standard input and output."""
    if action == "setup":  # ACP's terminal sign-in appends this to the editor's own command line.
        setup()
    if action is not None:
        raise typer.BadParameter(f"unexpected argument {action!r}")
    if attach and acp_v2:
        raise typer.BadParameter("`talaria serve` speaks only ACP v1, so --attach cannot go with --acp-v2.")

    protocol_descriptors = context.obj
    options = chosen_options(model, mode, backend, thinking, role)
    if attach:
        from talaria.frontends.attach import relay

        relay(protocol_descriptors, options)
    serve_acp(protocol_descriptors, options, offers_v2=acp_v2)
