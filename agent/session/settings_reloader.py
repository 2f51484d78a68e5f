"""A session's settings, read again once their files have been edited."""

from collections.abc import Callable

from agent.base.errors import ConfigError
from agent.config.settings import LoadedSettings, project_config
from agent.host.services import Outfitter
from agent.transcript.events import Notice

_HELD_BACK = (
    "A sandboxed command is running, and could have written them. They are read once it has ended, or when "
    "the session is opened again."
)


class Reloader:
    def __init__(self, outfitter: Outfitter, loaded: LoadedSettings, tell: Callable[[Notice], None]) -> None:
        self.loaded = loaded
        self.trusted_once = ""  # a folder that is trusted in this session, whatever is on record
        self._outfitter, self._tell = outfitter, tell
        self._fault = ""  # that the user has been told of

    async def read(self, cwd: str) -> LoadedSettings:
        """Raises ConfigError."""
        self.loaded = await self._outfitter.settings(cwd, trusting=cwd == self.trusted_once)
        return self.loaded

    def look(self) -> None:
        """This blocks."""
        if self.loaded.sources:
            self.loaded.sources.check()

    async def refresh(self, cwd: str) -> None:
        """After a look. A file that is wrong leaves the settings as they were."""
        sources = self.loaded.sources
        if sources is None or not (changed := sources.changed):
            return None
        if self.loaded.is_trusted and project_config(cwd) in changed and self._outfitter.sandboxed.count:
            return self._warn("The project's new settings must wait", _HELD_BACK)
        try:
            await self.read(cwd)
            self._fault = ""
        except ConfigError as error:
            self._warn("The settings stay as they were", str(error))

    def _warn(self, title: str, detail: str) -> None:
        if detail != self._fault:
            self._fault = detail
            self._tell(Notice("warning", title, detail))
