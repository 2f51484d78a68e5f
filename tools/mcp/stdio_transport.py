"""The stdio transport. Unlike with the SDK's own, the server's process cannot outlive Talaria."""

import asyncio
import codecs
import math
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter
from pydantic import ValidationError

from tools.base.cancellation import uninterrupted
from tools.base.errors import ToolError
from tools.mcp.connection_status import ConnectionStatus
from tools.mcp.line_buffer import LineBuffer
from tools.mcp.stdio_command import StdioCommand
from tools.process.supervisor import ProcessSupervisor
from tools.workspace.interface import Input

# The incoming and the outgoing messages, as the SDK's client takes them.
MessageStreams = tuple[
    MemoryObjectReceiveStream[SessionMessage | Exception], MemoryObjectSendStream[SessionMessage]
]

_EXIT_GRACE_S = 0.5  # How long a server has to exit by itself once its input has ended.
_MAX_STRAY_LINE_BYTES = 1_000


@asynccontextmanager
async def open_stdio_transport(
    command: StdioCommand, processes: ProcessSupervisor, status: ConnectionStatus
) -> AsyncIterator[MessageStreams]:
    """Run the server until the block ends, and yield the streams of its messages."""
    process = _StdioProcess(command, processes, status)
    try:
        yield process.incoming, process.outgoing
    finally:
        await uninterrupted(process.stop())


class _StdioProcess:
    """A server's process, with one message on each line of its input and output. Creating it starts it."""

    def __init__(self, command: StdioCommand, processes: ProcessSupervisor, status: ConnectionStatus) -> None:
        self._incoming_sender, self.incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        self.outgoing, self._outgoing_receiver = anyio.create_memory_object_stream[SessionMessage](math.inf)
        self._processes = processes
        self._status = status
        self._stdin = Input()
        self._lines = LineBuffer()
        self._owner = uuid.uuid4().hex
        self._tasks = [asyncio.create_task(self._run(command)), asyncio.create_task(self._write_messages())]

    async def stop(self) -> None:
        """End the server's input, give it a moment to exit, and then end all its processes."""
        self.outgoing.close()
        self.incoming.close()
        await asyncio.wait(self._tasks, timeout=_EXIT_GRACE_S)

        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        self._outgoing_receiver.close()
        await self._processes.end(self._owner)

    async def _run(self, command: StdioCommand) -> None:
        with self._incoming_sender:
            try:
                exit_status = await self._processes.run(
                    command.argv,
                    self._read_messages,
                    owner=self._owner,
                    cwd=command.cwd,
                    env=command.env,
                    may_daemonise=True,
                    feed=self._stdin,
                    errors=self._status.add_stderr,
                )
                self._status.mark_lost(f"It exited with code {exit_status.code}.")
            except (OSError, ToolError) as error:
                self._status.mark_lost(str(error))

    async def _read_messages(self, data: bytes) -> None:
        """Pass on the messages in a piece of the server's output. Other lines are treated as stderr."""
        for line in self._lines.add(data).splitlines():
            if not line.strip():
                continue
            try:
                message = jsonrpc_message_adapter.validate_json(line.removeprefix(codecs.BOM_UTF8))
            except ValidationError:
                await self._status.add_stderr(line[:_MAX_STRAY_LINE_BYTES] + b"\n")
                continue
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                await self._incoming_sender.send(SessionMessage(message))

    async def _write_messages(self) -> None:
        async for item in self._outgoing_receiver:
            line = item.message.model_dump_json(by_alias=True, exclude_unset=True)
            self._stdin.put_nowait(line.encode() + b"\n")
        self._stdin.put_nowait(None)  # This closes the server's input.
