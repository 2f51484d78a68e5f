"""A Chat Completions server on loopback that plays scripted replies and is as strict as the real ones."""

import itertools
import json
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

STALL = object()  # in a stream: send nothing more until the script is reset
CUT = object()  # in a stream: drop the connection
USAGE = {"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 20}}

_ids = itertools.count(1)


@dataclass
class Refusal:
    status: int
    message: str = "scripted failure"
    headers: dict = field(default_factory=dict)


def delta(**fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": None}]}


def finish(reason):
    return [{"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}, USAGE, "[DONE]"]


def say(text, *, thought="", reason="stop"):
    thinking = [delta(reasoning_content=thought)] if thought else []
    return [*thinking, *(delta(content=word) for word in re.findall(r"\s*\S+", text)), *finish(reason)]


def calls(*pairs):
    """A reply of (name, arguments) calls, each with its arguments split over two chunks."""
    chunks = []
    for index, (name, arguments) in enumerate(pairs):
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        head = {"index": index, "id": f"call_{next(_ids)}", "function": {"name": name, "arguments": text[:5]}}
        tail = {"index": index, "function": {"arguments": text[5:]}}
        chunks += [delta(tool_calls=[head]), delta(tool_calls=[tail])]
    return [*chunks, *finish("tool_calls")]


def call(name, **arguments):
    return calls((name, arguments))


def fault_in(request):
    """Why a provider would answer 400, if it would."""
    messages, awaited, seen = request["messages"], [], set()
    if messages[0]["role"] != "system" or messages[-1]["role"] not in ("user", "tool"):
        return "the messages must begin with system and end with user or tool"
    for message in messages[1:]:
        if message["role"] == "tool":
            if not awaited or awaited.pop(0) != message["tool_call_id"]:
                return "a tool message must answer the preceding tool_calls, in order"
        elif awaited:
            return "each of the tool_calls must be answered by a tool message"
        if message["role"] == "system" or not (message["content"] or message.get("tool_calls")):
            return "a message is empty or out of place"
        for made in message.get("tool_calls", ()):
            if made["id"] in seen or not re.fullmatch(r"[\w-]{1,64}", made["function"]["name"], re.ASCII):
                return "a call has a repeated id or an illegal name"
            try:
                json.loads(made["function"]["arguments"]).keys()
            except (ValueError, AttributeError):
                return "a call's arguments are not a JSON object"
            awaited.append(made["id"])
            seen.add(made["id"])
    return "the last tool_calls are not answered" if awaited else None


class ModelServer(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.released = threading.Event()
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def reset(self):
        self.released.set()
        self.released = threading.Event()
        self.steps = []
        self.otherwise = lambda request: Refusal(400, "the script has run out")
        self.bodies = []
        self.faults = []
        self.key = None
        self.listing = [{"id": "mock"}]

    def play(self, *steps):
        """Each step is a stream, a Refusal, or a function from the request to either."""
        self.steps += steps

    @property
    def requests(self):
        return [json.loads(body) for body in self.bodies]

    def results(self):
        """The tool results in the latest request."""
        return [message["content"] for message in self.requests[-1]["messages"] if message["role"] == "tool"]

    def assert_only_grew(self):
        for before, after in itertools.pairwise(self.bodies):
            assert after.startswith(before.removesuffix(b"]}"))

    def stop(self):
        self.released.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        if self._authorised():
            self._json(200, {"data": self.server.listing})

    def do_POST(self):
        server, size = self.server, int(self.headers["Content-Length"])
        body = self.rfile.read(size)
        if len(body) < size or not self._authorised():
            return
        request = json.loads(body)
        server.bodies.append(body)
        if fault := fault_in(request) or (self.path != "/v1/chat/completions" and "no such path"):
            server.faults.append(fault)
            step = Refusal(400, fault)
        else:
            step = server.steps.pop(0) if server.steps else server.otherwise
        step = step(request) if callable(step) else step
        if isinstance(step, Refusal):
            self._json(step.status, {"error": {"message": step.message}}, step.headers)
        elif isinstance(step, dict):
            self._json(200, step)
        else:
            self._stream(step, server.released)

    def _authorised(self):
        offered = self.headers.get("Authorization", "")
        if self.server.key and offered != f"Bearer {self.server.key}":
            self._json(401, {"error": {"message": f"Incorrect API key provided: {offered[7:]}"}})
            return False
        return True

    def _json(self, status, body, headers=()):
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(data),
            **dict(headers),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def _stream(self, items, released):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for item in items:
            if item is STALL:
                released.wait(60)
            if item is STALL or item is CUT:
                self.close_connection = True
                return
            if callable(item):
                item()
                continue
            text = item if isinstance(item, str | bytes) else json.dumps(item, ensure_ascii=False)
            data = text if isinstance(text, bytes) else f"data: {text}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")
