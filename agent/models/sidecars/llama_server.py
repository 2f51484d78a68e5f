"""The `local` provider: a llama-server of our own, for a GGUF file or a Hugging Face repository."""

import asyncio
import json
import os
import re
import socket
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import httpx2

from agent.base.errors import ModelError
from agent.config.settings import LocalSettings
from agent.models.sidecars.sidecar import Sidecar
from agent.transcript.events import Notice
from tools.network.bridge import child_environment, explain_setup_failure
from tools.process.python_command import python_command

USUAL_WINDOW = 32_768
_HEALTH_POLL_S = 0.1


def locate_weights(name: str, cwd: Path) -> Path | str:
    """A file, or else `owner/repository[:part of a file's name]`. This blocks."""
    path = cwd / os.path.expanduser(name)
    if path.is_file():
        return path
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(:[\w./-]+)?", name) and (
        ":" in name or path.suffix.lower() != ".gguf"
    ):
        return name
    raise ModelError(
        f"local/{name} is neither a file nor a Hugging Face repository. Write local//path/to/model.gguf, "
        "or local/OWNER/REPOSITORY."
    )


@dataclass(frozen=True)
class LlamaServer:
    program: str
    weights: Path | str
    window: int
    settings: LocalSettings
    environ: Mapping[str, str]
    client: httpx2.AsyncClient

    async def serve(self, sidecar: Sidecar) -> None:
        file = self.weights if isinstance(self.weights, Path) else await self._download(self.weights, sidecar)
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            port = free.getsockname()[1]
        argv = [self.program, "--model", str(file), "--ctx-size", str(self.window), "--jinja"]
        argv += [*self.settings.arguments, "--host", "127.0.0.1", "--port", str(port)]
        sidecar.tell(Notice("info", f"Starting llama-server with {file.name}"))
        watching = asyncio.create_task(self._await_health(f"http://127.0.0.1:{port}", sidecar))
        try:
            fault = await sidecar.run(argv, {**self.environ, "LLAMA_API_KEY": sidecar.key}, lambda line: None)
        finally:
            watching.cancel()
        raise ModelError(
            f"llama-server stopped. Check that {file} is a whole GGUF file, that there is memory enough for "
            f"it, and that llama.cpp is up to date. Its last words were:\n{fault}"
        )

    async def _await_health(self, url: str, sidecar: Sidecar) -> None:
        while True:
            with suppress(httpx2.HTTPError):
                if (await self.client.get(f"{url}/health")).is_success:
                    return sidecar.opened(f"{url}/v1")
            await asyncio.sleep(_HEALTH_POLL_S)

    async def _download(self, repository: str, sidecar: Sidecar) -> Path:
        files = []

        def read(line: str) -> None:
            with suppress(ValueError):
                match json.loads(line):
                    case {"path": str(path)}:
                        files.append(Path(path))
                    case {"name": name, "done": done, "total": total}:
                        title = f"Downloading {name}: {100 * done // total}% of {total / 1e9:.2g} GB"
                        sidecar.tell(Notice("info", title))

        script = python_command(str(Path(__file__).with_name("fetch_gguf.py")))
        async with child_environment(self.environ) as environ:
            fault = await sidecar.run([*script, *repository.split(":")], environ, read)
        if fault or not files:
            why = explain_setup_failure(fault, self.environ) or fault.rpartition("\n")[2]
            raise ModelError(f"{repository} could not be downloaded. {why}")
        return files[0]
