"""`talaria setup`: choose a provider and a model, and store the key."""

import signal
import sys
from dataclasses import dataclass, replace

import tomlkit
import typer

from agent.credentials import write_privately
from agent.errors import BadRequestError, ModelError
from agent.host import Host
from agent.models.providers import Provider
from agent.settings import read_config_text
from talaria.terminal import visible

_OTHER = "custom"
_MOST_MODELS_SHOWN = 15


@dataclass(frozen=True)
class Answers:
    """What was given on the command line. The rest is asked for."""

    provider: str | None
    base_url: str | None
    model: str | None
    key_on_stdin: bool


async def run_setup(host: Host, given: Answers) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # prompts block, and must yield to Ctrl-C
    known = host.catalogue.providers((await host.settings()).settings)
    name = (given.provider or (_OTHER if given.base_url else _pick_provider(known))).strip().lower()
    if not name.replace("-", "").replace("_", "").isalnum() or name == "script":
        raise BadRequestError(f"{name!r} cannot name a provider. Use letters and digits.")
    base_url = given.base_url
    if name not in known or (name == _OTHER and not given.provider):
        base_url = base_url or _ask("The server's address, such as http://localhost:8000/v1", "--base-url")
    provider = known.get(name) or Provider(name, "", needs_key=False)
    if base_url:
        if not base_url.lower().startswith(("http://", "https://")) or len(base_url.split()) > 1:
            raise BadRequestError(f"{base_url!r} is not an address that starts with http:// or https://.")
        provider = replace(provider, base_url=base_url)

    key = _read_key(host, provider, given)
    try:
        served = list(await (await host.catalogue.endpoint(provider, key)).models())
    except ModelError as error:
        if error.status == 401:
            raise
        served = []
        print(f"Could not check it: {visible(str(error))}", file=sys.stderr)
    model = (given.model or _pick_model(provider, served)).strip()
    if served and model not in served:
        model = model.removeprefix(f"{name}/")

    if key:
        print(f"The key is stored in {host.credentials.store(name, key)}.")
    _save(host, name, model, base_url)
    print(
        f"Talaria will use {name}/{visible(model)}, as set in {host.home.config}. `talaria doctor` tries it."
    )
    for variable in ("TALARIA_MODEL", *(provider.key_variables if key else ())):
        if host.environ.get(variable):
            print(f"{variable} is set in your environment, and wins over this.", file=sys.stderr)


def _ask(question: str, flag: str, default: str | None = None, *, secret: bool = False) -> str:
    if not sys.stdin.isatty():
        if default is None:
            raise BadRequestError(f"There is no terminal to ask on. Give {flag}.")
        return default
    return str(
        typer.prompt(question, default=default, hide_input=secret, show_default=bool(default), err=True)
    ).strip()


def _pick(question: str, flag: str, choices: list[str], default: str | None = None) -> str:
    """One of `choices` by its number, or any name typed."""
    numbered = {str(number): choice for number, choice in enumerate(choices, 1)}
    if sys.stdin.isatty():
        for number, choice in numbered.items():
            print(f"{number:>3}. {visible(choice)}", file=sys.stderr)
    while (answer := _ask(question, flag, default)).isdigit() and answer not in numbered:
        print(f"Choose from 1 to {len(choices)}, or type a name.", file=sys.stderr)
    return numbered.get(answer, answer)


def _pick_provider(known: dict[str, Provider]) -> str:
    other = "another OpenAI-compatible server"
    answer = _pick("Provider", "--provider", [*(name for name in known if name != _OTHER), other])
    return _OTHER if answer == other else answer


def _pick_model(provider: Provider, served: list[str]) -> str:
    default = provider.default_model or next(iter(served), None)
    return _pick("Model", "--model", served if len(served) <= _MOST_MODELS_SHOWN else [], default)


def _read_key(host: Host, provider: Provider, given: Answers) -> str | None:
    if given.key_on_stdin:
        if not (key := sys.stdin.read().strip().removeprefix("\ufeff")):
            raise BadRequestError("There is no key on standard input.")
        return key
    if provider.local:
        return None
    if host.credentials.has(provider.name, provider.key_variables):
        return _ask("API key (empty keeps the one you have)", "--key-stdin", "", secret=True) or None
    if provider.needs_key:
        return _ask("API key", "--key-stdin", secret=True)
    return _ask("API key (empty for none)", "--key-stdin", "", secret=True) or None


def _save(host: Host, provider: str, model: str, base_url: str | None) -> None:
    """Change only these keys, keeping the user's comments and other settings."""
    document = tomlkit.parse(read_config_text(host.home.config))
    document["model"] = f"{provider}/{model}"
    if base_url:
        providers = document.setdefault("providers", tomlkit.table(is_super_table=True))
        providers.setdefault(provider, {})["base_url"] = base_url
    write_privately(host.home.config, tomlkit.dumps(document))
