"""The providers that Talaria knows by name. All of them speak Chat Completions."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agent.settings import Settings


@dataclass(frozen=True)
class Provider:
    name: str
    base_url: str
    key_variables: tuple[str, ...] = ()
    default_model: str | None = None  # None: ask the server what it has
    needs_key: bool = True
    local: bool = False  # a server that may be running on this machine
    reports_usage_unasked: bool = False  # and rejects being asked


def _local(name: str, port: int) -> Provider:
    return Provider(name, f"http://127.0.0.1:{port}/v1", needs_key=False, local=True)


# In order of preference, where several have a key.
_BUILT_IN = (
    Provider("anthropic", "https://api.anthropic.com/v1", ("ANTHROPIC_API_KEY",), "claude-sonnet-5-5"),
    Provider("openai", "https://api.openai.com/v1", ("OPENAI_API_KEY",), "gpt-5.5"),
    Provider("openrouter", "https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",), "openrouter/auto"),
    Provider(
        "gemini",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        ("GEMINI_API_KEY",),
        "gemini-pro-latest",
    ),
    Provider("deepseek", "https://api.deepseek.com/v1", ("DEEPSEEK_API_KEY",), "deepseek-v4-pro"),
    Provider("xai", "https://api.x.ai/v1", ("XAI_API_KEY",), "grok-4.7"),
    Provider(
        "mistral",
        "https://api.mistral.ai/v1",
        ("MISTRAL_API_KEY",),
        "mistral-medium-latest",
        reports_usage_unasked=True,
    ),
    Provider("groq", "https://api.groq.com/openai/v1", ("GROQ_API_KEY",), "openai/gpt-oss-120b"),
    _local("ollama", 11434),
    _local("lmstudio", 1234),
    _local("llamacpp", 8080),
    _local("vllm", 8000),
)
BUILT_IN_NAMES = frozenset(provider.name for provider in _BUILT_IN)


def known_providers(settings: "Settings", environ: Mapping[str, str]) -> dict[str, Provider]:
    """The built-in providers as the user has adjusted them, and the user's own."""
    providers = {provider.name: provider for provider in _BUILT_IN}
    for name, own in settings.providers.items():
        provider = providers.get(name) or Provider(name, "", needs_key=own.key_variable is not None)
        providers[name] = replace(
            provider,
            base_url=own.base_url or provider.base_url,
            key_variables=(own.key_variable,) if own.key_variable else provider.key_variables,
        )
    if host := environ.get("OLLAMA_HOST", "").strip():
        providers["ollama"] = replace(providers["ollama"], base_url=_ollama_url(host))
    url = environ.get("OPENAI_BASE_URL", "").strip()
    if url and url.rstrip("/") != providers["openai"].base_url:
        # The user has named a server, so it comes first, and only it knows its models and its need for a key.
        named = replace(providers.pop("openai"), base_url=url, default_model=None, needs_key=False)
        providers = {"openai": named, **providers}
    return providers


def _ollama_url(host: str) -> str:
    if "://" not in host:
        host = f"http://{host}" if re.search(r":\d+$", host) else f"http://{host}:11434"
    return f"{host.rstrip('/').replace('//0.0.0.0', '//127.0.0.1')}/v1"
