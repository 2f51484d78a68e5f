"""The `talaria` command. Each subcommand imports what it needs when it runs, so that none slows another."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from talaria import __version__
from talaria.cli.batch import batch_app
from talaria.cli.chat import chat_app
from talaria.cli.editors import editors_app
from talaria.cli.eval import eval_app
from talaria.cli.gateway.arguments import gateway_app
from talaria.cli.jobs.arguments import unattended_app
from talaria.cli.ledger.arguments import AsJson, ledger_app
from talaria.cli.mcp.arguments import mcp_app
from talaria.cli.memory.arguments import memory_app
from talaria.cli.options import Backend, Mode, Model, Resume, Role, SessionId, Thinking, chosen_options
from talaria.cli.schedules.arguments import schedules_app
from talaria.cli.serve import serve_app
from talaria.cli.skills.arguments import skills_app
from talaria.terminal.command_runner import current_folder, serve_acp, with_host

app = typer.Typer(
    help="A coding agent that editors launch over the Agent Client Protocol.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
policy_app = typer.Typer(help="See what the gate would do.", no_args_is_help=True)
crews_app = typer.Typer(help="List and run crews of subagents.", no_args_is_help=True)
roles_app = typer.Typer(help="See the roles that subagents can play.", no_args_is_help=True)
app.add_typer(chat_app)
app.add_typer(ledger_app)
app.add_typer(eval_app)
app.add_typer(unattended_app)
app.add_typer(serve_app)
app.add_typer(schedules_app, name="schedules")
app.add_typer(gateway_app, name="gateway")
app.add_typer(batch_app, name="batch")
app.add_typer(crews_app, name="crews")
app.add_typer(roles_app, name="roles")
app.add_typer(policy_app, name="policy")
app.add_typer(editors_app, name="editors")
app.add_typer(mcp_app, name="mcp")
app.add_typer(memory_app, name="memory")
app.add_typer(skills_app, name="skills")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"talaria {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
    profile: Annotated[  # talaria.launch has taken it already
        str | None, typer.Option(metavar="NAME", help="Keep settings, keys, memory and sessions apart.")
    ] = None,
) -> None:
    pass


@app.command()
def acp(
    context: typer.Context,
    action: Annotated[str | None, typer.Argument(hidden=True)] = None,
    model: Model = None,
    mode: Mode = None,
    backend: Backend = None,
    thinking: Thinking = None,
    role: Role = None,
    acp_v2: Annotated[bool, typer.Option("--acp-v2", help="Also offer ACP v2, a preview.")] = False,
    attach: Annotated[bool, typer.Option("--attach", help="Relay to a running `talaria serve`.")] = False,
) -> None:
    """Serve an editor on standard input and output."""
    if action == "setup":  # ACP's terminal sign-in appends this to the editor's own command line
        setup()
    if action is not None:
        raise typer.BadParameter(f"unexpected argument {action!r}")
    chosen = chosen_options(model, mode, backend, thinking, role)
    if attach and acp_v2:
        raise typer.BadParameter("`talaria serve` speaks only ACP v1, so --attach cannot go with --acp-v2.")
    if attach:
        from talaria.frontends.attach import relay

        relay(context.obj, chosen)
    serve_acp(context.obj, chosen, offers_v2=acp_v2)


@app.command()
def lsp(
    context: typer.Context,
    model: Model = None,
    mode: Mode = None,
    backend: Backend = None,
    thinking: Thinking = None,
    stdio: Annotated[bool, typer.Option("--stdio", help="Changes nothing: some editors add it.")] = False,
) -> None:
    """Offer code actions to an editor that has LSP but no ACP."""
    from talaria.frontends.lsp.server import serve

    input_fd, output_fd = context.obj
    with_host(lambda host: serve(host, input_fd, output_fd, chosen_options(model, mode, backend, thinking)))


@app.command()
def run(
    task: Annotated[list[str] | None, typer.Argument(help="What to do. Piped input is added to it.")] = None,
    model: Model = None,
    mode: Mode = None,
    backend: Backend = None,
    thinking: Thinking = None,
    role: Role = None,
    resume: Resume = False,
    session: SessionId = None,
    as_json: AsJson = False,
) -> None:
    """Do one task in this folder."""
    from talaria.frontends.run import Task, read_task, run_task

    try:
        text = read_task(task or [])
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error
    with_host(
        lambda host: run_task(
            host,
            Task(
                text,
                current_folder(),
                chosen_options(model, mode, backend, thinking, role),
                resume,
                session,
                as_json,
            ),
        )
    )


@app.command()
def demo(
    scripted: Annotated[
        bool, typer.Option("--scripted", help="Use the scripted model even if you have one.")
    ] = False,
) -> None:
    """Watch Talaria fix a failing test in a copy of a sample project."""
    from talaria.cli.demo import run_demo

    with_host(lambda host: run_demo(host, scripted=scripted))


@app.command()
def setup(
    provider: Annotated[str | None, typer.Option(help="A known provider, or a name for your own.")] = None,
    base_url: Annotated[str | None, typer.Option(help="The address of an OpenAI-compatible server.")] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The provider's name for the model.")
    ] = None,
    key_stdin: Annotated[bool, typer.Option("--key-stdin", help="Read the key from standard input.")] = False,
) -> None:
    """Choose a model and store its key."""
    from talaria.cli.setup import Answers, run_setup

    with_host(lambda host: run_setup(host, Answers(provider, base_url, model, key_stdin)))


@app.command()
def doctor(model: Model = None, backend: Backend = None, as_json: AsJson = False) -> None:
    """Check the model, folders and programs by using them."""
    from talaria.cli.doctor import run_doctor

    with_host(lambda host: run_doctor(host, model, backend, as_json=as_json))


@app.command()
def trust(
    folder: Annotated[Path | None, typer.Argument(help="By default this one.")] = None,
    revoke: Annotated[bool, typer.Option("--revoke", help="Stop trusting it.")] = False,
) -> None:
    """Let a project's settings apply in full, and its MCP servers and plugins run."""
    from talaria.cli.policy import set_trust

    with_host(lambda host: set_trust(host, folder or current_folder(), trusted=not revoke))


@app.command()
def profiles(as_json: AsJson = False) -> None:
    """List the profiles. One is made by using it, as in: talaria --profile work setup"""
    from talaria.cli.profiles import list_profiles

    with_host(lambda host: list_profiles(host, as_json=as_json))


@roles_app.command("list")
def list_roles(as_json: AsJson = False) -> None:
    """List the roles at hand in this folder, and name the files that are wrong."""
    from talaria.cli.crews import list_definitions

    with_host(lambda host: list_definitions(host, "role", current_folder(), as_json=as_json))


@crews_app.command("list")
def list_crews(as_json: AsJson = False) -> None:
    """List the crews at hand in this folder, and name the files that are wrong."""
    from talaria.cli.crews import list_definitions

    with_host(lambda host: list_definitions(host, "crew", current_folder(), as_json=as_json))


@crews_app.command("run")
def run_crew(
    name: str,
    objective: Annotated[list[str] | None, typer.Argument(help="Not needed with --continue.")] = None,
    model: Model = None,
    mode: Mode = None,
    backend: Backend = None,
    resume: Annotated[
        bool, typer.Option("--continue", "-c", help="Go on in the last session where it is unfinished.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Set a crew to work in this folder, or with --continue go on from its last finished step."""
    from talaria.cli.crews import run_crew
    from talaria.frontends.run import Task

    if not objective and not resume:
        raise typer.BadParameter(f'Give an objective, as in: talaria crews run {name} "the tests fail"')
    text, chosen = " ".join(["/crew", name, *(objective or [])]), chosen_options(model, mode, backend)
    with_host(
        lambda host: run_crew(
            host,
            name,
            " ".join(objective or []),
            Task(text, current_folder(), chosen, resume, as_json=as_json),
        )
    )


@policy_app.command()
def check(
    command: Annotated[list[str], typer.Argument(help="After --: one quoted command line, or its words.")],
    mode: Mode = None,
    backend: Backend = None,
    as_json: AsJson = False,
) -> None:
    """Explain the verdict on a command in this folder, without running it."""
    from talaria.cli.policy import check_command

    line, chosen = (
        command[0] if len(command) == 1 else shlex.join(command),
        chosen_options(None, mode, backend),
    )
    with_host(lambda host: check_command(host, line, current_folder(), chosen, as_json=as_json))
