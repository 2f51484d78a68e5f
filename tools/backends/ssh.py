"""The link to another machine: the system's ssh, over one shared connection."""

import asyncio
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from tools.base.errors import BackendError
from tools.process.environment import find_program
from tools.process.supervisor import ProcessSupervisor
from tools.workspace.interface import Input, Sink

_CONNECT_TIMEOUT_S = 30


class SshSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    host: str = Field(pattern=r"^[^-\s]\S*$")  # as ssh takes it
    folder: str | None = None  # there; the session's own path if not given
    options: tuple[str, ...] = ()  # for ssh


class SshLink:
    def __init__(self, settings: SshSettings, processes: ProcessSupervisor, env: Mapping[str, str]) -> None:
        self._settings = settings
        self._processes = processes
        self._env = env
        self._folder: Path | None = None
        self._lifeline: asyncio.Task[None] | None = None
        self._leave: Input = asyncio.Queue()
        self._opening = asyncio.Lock()

    async def open(self, farewell: str) -> None:
        async with self._opening:
            if self._lifeline is None or self._lifeline.done():
                await self._connect(farewell)

    async def call(self, script: str, output: Sink, errors: Sink, feed: Input | None) -> None:
        # With no shared connection ssh would make one of its own, which no farewell would follow.
        await self._ssh(["-oControlMaster=no", "-oProxyCommand=false"], script, output, errors, feed)

    async def close(self) -> None:
        if self._lifeline is not None:
            self._leave.put_nowait(None)
            await asyncio.wait([self._lifeline], timeout=3)
            self._lifeline.cancel()
            await asyncio.gather(self._lifeline, return_exceptions=True)
        if self._folder is not None:
            await asyncio.to_thread(shutil.rmtree, self._folder, ignore_errors=True)
        self._lifeline = self._folder = None

    async def _connect(self, farewell: str) -> None:
        """The shared connection itself waits on its input, which ends when Talaria does, however that is."""
        await self.close()
        self._folder, self._leave = Path(tempfile.mkdtemp(prefix="talaria-")), asyncio.Queue()
        said, ready = bytearray(), asyncio.Event()

        async def listen(data: bytes) -> None:
            said[:] = (said + data)[-2_000:]
            if b"talaria-ready" in said:
                ready.set()

        options = ["-oControlMaster=yes", "-oControlPersist=no", "-oServerAliveInterval=15"]
        script = f"trap '' HUP PIPE; echo talaria-ready; cat >/dev/null\n{farewell}"
        self._lifeline = asyncio.create_task(self._ssh(options, script, listen, listen, self._leave))
        self._lifeline.add_done_callback(lambda _: ready.set())
        try:
            await asyncio.wait_for(ready.wait(), _CONNECT_TIMEOUT_S)
        except BaseException as error:
            self._lifeline.cancel()
            await self.close()
            if not isinstance(error, TimeoutError):
                raise
        if self._lifeline is None or self._lifeline.done():
            if self._lifeline is not None:
                self._lifeline.result()
            cause = " ".join(said.decode(errors="replace").split()).rstrip(".") or "it did not answer"
            raise BackendError(
                f"Cannot reach {self._settings.host}: {cause}. Check that `ssh {self._settings.host}` works "
                "without asking for anything."
            )

    async def _ssh(
        self, options: list[str], script: str, output: Sink, errors: Sink, feed: Input | None
    ) -> None:
        if not (program := find_program("ssh", self._env.get("PATH", ""))):
            raise BackendError("The ssh backend needs the program ssh. Install OpenSSH's client.")
        # The first value given for an option is the one that ssh takes.
        argv = [program, "-T", "-a", "-x", f"-oControlPath={self._folder}/c", "-oBatchMode=yes", *options]
        argv += ["-oClearAllForwardings=yes", "-oRemoteCommand=none", *self._settings.options]
        argv += ["--", self._settings.host, _for_any_shell(script)]
        await self._processes.run(
            argv,
            output,
            owner="ssh",
            cwd=Path("/"),
            env=self._env,
            feed=feed,
            errors=errors,
        )


def _for_any_shell(script: str) -> str:
    """The user's login shell reads this first, and fish and csh have their own ideas of quotes."""
    plain = b' /._-=$(){}[]<>|&;:,*+#@~^?"'
    data = script.encode(errors="surrogateescape")
    spelled = "".join(
        chr(byte) if bytes([byte]).isalnum() or byte in plain else f"\\{byte:03o}" for byte in data
    )
    return f"exec sh -c 'eval \"$(printf -- \"$0\")\"' '{spelled}'"
