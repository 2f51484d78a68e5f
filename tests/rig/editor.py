"""An ACP client that drives the real process, and holds every message it gets to the protocol."""

import itertools
import json
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from tests.rig.protocol import violation

TALARIA = [sys.executable, "-m", "talaria"]
FILES = {"fs": {"readTextFile": True, "writeTextFile": True}}
ZED = {**FILES, "terminal": True, "_meta": {"terminal_output": True, "terminal-auth": True}}
SUBAGENTS = {"subagents": {}}
NOTICES = {"session": {"notices": {}}}
SILENCE = object()  # as an answer: give none
PATIENCE_S = 60


class RpcError(Exception):
    def __init__(self, code, message):
        super().__init__(message)
        self.code = code


class Editor:
    def __init__(self, env, cwd, command=(*TALARIA, "acp")):
        self.process = subprocess.Popen(
            command, env=env, cwd=cwd, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._ids = itertools.count(1)
        self._waiting = {}
        self._changed = threading.Condition()
        self._writing = threading.Lock()
        self.reset()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def reset(self):
        self.capabilities = {}
        self.messages = []
        self.violations = []
        self.answers = []  # for permission requests and forms, in order; then `once`
        self.buffers = {}  # path -> text that differs from the disk's, or an error
        self.format = lambda text: text
        self.saves = True
        self.serves = lambda text: text  # the form in which it gives a file's text
        self.makes_folders = True
        self.session = None

    def initialize(self, capabilities=None):
        self.capabilities = capabilities or {}
        info = {"name": "rig", "version": "1"}
        return self.request(
            "initialize", protocolVersion=1, clientCapabilities=self.capabilities, clientInfo=info
        )

    def open(self, cwd, capabilities=None, mode=None, **params):
        self.initialize(capabilities)
        reply = self.request("session/new", cwd=str(cwd), mcpServers=[], **params)
        self.session = reply["sessionId"]
        if mode:
            self.request("session/set_mode", sessionId=self.session, modeId=mode)
        return reply

    def load(self, session, cwd, method="session/load", **params):
        self.session = session
        return self.request(method, sessionId=session, cwd=str(cwd), mcpServers=[], **params)

    def start_prompt(self, *blocks, session=None):
        prompt = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
        return self.start("session/prompt", sessionId=session or self.session, prompt=prompt)

    def prompt(self, *blocks, session=None):
        return self.start_prompt(*blocks, session=session).result(PATIENCE_S)["stopReason"]

    def cancel(self):
        self.notify("session/cancel", sessionId=self.session)

    def start(self, method, **params):
        future = Future()
        future.id, future.method = next(self._ids), method
        self._waiting[future.id] = future
        self.send({"id": future.id, "method": method, "params": params})
        return future

    def request(self, method, **params):
        return self.start(method, **params).result(PATIENCE_S)

    def notify(self, method, **params):
        self.send({"method": method, "params": params})

    def send(self, message):
        self.send_bytes(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def send_bytes(self, data):
        with self._writing, suppress(BrokenPipeError, ValueError):
            self.process.stdin.write(data)
            self.process.stdin.flush()

    def wait_for(self, condition):
        with self._changed:
            assert self._changed.wait_for(condition, PATIENCE_S), self.messages[-5:]
        return condition()

    def asked(self, method="session/request_permission"):
        return [message["params"] for message in self.messages if message.get("method") == method]

    def updates(self, *kinds, session=None):
        updates = [
            p["update"] for p in self.asked("session/update") if p["sessionId"] == (session or self.session)
        ]
        return [update for update in updates if not kinds or update["sessionUpdate"] in kinds]

    def text(self, kind="agent_message_chunk", session=None):
        return "".join(update["content"].get("text", "") for update in self.updates(kind, session=session))

    def cards(self, session=None):
        """Each tool call as it looks after all its updates."""
        cards = {}
        for update in self.updates("tool_call", "tool_call_update", session=session):
            cards.setdefault(update["toolCallId"], {}).update(update)
        return list(cards.values())

    def assert_well_behaved(self):
        assert self.violations == []
        updates = self.updates("tool_call", "tool_call_update")
        shown = Counter(update["toolCallId"] for update in updates if update["sessionUpdate"] == "tool_call")
        ended = Counter(
            update["toolCallId"] for update in updates if update.get("status") in ("completed", "failed")
        )
        assert shown == ended, "each call ends exactly once"

    def stop(self):
        """Close the agent's input, and return its exit code."""
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        try:
            return self.process.wait(PATIENCE_S)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self._reader.join()
        self.process.stdout.close()
        with self._writing, suppress(BrokenPipeError):
            self.process.stdin.close()

    def _read(self):
        for line in self.process.stdout:
            if not line.endswith(b"\n"):  # it was killed in the middle of one
                break
            try:
                self._take(json.loads(line))
            except Exception as error:  # noqa: BLE001 - fails the test
                self.violations.append(f"{error!r} at {line[:500]!r}")
        for future in list(self._waiting.values()):
            future.set_exception(ConnectionError("the agent has exited"))

    def _take(self, message):
        future = None if "method" in message else self._waiting.pop(message.get("id"), None)
        if problem := self._violation(message, future and future.method):
            self.violations.append(problem)
        with self._changed:
            self.messages.append(message)
            self._changed.notify_all()
        if future and "error" in message:
            future.set_exception(RpcError(message["error"]["code"], message["error"]["message"]))
        elif future:
            future.set_result(message["result"])
        elif "method" in message and "id" in message:
            try:
                if (result := self._answer(message["method"], message["params"])) is not SILENCE:
                    self.send({"id": message["id"], "result": result})
            except RpcError as error:
                self.send({"id": message["id"], "error": {"code": error.code, "message": str(error)}})

    def _violation(self, message, method):
        return self._unadvertised(message) or violation(message, method)

    def _unadvertised(self, message):
        update, offered = message.get("params", {}).get("update", {}), self.capabilities
        needs = {
            "fs/read_text_file": offered.get("fs", {}).get("readTextFile"),
            "fs/write_text_file": offered.get("fs", {}).get("writeTextFile"),
            "elicitation/create": "form" in offered.get("elicitation", {}),
            "_talaria/turn": offered.get("_meta", {}).get("talaria_turns"),
            "notice": "notices" in offered.get("session", {}),
            "subagent_update": "subagents" in offered,
            "session_message": "subagents" in offered,
            "compaction_update": "compaction" in offered.get("session", {}),
        }
        allowed = needs.get(update.get("sessionUpdate") or message.get("method"), True)
        conventions = {
            "talaria_changed" if key == "talaria" else "terminal_output" for key in update.get("_meta", ())
        }
        if not allowed or not all(map(offered.get("_meta", {}).get, conventions)):
            return f"not advertised: {message}"
        return None

    def _answer(self, method, params):
        if method.startswith("fs/"):
            return self._serve_file(Path(params["path"]), params.get("content"))
        answer = self.answers.pop(0) if self.answers else "once"
        answer = answer(params) if callable(answer) else answer
        if isinstance(answer, str):
            assert answer in [option["optionId"] for option in params["options"]]
            return {"outcome": {"outcome": "selected", "optionId": answer}}
        return answer

    def _serve_file(self, path, content):
        """As editors do: buffers have plain newlines and no BOM, and a write is formatted and saved."""
        if content is None and isinstance(self.buffers.get(path), RpcError):
            raise self.buffers[path]
        if content is None and path in self.buffers:
            return {"content": self.serves(self.buffers[path])}
        if content is None:
            if not path.is_file():
                raise RpcError(-32002, "Resource not found")
            return {"content": self.serves(path.read_text("utf-8-sig", "replace"))}
        if not (self.makes_folders or path.parent.is_dir()):
            raise RpcError(-32603, "No such file or directory")
        self.buffers[path] = self.format(content).replace("\r\n", "\n")
        if self.saves:
            ending = "\r\n" if path.exists() and b"\r\n" in path.read_bytes() else "\n"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(self.buffers.pop(path), encoding="utf-8", newline=ending)
        return None
