"""The arguments of `talaria doctor`."""

from talaria.cli.options import AsJson, Backend, Model
from talaria.terminal.command_runner import with_host


def doctor(model: Model = None, backend: Backend = None, *, as_json: AsJson = False) -> None:
    """Check the model, folders and programs by using them."""
    from talaria.cli.doctor.checks import run_doctor

    with_host(lambda host: run_doctor(host, model, backend, as_json=as_json))
