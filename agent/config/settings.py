"""All settings of config.toml. agent/config/load.py loads them.

The docstring under each field is its entry in docs/reference/settings.md. After a change, run
`python3 dev.py docs`.
"""

from typing import Annotated, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
)

from agent.config.model_facts import ModelFacts
from agent.config.tables.gateway import GatewaySettings
from agent.config.tables.jobs import JobSettings
from agent.config.tables.limits import Limits
from agent.config.tables.memory import MemorySettings
from agent.config.tables.models import LocalSettings, ModelName, ModelRoles, ModelSettings
from agent.config.tables.plugins import CommandHook, PluginSettings
from agent.config.tables.providers import ProviderSettings
from agent.config.tables.skills import SkillSettings
from agent.config.tables.tools import ToolSwitches
from agent.config.tables.voice import ImageSettings, VoiceSettings
from agent.config.tables.webhooks import Webhooks
from sessions.ledger.values import Mode, Thinking
from tools.backends.factory import Backends
from tools.base.setting_types import ANY_CASE
from tools.language.known_servers import LanguageServerSettings
from tools.mcp.settings import McpServerSettings
from tools.policy.permissions import Permissions
from tools.web.settings import WebSettings


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    model: ModelName | None = None
    models: tuple[ModelName, ...] = ()
    fallback_models: tuple[ModelName, ...] = ()
    model_roles: ModelRoles = Field(default_factory=ModelRoles)
    model_facts: dict[ModelName, ModelSettings] = {}
    thinking: Annotated[Thinking, ANY_CASE] = "default"
    role: str | None = None
    tool_calling: Annotated[Literal["auto", "plain", "guided"], ANY_CASE] = "auto"
    verify_nudge: bool = True
    local: LocalSettings = Field(default_factory=LocalSettings)
    mode: Annotated[Mode, ANY_CASE] = "ask"
    sandbox: Annotated[Literal["auto", "bubblewrap", "landlock", "seatbelt", "off"], ANY_CASE] = "auto"
    backend: Annotated[str, ANY_CASE] = "local"
    backends: Backends = Field(default_factory=Backends)
    permissions: Permissions = Field(default_factory=Permissions)
    context_tokens: PositiveInt | None = None
    find_local_servers: bool = True
    checkpoints: bool = True
    providers: dict[str, ProviderSettings] = {}
    tools: ToolSwitches = Field(default_factory=ToolSwitches)
    toolsets: dict[str, tuple[str, ...]] = {}
    mcp_servers: dict[str, McpServerSettings] = {}
    web: WebSettings = Field(default_factory=WebSettings)
    memory: MemorySettings = Field(default_factory=MemorySettings)
    skills: SkillSettings = Field(default_factory=SkillSettings)
    jobs: JobSettings = Field(default_factory=JobSettings)
    webhooks: Webhooks = {}
    gateway: GatewaySettings = Field(default_factory=GatewaySettings)
    voice: VoiceSettings = Field(default_factory=VoiceSettings)
    images: ImageSettings = Field(default_factory=ImageSettings)
    plugins: dict[str, PluginSettings] = {}
    hooks: tuple[CommandHook, ...] = ()
    context_engine: Annotated[str, ANY_CASE] | None = None
    use_language_servers: bool = True
    language_servers: dict[str, LanguageServerSettings] = {}
    limits: Limits = Field(default_factory=Limits)

    def configured_facts(self, model: str) -> ModelFacts:
        """Return what the settings say about `model`. `context_tokens` wins over the model's own table."""
        table = self.model_facts.get(model.lower())
        facts = table.as_facts() if table else ModelFacts()
        return ModelFacts(window=self.context_tokens).layered_over(facts)

    def resolve_model_role(self, name: str | None) -> str | None:
        """If `name` is a model role such as "fast", return its model, or None if it has none.

        Any other name is returned as it is.
        """
        models_by_role: dict[str, str | None] = dict(self.model_roles)
        return models_by_role.get((name or "").lower(), name)

    def named_models(self) -> list[str]:
        """List the chosen model, the picker's models, the fallbacks and the models of the roles."""
        role_models = dict(self.model_roles).values()
        return [name for name in (self.model, *self.models, *self.fallback_models, *role_models) if name]
