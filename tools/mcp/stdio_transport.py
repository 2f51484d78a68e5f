"""The stdio transport. Unlike the SDK's own, its server cannot outlive Talaria."""

import asyncio
import math
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter
from pydantic import ValidationError

from tools.base.cancellation import uninterrupted
from tools.base.errors import ToolError
from tools.mcp.connection_context import Launch, Signs
from tools.mcp.line_buffer import Lines
from tools.process.supervisor import ProcessSupervisor
from tools.workspace.interface import Input

Streams = tuple[MemoryObjectReceiveStream[SessionMessage | Exception], MemoryObjectSendStream[SessionMessage]]

_GRACE_S = 0.5  # between the end of its input and being stopped


@asynccontextmanager
async def over_pipes(launch: Launch, processes: ProcessSupervisor, signs: Signs) -> AsyncIterator[Streams]:
    inward, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, outward = anyio.create_memory_object_stream[SessionMessage](math.inf)
    feed, lines, owner = Input(), Lines(), uuid.uuid4().hex

    async def hear(data: bytes) -> None:
        for line in filter(bytes.strip, lines.add(data).splitlines()):
            try:
                message = jsonrpc_message_adapter.validate_json(line.removeprefix(b"\xef\xbb\xbf"))
            except ValidationError:
                await signs.overhear(line[:1_000] + b"\n")
                continue
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                await inward.send(SessionMessage(message))

    async def speak() -> None:
        async for each in outward:
            feed.put_nowait(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
        feed.put_nowait(None)

    async def run() -> None:
        start = partial(processes.run, owner=owner, cwd=launch.cwd, env=launch.env, may_daemonise=True)
        with inward:
            try:
                ending = await start(launch.argv, hear, feed=feed, errors=signs.overhear)
                signs.lose(f"It exited with code {ending.code}.")
            except (OSError, ToolError) as error:
                signs.lose(str(error))

    async def stop() -> None:
        outgoing.close()
        incoming.close()
        await asyncio.wait(tasks, timeout=_GRACE_S)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        outward.close()
        await processes.end(owner)

    tasks = [asyncio.create_task(run()), asyncio.create_task(speak())]
    try:
        yield incoming, outgoing
    finally:
        await uninterrupted(stop())
