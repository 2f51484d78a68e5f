"""The ACP client. It shares one thread with the model server, and parses updates only off the clock."""

import asyncio
import itertools
import json
from dataclasses import dataclass
from time import perf_counter
from typing import Any, cast

CAPABILITIES = {"fs": {"readTextFile": False, "writeTextFile": False}, "terminal": False}


class NotDoneError(Exception):
    """The agent did not do the work that was to be measured."""


@dataclass(frozen=True)
class Reply:
    arrived: float
    result: dict[str, Any]
    error: str = ""

    def checked(self) -> "Reply":
        if self.error:
            raise NotDoneError(self.error)
        return self


class Client(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.approvals = 0
        self.exited = asyncio.Event()
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Reply]] = {}
        self._updates: list[tuple[float, bytes]] = []
        self._rest = b""

    def request(self, method: str, **params: object) -> asyncio.Future[Reply]:
        if self.exited.is_set():
            raise NotDoneError("it exited")
        number, future = next(self._ids), asyncio.get_running_loop().create_future()
        self._waiting[number] = future
        self._send(id=number, method=method, params=params)
        return future

    def notify(self, method: str, **params: object) -> None:
        self._send(method=method, params=params)

    def take_text(self) -> list[tuple[float, str]]:
        """Each piece of the agent's message since the last call, with the time at which it arrived."""
        lines, self._updates = self._updates, []
        try:
            updates = [(arrived, json.loads(line)["params"]["update"]) for arrived, line in lines]
            return [
                (arrived, update["content"].get("text", ""))
                for arrived, update in updates
                if update["sessionUpdate"] == "agent_message_chunk"
            ]
        except (ValueError, KeyError, TypeError) as error:
            raise NotDoneError(f"it sent a malformed update ({error!r})") from error

    def close_input(self) -> None:
        self._input.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        pipe = cast(asyncio.SubprocessTransport, transport).get_pipe_transport(0)
        self._input = cast(asyncio.WriteTransport, pipe)

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        now = perf_counter()
        *lines, self._rest = (self._rest + cast(bytes, data)).split(b"\n")
        for line in lines:
            if b'"session/update"' in line:
                self._updates.append((now, line))
            else:
                self._take(now, line)

    def process_exited(self) -> None:
        self.exited.set()
        for future in self._waiting.values():
            if not future.done():
                future.set_result(Reply(perf_counter(), {}, "it exited"))

    def _take(self, now: float, line: bytes) -> None:
        try:
            message = json.loads(line)
        except ValueError:
            return  # a banner or a log line, which editors pass over too
        match message:
            case {"method": "session/update"}:
                self._updates.append((now, line))
            case {"method": "session/request_permission", "id": number, "params": {"options": options}}:
                self.approvals += 1
                chosen = min(options, key=lambda o: (o["kind"] != "allow_once", o["kind"] != "allow_always"))
                outcome = {"outcome": "selected", "optionId": chosen["optionId"]}
                self._send(id=number, result={"outcome": outcome})
            case {"method": _, "id": number}:
                self._send(id=number, error={"code": -32601, "message": "Method not found"})
            case {"id": int(number)} if (future := self._waiting.pop(number, None)) and not future.done():
                error = f"it answered {json.dumps(message['error'])[:200]}" if "error" in message else ""
                future.set_result(Reply(now, message.get("result") or {}, error))

    def _send(self, **message: object) -> None:
        self._input.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
