"""The part of a session that its features are given."""

from collections.abc import Callable
from dataclasses import dataclass

from agent.config.settings import Settings
from agent.models.session_models import SessionModels
from agent.runtime.budget import Budget
from agent.runtime.secrets.entry_masking import SecretScreen
from agent.runtime.toolbox.toolbox import Toolbox
from agent.session.notices import Notices
from agent.session.runtime_parts import RuntimePartsHolder
from agent.session.settings_reloader import SettingsReloader
from agent.transcript.events import Notice
from agent.transcript.frontend import Frontend
from agent.transcript.journal import Journal
from agent.transcript.session_options import SessionOptions
from sessions.ledger.values import Options


@dataclass(eq=False)
class SessionFeatureContext:
    """Implements `FeatureContext`, which describes each member."""

    id: str
    frontend: Frontend
    journal: Journal
    secret_screen: SecretScreen
    _options: SessionOptions
    _settings: SettingsReloader
    _runtime: RuntimePartsHolder
    _notices: Notices
    _get_budget: Callable[[], Budget]
    _announce_commands: Callable[[], None]

    @property
    def options(self) -> Options:
        return self._options.current

    @property
    def settings(self) -> Settings:
        return self._settings.current

    @property
    def is_trusted(self) -> bool:
        return self._settings.is_trusted

    @property
    def toolbox(self) -> Toolbox:
        return self._runtime.toolbox

    @property
    def models(self) -> SessionModels:
        return self._runtime.parts.models

    @property
    def budget(self) -> Budget:
        return self._get_budget()

    def notify(self, notice: Notice) -> None:
        self._notices.notify(notice)

    def announce_commands(self) -> None:
        self._announce_commands()
