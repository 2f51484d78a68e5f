"""`talaria lsp`."""

from typing import Annotated

import typer

from talaria.cli.options import Backend, Mode, Model, Thinking, chosen_options
from talaria.terminal.command_runner import with_host


def lsp(
    context: typer.Context,
    model: Model = None,
    mode: Mode = None,
    backend: Backend = None,
    thinking: Thinking = None,
    *,
    stdio: Annotated[bool, typer.Option("--stdio", help="Has no effect. Some editors add it.")] = False,
) -> None:
    """Offer code actions to an editor that has LSP but no ACP."""
    from talaria.frontends.lsp.server import serve

    input_fd, output_fd = context.obj
    options = chosen_options(model, mode, backend, thinking)
    with_host(lambda host: serve(host, input_fd, output_fd, options))
