"""The run_code tool. Python that it runs can call the other tools, over its own input and output."""

import asyncio
import json
import shlex
import time
import uuid
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Literal

from pydantic import PositiveFloat

from tools.base.cancellation import uninterrupted
from tools.base.errors import ToolError
from tools.builtin.run_command import RUN_COMMAND, RunCommand, effective_timeout
from tools.contract.command_outcome import command_outcome
from tools.contract.long_output import OutputCollector
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import Parameters, Tool, ToolAction, ToolCard, ToolContext
from tools.policy.effects import Execute, Need
from tools.workspace.interface import CommandExit, Input

_PROGRAMS = {"python": "python3", "javascript": "node"}


class RunCode(Parameters):
    language: Literal["python", "javascript", "shell"] = "python"
    code: str
    timeout_s: PositiveFloat | None = None
    needs: Need | None = None


class _Splitter:
    """Takes the lines that begin with `mark` out of a stream of output."""

    def __init__(self, mark: bytes, most_bytes: int, output: Callable[[bytes], Awaitable[None]]) -> None:
        self.requests: asyncio.Queue[bytes] = asyncio.Queue()
        self._mark, self._most_bytes, self._output = mark, most_bytes, output
        self._held = bytearray()

    async def add(self, data: bytes) -> None:
        held = self._held
        held += data
        while (start := held.find(self._mark)) >= 0 and (end := held.find(b"\n", start)) >= 0:
            await self._output(bytes(held[:start]))
            self.requests.put_nowait(bytes(held[start + len(self._mark) : end]))
            del held[: end + 1]
        if start < 0:  # the end may be the beginning of a mark
            start = held.rfind(self._mark[:1], -len(self._mark))
        await self.flush(start if start >= 0 and len(held) < self._most_bytes else len(held))

    async def flush(self, count: int | None = None) -> None:
        if data := bytes(self._held[:count]):
            del self._held[:count]
            await self._output(data)


async def _prepare(call: RunCode, context: ToolContext) -> ToolAction:
    if call.language == "shell":
        command = RunCommand(command=call.code, timeout_s=call.timeout_s, needs=call.needs)
        return await RUN_COMMAND.prepare(command, context)
    if not call.code.strip():
        raise ToolError("code must not be empty.")
    cwd, program = context.workspace.folders.cwd, _PROGRAMS[call.language]
    card = ToolCard(f"Run {call.language}", "execute", command=program, cwd=str(cwd), code=call.code)
    return ToolAction(card, (Execute(program, cwd, call.needs, code=call.code),), lambda: _run(call, context))


async def _run(call: RunCode, context: ToolContext) -> ToolOutcome:
    spill, mark = OutputCollector(context.long_output_file, context.limits), f"\x1e{uuid.uuid4().hex}"
    timeout_s, confinement = effective_timeout(call.timeout_s, context), context.clearance.confinement
    feed: Input = asyncio.Queue()

    async def sink(data: bytes) -> None:
        context.output.add(data)
        await spill.add(data)

    if call.language == "python":
        guest = await asyncio.to_thread(Path(__file__).with_name("run_code_guest.py").read_text)
        command = f"exec python3 -u -c {shlex.quote(guest)}"
        feed.put_nowait(json.dumps({"mark": mark, "code": call.code}).encode() + b"\n")
    else:
        command = "exec node -"
        feed.put_nowait(call.code.encode())
        feed.put_nowait(None)
    splitter = _Splitter(mark.encode(), 2 * context.limits.editable_bytes, sink)
    running = asyncio.create_task(
        context.workspace.run(command, splitter.add, None, confinement=confinement, feed=feed)
    )
    try:
        with context.documents.command_running():
            ending = await _serve(running, splitter.requests, feed, context, timeout_s)
    finally:
        running.cancel()
        await uninterrupted(asyncio.gather(running, return_exceptions=True))
        await splitter.flush()
        context.output.flush()
    if ending is None:
        return ToolOutcome(
            f"{spill.text()}\n[Stopped, as one of its calls ended the turn.]".lstrip(), ok=False
        )
    return command_outcome(spill.text(), ending, timeout_s, confinement, context.workspace.folders)


async def _serve(
    running: asyncio.Task[CommandExit],
    requests: asyncio.Queue[bytes],
    feed: Input,
    context: ToolContext,
    seconds: float,
) -> CommandExit | None:
    """Answer the code's calls until it ends. Their time, and the user's, does not count against it."""
    for _count in range(context.limits.code_calls + 1):
        request, began = asyncio.create_task(requests.get()), time.monotonic()
        try:
            await asyncio.wait([running, request], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            request.cancel()
        if running.done() or not request.done():
            return running.result() if running.done() else CommandExit(None)
        seconds -= time.monotonic() - began
        name, _, arguments = request.result().decode(errors="replace").partition(" ")
        outcome = await context.call_tool(name, arguments)
        if outcome.ends_turn:
            return None
        feed.put_nowait(json.dumps({"ok": outcome.ok, "text": outcome.text}).encode() + b"\n")
    raise ToolError(f"The code was stopped after {context.limits.code_calls} tool calls. Do less in one run.")


RUN_CODE = Tool(
    "run_code",
    "Run a program in the working folder and get what it prints. Python can call these same tools, as in "
    "tools.read_file(path=...), which returns the text or raises ToolError.",
    RunCode,
    _prepare,
)
