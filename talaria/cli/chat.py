"""The `talaria chat` command."""

from typing import Annotated

import typer

from talaria.cli.options import Backend, Mode, Model, Resume, Role, SessionId, Thinking, chosen_options
from talaria.terminal.command_runner import current_folder, with_host

chat_app = typer.Typer()


@chat_app.command()
def chat(
    model: Model = None,
    mode: Mode = None,
    backend: Backend = None,
    thinking: Thinking = None,
    role: Role = None,
    resume: Resume = False,
    session: SessionId = None,
    no_attach: Annotated[
        bool, typer.Option("--no-attach", help="Work in this process even if `talaria serve` runs.")
    ] = False,
) -> None:
    """Chat in this terminal. A bare `talaria` does the same."""
    from talaria.frontends.chat.start import ChatOptions, run_chat

    chosen = chosen_options(model, mode, backend, thinking, role)
    with_host(
        lambda host: run_chat(host, ChatOptions(current_folder(), chosen, resume, session, not no_attach))
    )
