"""The web and browser toolsets."""

import asyncio
from collections.abc import Mapping, Sequence
from pathlib import Path

from agent.base.errors import ConfigError
from agent.config.credentials import Credentials
from agent.config.toolsets import FINDER
from agent.runtime.feature import Feature, FeatureContext, Toolset
from agent.transcript.events import Notice
from sessions.ledger.entries import Reply
from tools.base.errors import ToolError
from tools.process.supervisor import ProcessSupervisor
from tools.web.browser_install import missing_browser_requirements
from tools.web.settings import KEY_VARIABLES, Engine
from tools.web.tools import WebTools


class WebFeature(Feature):
    def __init__(
        self,
        session: FeatureContext,
        credentials: Credentials,
        processes: ProcessSupervisor,
        environ: Mapping[str, str],
    ) -> None:
        super().__init__(session)
        self._credentials = credentials
        self._processes = processes
        self._environ = environ
        self._tools = WebTools(
            lambda: session.settings.web,
            lambda: session.settings.permissions.deny_tools,
            self._chain,
            processes,
            lambda why: session.notify(Notice("warning", "The browser runs without its sandbox", why)),
        )
        self._lacks: tuple[str, str] | None = None
        self._toolsets: Sequence[Toolset] = ()

    async def load(self) -> Sequence[Path]:
        if (lacks := await asyncio.to_thread(self._find_lacks)) != self._lacks:
            self._lacks, tools = lacks, self._tools
            self._toolsets = (
                Toolset(
                    "web", "fetch pages and PDFs, search", (tools.fetch_tool(), tools.search_tool(lacks[0]))
                ),
                Toolset("browser", "use and test web pages", (tools.browser_tool(lacks[1]),)),
            )
        return ()

    def toolsets(self) -> Sequence[Toolset]:
        return self._toolsets

    def for_subagent(self, session: FeatureContext) -> Feature:
        return WebFeature(session, self._credentials, self._processes, self._environ)

    async def after_reply(self, reply: Reply) -> None:
        is_wanted = any(call.name in (FINDER, "web_search", "browser", "run_code") for call in reply.calls)
        if is_wanted and any(self._lacks or ()):  # the user may have supplied it since
            await self.load()

    async def close(self) -> None:
        await self._tools.close()

    def _find_lacks(self) -> tuple[str, str]:
        return self._search_lacks(), missing_browser_requirements(
            self.session.settings.web.browser, self._environ
        )

    def _search_lacks(self) -> str:
        engines = self.session.settings.web.search
        try:
            if any(map(self._is_set_up, engines)):
                return ""
        except ConfigError as error:
            return f"its stored keys. {error}"
        ways = [
            KEY_VARIABLES[e][0] if e in KEY_VARIABLES else "web.searxng_url in config.toml" for e in engines
        ]
        return f"a search service: set {' or '.join(ways) or 'web.search in config.toml'}."

    def _is_set_up(self, engine: Engine) -> bool:
        if engine not in KEY_VARIABLES:
            return bool(self.session.settings.web.searxng_url)
        return self._credentials.has(engine, KEY_VARIABLES[engine])

    def _chain(self) -> list[tuple[Engine, str]]:
        try:
            return [
                (engine, key)
                for engine in filter(self._is_set_up, dict.fromkeys(self.session.settings.web.search))
                for key in (
                    self._credentials.keys(engine, KEY_VARIABLES[engine]) if engine in KEY_VARIABLES else [""]
                )
            ]
        except ConfigError as error:
            raise ToolError(str(error)) from error
