"""A model server that you answer yourself: it writes each request to a file, and waits for a reply file."""

import argparse
import json
import os
import re
import sys
import threading
import time
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tools.base.encoding_detection import decode_text

FORMAT = """\
Text comes first, and is optional. Each line that begins with @call starts a tool call:

    I will look first.
    @call read_file {"path": "a.py"}
    @call write_file {"path": "b.py"}
    @arg content
    print("no escapes are needed here")
    @end

The JSON may run over several lines, or be left out. @arg gives one string argument as it stands, up to
@end, with its last newline; @end- drops that newline.
"""
_POLL_S = 0.05
_HEARTBEAT_S = 1


def parse_reply(source):
    """The text, and the calls as (name, arguments). Raises ValueError, naming the line."""
    text, calls, lines = [], [], enumerate(source.split("\n"), 1)
    for number, line in lines:
        if match := re.fullmatch(r"(?i)\s*@call\s+([\w.-]+)(.*)", line):
            calls.append((number, match[1], [match[2]], {}))
        elif calls and (match := re.fullmatch(r"(?i)\s*@arg\s+(\S+)\s*", line)):
            calls[-1][3][match[1]] = _block(number, lines)
        elif re.match(r"(?i)\s*@(call|arg|end)\b", line):
            raise ValueError(f"line {number}: expected @call NAME, and after it any @arg NAME ... @end")
        else:
            (calls[-1][2] if calls else text).append(line)
    if not calls and not "".join(text).strip():
        raise ValueError("it holds neither text nor a call")
    parsed = [(name, _arguments(number, "\n".join(rest)) | blocks) for number, name, rest, blocks in calls]
    return "\n".join(text).strip(), parsed


def _block(start, lines):
    block = ""
    for _, line in lines:
        if (mark := line.strip().lower()) in ("@end", "@end-"):
            return block if mark == "@end" else block.removesuffix("\n")
        block += line + "\n"
    raise ValueError(f"line {start}: this @arg has no @end")


def _arguments(number, source):
    try:
        arguments = json.loads(source if source.strip() else "{}")
    except json.JSONDecodeError as error:
        raise ValueError(f"line {number + error.lineno - 1}: bad JSON: {error.msg}") from error
    if not isinstance(arguments, dict):
        raise ValueError(f"line {number}: the arguments must be a JSON object")
    return arguments


def describe_request(request, earlier):
    """Only what it adds to the longest of the `earlier` requests that it extends, given by number."""
    messages, tools = request["messages"], request.get("tools") or []
    extended = [
        (len(each["messages"]), number)
        for number, each in earlier.items()
        if messages[: len(each["messages"])] == each["messages"]
    ]
    known, base = max(extended, default=(0, None))
    parts = []
    if base and known == len(messages):
        parts.append(f"[The messages of request {base:03} again.]")
    elif base:
        parts.append(f"[All of request {base:03}, and then:]")
    old_tools = (earlier[base].get("tools") or []) if base else []
    parts += [f"===== tool withdrawn: {tool['function']['name']}" for tool in old_tools if tool not in tools]
    for tool in (tool["function"] for tool in tools if tool not in old_tools):
        schema = json.dumps(tool.get("parameters"), ensure_ascii=False)
        parts.append(f"===== tool offered: {tool['name']}\n{tool.get('description', '')}\n{schema}")
    return "\n\n".join([*parts, *map(_describe_message, messages[known:])]) + "\n"


def _describe_message(message):
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "\n".join(part.get("text", f"[{part.get('type')}]") for part in content)
    calls = [
        f"@call {call['function']['name']} {call['function']['arguments']}  ({call['id']})"
        for call in message.get("tool_calls") or []
    ]
    heading = f"===== {message['role']} {message.get('tool_call_id', '')}".strip()
    return "\n".join(filter(None, [heading, content, *calls]))


class ManualModel(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, folder, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.folder = folder
        self._requests = {}
        self._lock = threading.Lock()
        folder.mkdir(parents=True, exist_ok=True)
        self._last = max((int(path.name[:-12]) for path in folder.glob("[0-9]*.request.txt")), default=0)
        (folder / "FORMAT.txt").write_text(FORMAT)

    def path(self, number, kind):
        return self.folder / f"{number:03}.{kind}.txt"

    def post(self, request):
        """Write the request's file, and give its number."""
        with self._lock:
            text = describe_request(request, self._requests)
            number = self._last = self._last + 1
            self._requests[number] = request
        self.write(number, "request", f"{text}\n[Answer in {self.path(number, 'reply').name}]\n")
        return number

    def write(self, number, kind, text):
        draft = self.folder / f".{number}.draft"  # so that nobody reads half a file
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
        os.replace(draft, self.path(number, kind))
        details = [] if kind == "request" else [text.strip()]
        print(self.path(number, kind), *details, file=sys.stderr, flush=True)

    def await_reply(self, number, heartbeat):
        """A file counts once it has stopped changing. A bad one is reported, and can be saved again."""
        path, seen, refused, beaten = self.path(number, "reply"), b"", b"", time.monotonic()
        while True:
            time.sleep(_POLL_S)
            if time.monotonic() - beaten > _HEARTBEAT_S:
                heartbeat()
                beaten = time.monotonic()
            before, seen = seen, b""
            with suppress(FileNotFoundError):
                seen = path.read_bytes()
            if seen and seen == before and seen != refused:
                try:
                    reply = parse_reply(decode_text(seen) or "")
                except ValueError as error:
                    refused = seen
                    self.write(number, "error", f"{path.name}: {error}. Save it again; the request waits.\n")
                else:
                    self.path(number, "error").unlink(missing_ok=True)
                    return reply


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self._begin(200, "application/json")
        self.wfile.write(b'{"data": [{"id": "manual"}]}')

    def do_POST(self):
        try:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if not self.path.endswith("/chat/completions") or not request["stream"]:
                raise ValueError(self.path)
            number = self.server.post(request)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            self._begin(400, "application/json")
            message = f"Only streamed Chat Completions requests are served ({error!r})."
            self.wfile.write(json.dumps({"error": {"message": message}}).encode())
            return
        try:
            self._begin(200, "text/event-stream")
            text, calls = self.server.await_reply(number, lambda: self.wfile.write(b": waiting\n\n"))
            self._send(number, text, calls)
        except ConnectionError:
            self.server.write(number, "error", "The client has stopped waiting for this reply.\n")

    def _begin(self, status, kind):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()

    def _send(self, number, text, calls):
        delta = {"role": "assistant", "content": text}
        for index, (name, arguments) in enumerate(calls):
            function = {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}
            call_id = f"call_{number}_{index + 1}_{uuid.uuid4().hex[:4]}"
            call = {"index": index, "id": call_id, "type": "function", "function": function}
            delta.setdefault("tool_calls", []).append(call)
        choice = {"index": 0, "delta": delta, "finish_reason": "tool_calls" if calls else "stop"}
        self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n".encode())


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=FORMAT, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="for the requests and replies")
    parser.add_argument("--port", type=int, default=0, help="by default a free one")
    arguments = parser.parse_args()
    try:
        server = ManualModel(arguments.folder, arguments.port)
    except (OSError, OverflowError) as error:
        sys.exit(f"Cannot serve {arguments.folder} on port {arguments.port}: {error}")
    print(f"export OPENAI_BASE_URL={server.url} TALARIA_MODEL=openai/manual", flush=True)
    print("Talaria waits 10 minutes for a reply, unless limits.model_silence_s says more.", file=sys.stderr)
    with server, suppress(KeyboardInterrupt):
        server.serve_forever()


if __name__ == "__main__":
    main()
