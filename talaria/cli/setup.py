"""`talaria setup`: choose a provider and a model, and store the key."""

import signal
import sys
from dataclasses import dataclass

import tomlkit
import typer

from agent.base.config_files import read_config_text
from agent.base.errors import BadRequestError, ModelError
from agent.config.credentials import SHARED_VARIABLES, write_privately
from agent.config.providers import LOCAL_PROVIDER, Provider
from agent.config.settings import Settings
from agent.host.host import Host
from talaria.terminal.command_runner import current_folder
from talaria.terminal.output import Printer, visible

_OTHER = "custom"
_MOST_MODELS_SHOWN = 15
# With their sizes in GB at four bits, best first. See docs/start/models.md for why these.
_LOCAL_MODELS = (("unsloth/Qwen3.6-35B-A3B-GGUF", 22), ("unsloth/Qwen3.5-9B-GGUF", 6))


@dataclass(frozen=True)
class Answers:
    """What was given on the command line. The rest is asked for."""

    provider: str | None
    base_url: str | None
    model: str | None
    key_on_stdin: bool


async def run_setup(host: Host, given: Answers) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # prompts block, and must yield to Ctrl-C
    settings = (await host.settings()).settings
    known = host.catalogue.providers(settings)
    name = (given.provider or (_OTHER if given.base_url else _pick_provider(known))).strip().lower()
    provider, base_url = host.catalogue.find_provider(name, settings), given.base_url
    if provider and base_url and not provider.is_offered:
        provider = None  # the address is that of an OpenAI-compatible server
    name = provider.name if provider else name
    if not name.replace("-", "").replace("_", "").isalnum() or name == "script":
        raise BadRequestError(f"{name!r} cannot name a provider. Use letters and digits.")
    if provider is None or (name == _OTHER and not given.provider):
        base_url = base_url or _ask("The server's address, such as http://localhost:8000/v1", "--base-url")
    provider = provider or Provider(name, needs_key=False)
    if base_url:
        if not base_url.lower().startswith(("http://", "https://")) or len(base_url.split()) > 1:
            raise BadRequestError(f"{base_url!r} is not an address that starts with http:// or https://.")
        provider = provider.with_base_url(base_url)

    key = _read_key(host, provider, given)
    if provider == LOCAL_PROVIDER:
        model = await _choose_local(host, settings, given.model)
    else:
        served = await _list_models(host, provider, key) if provider.base_url else []
        model = (given.model or _pick_model(provider, served)).strip()
        model = model.removeprefix(f"{name}/") if served and model not in served else model
    if provider.wire == "litellm" and not provider.key_variables:  # it signs in
        opened = await host.catalogue.open(f"{name}/{model}", settings, current_folder())
        await opened.prepare(Printer(sys.stderr).show)

    if key:
        print(f"The key is stored in {host.credentials.store(name, key)}.")
    _save(host, name, model, base_url)
    print(
        f"Talaria will use {name}/{visible(model)}, as set in {host.home.config}. `talaria doctor` tries it."
    )
    for variable in ("TALARIA_MODEL", *(provider.key_variables if key else ())):
        if host.environ.get(variable) and variable not in SHARED_VARIABLES:
            print(f"{variable} is set in your environment, and wins over this.", file=sys.stderr)


async def _list_models(host: Host, provider: Provider, key: str | None) -> list[str]:
    """Raises if the key is refused."""
    try:
        endpoint = await host.catalogue.endpoint(provider, key and key.partition(",")[0].strip())
        return list(await endpoint.list_models())
    except ModelError as error:
        if error.failure == "key" and error.status in (400, 401):  # Google answers 400
            raise
        print(f"Could not check it: {visible(str(error))}", file=sys.stderr)
        return []


async def _choose_local(host: Host, settings: Settings, model: str | None) -> str:
    import psutil  # slow to import

    from agent.models.sidecars.llama_server import locate_weights

    if model is None:
        memory_gb = psutil.virtual_memory().total / 1e9
        default, size_gb = next(
            (each for each in _LOCAL_MODELS if each[1] + 8 < memory_gb), _LOCAL_MODELS[-1]
        )
        print(
            f"For {memory_gb:.0f} GB of memory: {default}, a download of about {size_gb} GB.", file=sys.stderr
        )
        model = _ask("A Hugging Face repository or a GGUF file", "--model", default)
    weights = locate_weights(model.strip(), current_folder())
    if isinstance(weights, str):
        print("It is downloaded when it is first used.", file=sys.stderr)
    if await host.catalogue.find_llama_server(settings, current_folder()) is None:
        print(settings.local.how_to_install(), file=sys.stderr)
    return str(weights)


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
    labels = {name: name for name in known if name != _OTHER}
    labels |= {"local": "local: a model on this machine, with no account", _OTHER: other}
    answer = _pick("Provider", "--provider", list(labels.values()))
    return next((name for name, label in labels.items() if label == answer), answer)


def _pick_model(provider: Provider, served: list[str]) -> str:
    default = provider.default_model or next(iter(served), None)
    return _pick("Model", "--model", served if len(served) <= _MOST_MODELS_SHOWN else [], default)


def _read_key(host: Host, provider: Provider, given: Answers) -> str | None:
    if given.key_on_stdin:
        if not (key := sys.stdin.read().strip().removeprefix("\ufeff")):
            raise BadRequestError("There is no key on standard input.")
        return key
    if provider.local or (provider.wire == "litellm" and not provider.key_variables):
        return None
    if host.credentials.has_key(provider.name, provider.key_variables):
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
