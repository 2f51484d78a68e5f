"""Providers as profiles: where each is, its key, the wire format that it speaks, and its quirks."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from agent.config.ollama_host import ollama_url
from agent.config.tables.providers import Quirk, Wire

if TYPE_CHECKING:
    from agent.config.tables.providers import ProviderSettings


@dataclass(frozen=True)
class Provider:
    name: str
    base_url: str = ""  # empty: LiteLLM knows it
    key_variables: tuple[str, ...] = ()
    default_model: str | None = None  # None: ask the server what it has
    wire: Wire = "chat"
    quirks: tuple[Quirk, ...] = ()
    aliases: tuple[str, ...] = ()
    needs_key: bool = True
    local: bool = False  # a server that may be running on this machine
    is_offered: bool = True  # without being named
    litellm_name: str = ""  # where it differs
    context_window_path: str = ""  # from the server's root: where it says with what window a model is loaded
    responses_models: str = ""  # a pattern for those that cannot think and call tools on Chat Completions
    may_be_chat: bool = False  # its address is the user's, who has not said what is spoken there
    token_variable: str = ""  # the one of `key_variables` whose value is sent as a bearer token
    key_is_token: bool = False  # the key in use came from that
    free_models: tuple[str, ...] = ()  # that a key with no billing may use, best first
    image_pixels: int = 1568  # on the longer side
    max_images: int = 20  # in a request

    @property
    def is_hosted(self) -> bool:
        return not self.local and not self.base_url.startswith("http://")

    def with_base_url(self, base_url: str) -> "Provider":
        """At an address of the user's, who has not said what is spoken there."""
        if base_url.rstrip("/") == self.base_url:
            return self
        wire = self.wire
        names_gemini_version = base_url.rstrip("/").endswith(("/v1beta", "/v1alpha"))
        if wire == "litellm" or (wire == "gemini" and not names_gemini_version):
            wire = "chat"
        may_be_chat = wire in ("messages", "ollama")
        return replace(self, base_url=base_url, wire=wire, responses_models="", may_be_chat=may_be_chat)


def _server(
    name: str, port: int, *aliases: str, quirks: tuple[Quirk, ...] = (), windows: str = ""
) -> Provider:
    url = f"http://127.0.0.1:{port}/v1"
    return Provider(
        name, url, quirks=quirks, aliases=aliases, needs_key=False, local=True, context_window_path=windows
    )


def provider_via_litellm(name: str, *aliases: str, key: str = "") -> Provider:
    """LiteLLM finds credentials other than a key by itself."""
    variables = (key or f"{name.upper()}_API_KEY",)
    return Provider(name, "", variables, wire="litellm", aliases=aliases, needs_key=False, is_offered=False)


GEMINI_URL = "https://generativelanguage.googleapis.com/v1beta"
LOCAL_PROVIDER = Provider(
    "local", quirks=("template_thinking",), needs_key=False, local=True, is_offered=False
)

# In order of preference, where several have a key.
_BUILT_IN = (
    Provider(
        "anthropic",
        "https://api.anthropic.com/v1",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        "claude-sonnet-5-5",
        wire="messages",
        aliases=("claude",),
        token_variable="ANTHROPIC_AUTH_TOKEN",
    ),
    Provider(
        "openai",
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        "gpt-5.5",
        quirks=("cache_key",),
        responses_models=r"gpt-(5\.([4-9]|\d\d)|[6-9]).*|.*(codex|-pro).*",
        image_pixels=2048,
    ),
    Provider(
        "openrouter",
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_KEY",),
        "openrouter/auto",
        quirks=("openrouter",),
    ),
    Provider(
        "gemini",
        GEMINI_URL,
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "gemini-pro-latest",
        wire="gemini",
        aliases=("google",),
        free_models=("gemini-flash-latest", "gemini-flash-lite-latest"),
    ),
    Provider(
        "deepseek",
        "https://api.deepseek.com/v1",
        ("DEEPSEEK_API_KEY",),
        "deepseek-v4-pro",
        quirks=("thinking_switch", "reasoning_always"),
    ),
    Provider("xai", "https://api.x.ai/v1", ("XAI_API_KEY",), "grok-4.7", aliases=("grok",)),
    Provider(
        "mistral",
        "https://api.mistral.ai/v1",
        ("MISTRAL_API_KEY",),
        "mistral-medium-latest",
        quirks=("no_stream_options", "alternating", "short_call_ids"),
        max_images=8,
    ),
    Provider(
        "groq", "https://api.groq.com/openai/v1", ("GROQ_API_KEY",), "openai/gpt-oss-120b", max_images=5
    ),
    replace(_server("ollama", 11434, "ollama_chat", windows="/api/ps"), wire="ollama"),
    _server("lmstudio", 1234, "lm_studio", windows="/api/v0/models"),
    _server("llamacpp", 8080, "llama.cpp", quirks=("template_thinking",)),
    _server("vllm", 8000, "hosted_vllm"),
    Provider(
        "together",
        "https://api.together.ai/v1",
        ("TOGETHER_API_KEY", "TOGETHERAI_API_KEY"),
        "zai-org/GLM-5.3",
        aliases=("together_ai",),
        litellm_name="together_ai",
    ),
    # Nous advises against its own Hermes 4 for agents, and suggests this for coding.
    Provider(
        "nous", "https://inference-api.nousresearch.com/v1", ("NOUS_API_KEY",), "deepseek/deepseek-v4-pro"
    ),
    LOCAL_PROVIDER,
    provider_via_litellm("azure"),
    provider_via_litellm("bedrock", key="AWS_BEARER_TOKEN_BEDROCK"),
    replace(provider_via_litellm("vertex_ai", "vertex"), key_variables=()),
    replace(provider_via_litellm("github_copilot", "copilot"), key_variables=()),
    replace(provider_via_litellm("chatgpt"), key_variables=()),
)
BUILT_IN_PROVIDER_NAMES = frozenset(provider.name for provider in _BUILT_IN)


def known_providers(
    added: Mapping[str, "ProviderSettings"], environ: Mapping[str, str]
) -> dict[str, Provider]:
    """The built-in providers as the user has adjusted them, and the user's own."""
    providers = {provider.name: provider for provider in _BUILT_IN}
    # These are often set for other tools, so the settings win.
    for name, variable in (("anthropic", "ANTHROPIC_BASE_URL"), ("gemini", "GEMINI_API_BASE")):
        if url := environ.get(variable, "").strip():
            providers[name] = replace(providers[name], base_url=url)
    for name, own in added.items():
        provider = providers.get(name)
        # An address with nothing said of its format is that of an OpenAI-compatible server.
        if provider is None or (own.base_url and own.wire != "litellm" and not provider.is_offered):
            provider = Provider(name, needs_key=own.key_variable is not None)
            provider = provider_via_litellm(name) if own.wire == "litellm" else provider
        if own.base_url:
            provider = provider.with_base_url(own.base_url)
        providers[name] = replace(
            provider,
            key_variables=(own.key_variable,) if own.key_variable else provider.key_variables,
            wire=own.wire or provider.wire,
            may_be_chat=provider.may_be_chat and not own.wire,
            responses_models="" if own.wire else provider.responses_models,
            quirks=provider.quirks if own.quirks is None else own.quirks,
            aliases=(*provider.aliases, *map(str.lower, own.aliases)),
        )
    if host := environ.get("OLLAMA_HOST", "").strip():
        providers["ollama"] = replace(providers["ollama"], base_url=f"{ollama_url(host)}/v1")
    url = environ.get("OPENAI_BASE_URL", "").strip()
    if url and url.rstrip("/") != providers["openai"].base_url:
        # The user has named a server, so it comes first, and only it knows its models and its need for a key.
        named = providers.pop("openai")
        named = replace(named, base_url=url, default_model=None, needs_key=False, responses_models="")
        providers = {"openai": named, **providers}
    return providers
