"""The link to a Docker container, through Docker's SDK."""

import asyncio
import os
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict

from tools.backends.container import Mounts
from tools.base.cancellation import uninterrupted
from tools.base.errors import BackendError
from tools.workspace.interface import Input, Sink

if TYPE_CHECKING:
    import docker

_STANDARD_ERROR = 2


class DockerSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    image: str
    host: str | None = None  # the engine's socket; by default as DOCKER_HOST says
    network: bool = False


class DockerLink:
    def __init__(
        self, settings: DockerSettings, environ: Mapping[str, str], label: str, mounts: Mounts
    ) -> None:
        self._mounts = mounts
        self._settings = settings
        self._environ = environ
        self._label = label
        self._api: docker.APIClient | None = None
        self._container: str | None = None
        self._lifeline: Any = None
        self._opening = asyncio.Lock()

    async def open(self, farewell: str) -> None:
        """The container needs no farewell: it ends, and is removed, as soon as its input does."""
        async with self._opening:
            await uninterrupted(asyncio.to_thread(self._start))

    async def call(self, script: str, output: Sink, errors: Sink, feed: Input | None) -> None:
        streams: list[Any] = []
        tasks: list[asyncio.Future[None]] = []
        loop = asyncio.get_running_loop()

        def pass_on(stream: int, data: bytes) -> None:
            async def take() -> None:
                await (errors if stream == _STANDARD_ERROR else output)(data)

            asyncio.run_coroutine_threadsafe(take(), loop).result()

        try:
            await uninterrupted(
                asyncio.to_thread(lambda: streams.append(self._exec(script, feed is not None)))
            )
            tasks.append(_in_own_thread(lambda: _receive(streams[0], pass_on)))
            tasks += [asyncio.create_task(_send(streams[0], feed))] if feed else []
            await tasks[0]
        finally:
            for task in tasks:
                task.cancel()
            for stream in streams:
                _hang_up(stream)

    async def close(self) -> None:
        async with self._opening:
            await asyncio.to_thread(self._stop)
            if self._api is not None:
                self._api.close()
                self._api = None

    def _start(self) -> None:
        with self._explained():
            import docker
            from docker.utils import kwargs_from_env

            if self._api and self._container and self._api.containers(filters={"id": self._container}):
                return
            self._stop()
            given = {"DOCKER_HOST": self._settings.host} if self._settings.host else dict(self._environ)
            api = self._api = self._api or docker.APIClient(**kwargs_from_env(given))
            mounts = [
                docker.types.Mount(str(m.target), str(m.source), "bind", not m.is_writable)
                for m in self._mounts
            ]
            limits = api.create_host_config(
                mounts=mounts,
                network_mode="default" if self._settings.network else "none",
                read_only=True,
                cap_drop=["ALL"],
                security_opt=["no-new-privileges"],
                init=True,
                auto_remove=True,
            )
            self._container = api.create_container(
                self._settings.image,
                entrypoint=["sh", "-c", "cat >/dev/null"],
                stdin_open=True,  # with `detach` off, the SDK also asks for it to close with its one client
                user=f"{os.getuid()}:{os.getgid()}" if hasattr(os, "getuid") else None,
                environment={"HOME": "/tmp", "TMPDIR": "/tmp"},
                labels={"talaria.session": self._label},
                host_config=limits,
                use_config_proxy=False,
            )["Id"]
            self._lifeline = api.attach_socket(self._container, {"stdin": 1, "stdout": 1, "stream": 1})
            api.start(self._container)

    def _stop(self) -> None:
        if self._api is not None and self._container is not None:
            with suppress(OSError):  # the SDK's errors for a container that has gone are among these
                self._api.remove_container(self._container, force=True)
            _hang_up(self._lifeline)
            self._container = self._lifeline = None

    def _exec(self, script: str, has_input: bool) -> Any:
        with self._explained():
            if self._api is None or self._container is None:
                raise BackendError("The Docker container is not running. Send the prompt again.")
            made = self._api.exec_create(self._container, ["sh", "-c", script], stdin=has_input)
            stream = self._api.exec_start(made["Id"], socket=True)
            _socket_of(stream).settimeout(None)
            return stream

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            from docker.errors import DockerException, ImageNotFound
        except ImportError as error:
            raise BackendError(
                "The docker backend needs Docker's SDK. Install Talaria with it: pipx install '.[docker]'"
            ) from error
        try:
            yield
        except ImageNotFound as error:
            image = self._settings.image
            raise BackendError(
                f"Docker has no image {image}. Fetch it with `docker pull {image}`."
            ) from error
        except (DockerException, OSError) as error:
            cause = getattr(error, "explanation", None) or error
            raise BackendError(
                f"Docker failed: {cause}. Check that the engine runs, and backends.docker in config.toml."
            ) from error


def _in_own_thread(work: Callable[[], None]) -> asyncio.Future[None]:
    """A command may run for hours, which would use up the threads that everything shares."""
    done: Future[None] = Future()

    def run() -> None:
        done.set_running_or_notify_cancel()
        try:
            work()
            done.set_result(None)
        except BaseException as error:  # noqa: BLE001 - raised where it is awaited
            done.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(done)


def _receive(stream: Any, pass_on: Callable[[int, bytes], None]) -> None:
    from docker.utils.socket import frames_iter

    with suppress(ConnectionError):
        for number, data in frames_iter(stream, tty=False):  # type: ignore[no-untyped-call]
            pass_on(number, data)


async def _send(stream: Any, feed: Input) -> None:
    with suppress(OSError):
        while (data := await feed.get()) is not None:
            await _in_own_thread(partial(_socket_of(stream).sendall, data))
        _socket_of(stream).shutdown(socket.SHUT_WR)


def _socket_of(stream: Any) -> Any:
    return getattr(stream, "_sock", stream)  # for a local engine, the SDK gives a file around the socket


def _hang_up(stream: Any) -> None:
    with suppress(OSError, AttributeError):
        _socket_of(stream).shutdown(socket.SHUT_RDWR)
    with suppress(OSError, AttributeError):
        stream._response.close()
