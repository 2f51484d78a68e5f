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
from agent.config.tables.models import LocalSettings
from agent.models.sidecars.sidecar import Sidecar
from agent.transcript.events import Notice
from tools.network.bridge import child_environment, explain_setup_failure
from tools.process.python_command import python_command

DEFAULT_WINDOW = 32_768
_HEALTH_POLL_S = 0.1
_REPOSITORY = r"\w[\w.-]*/\w[\w.-]*(:[\w./-]+)?"  # As in `owner/repository` or `owner/repository:Q8_0`.


def locate_weights(name: str, cwd: Path) -> Path | str:
    """The path of the file that `name` names, or `name` itself if it is a Hugging Face repository.

    Raises ModelError if it is neither. This blocks.
    """
    path = cwd / os.path.expanduser(name)
    if path.is_file():
        return path

    is_missing_file = ":" not in name and path.suffix.lower() == ".gguf"
    if re.fullmatch(_REPOSITORY, name) and not is_missing_file:
        return name
    raise ModelError(
        f"local/{name} is neither a file nor a Hugging Face repository. Write local//path/to/model.gguf, "
        "or local/OWNER/REPOSITORY."
    )


@dataclass(frozen=True)
class LlamaServer:
    program: str
    weights: Path | str  # A GGUF file, or the Hugging Face repository to download one from.
    window: int
    settings: LocalSettings
    environ: Mapping[str, str]
    client: httpx2.AsyncClient

    async def serve(self, sidecar: Sidecar) -> None:
        """Run llama-server until this is cancelled. Raises ModelError if the server stops by itself."""
        file = self.weights if isinstance(self.weights, Path) else await self._download(self.weights, sidecar)
        port = _free_port()
        argv = [self.program, "--model", str(file), "--ctx-size", str(self.window), "--jinja"]
        argv += [*self.settings.arguments, "--host", "127.0.0.1", "--port", str(port)]

        sidecar.notify(Notice("info", f"Starting llama-server with {file.name}"))
        health_check = asyncio.create_task(self._wait_until_healthy(f"http://127.0.0.1:{port}", sidecar))
        environ = {**self.environ, "LLAMA_API_KEY": sidecar.key}
        try:
            error_output = await sidecar.run_program(argv, environ, on_line=lambda line: None)
        finally:
            health_check.cancel()
        raise ModelError(
            f"llama-server stopped. Check that {file} is a whole GGUF file, that there is memory enough for "
            f"it, and that llama.cpp is up to date. Its last output was:\n{error_output}"
        )

    async def _wait_until_healthy(self, url: str, sidecar: Sidecar) -> None:
        """Poll the server at `url` until it has loaded the model, and then mark `sidecar` as ready."""
        while True:
            with suppress(httpx2.HTTPError):
                response = await self.client.get(f"{url}/health")
                if response.is_success:
                    sidecar.set_ready(f"{url}/v1")
                    return
            await asyncio.sleep(_HEALTH_POLL_S)

    async def _download(self, repository: str, sidecar: Sidecar) -> Path:
        """Run fetch_gguf.py, show its progress, and return the path of the file. Raises ModelError."""
        files = []

        def on_line(line: str) -> None:
            with suppress(ValueError):
                match json.loads(line):
                    case {"path": str(path)}:
                        files.append(Path(path))
                    case {"name": name, "done": done, "total": total}:
                        title = f"Downloading {name}: {100 * done // total}% of {total / 1e9:.2g} GB"
                        sidecar.notify(Notice("info", title))

        script = python_command(str(Path(__file__).with_name("fetch_gguf.py")))
        async with child_environment(self.environ) as environ:
            error_output = await sidecar.run_program([*script, *repository.split(":")], environ, on_line)

        if error_output or not files:
            last_line = error_output.rpartition("\n")[2]
            cause = explain_setup_failure(error_output, self.environ) or last_line
            raise ModelError(f"{repository} could not be downloaded. {cause}")
        return files[0]


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
    return port
