"""The least that gets through the race, so its times bound what the client and the server add.

It is no agent: it keeps no history, and imitates `echo` in place of running it.
"""

import json
import os
import select
import socket
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

UPDATE = (
    b'{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s","update":'
    b'{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":%s}}}}\n'
)


def receive(server: socket.socket) -> Iterator[bytes]:
    """Lines of the reply. In a turn, any input is a cancel."""
    rest = b""
    while True:
        sys.stdout.buffer.flush()
        if 0 in select.select([0, server.fileno()], [], [])[0]:
            raise InterruptedError
        *lines, rest = (rest + server.recv(1 << 16)).split(b"\r\n")
        for line in lines:
            if line == b"0":
                return
            yield line


def ask(server: socket.socket, text: str) -> Any:
    """Relay the model's words, and return its call if it makes one."""
    body = json.dumps({"tools": ["read", "shell"], "messages": [{"content": text}], "stream": True}).encode()
    server.sendall(b"POST /v1/chat/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
    call = None
    for line in receive(server):
        if word := line.partition(b'"delta":{"content":')[2].partition(b"}")[0]:
            sys.stdout.buffer.write(UPDATE % word)
        elif b'"tool_calls":' in line:
            call = json.loads(line.removeprefix(b"data: "))["choices"][0]["delta"]["tool_calls"][0]
    return call


def use(arguments: dict[str, str]) -> str:
    if "path" in arguments:
        with open(arguments["path"]) as file:
            return file.read()
    program, *words = arguments["command"].split()
    if program == "echo":
        return " ".join(words)
    process = subprocess.Popen([program, words[0]])
    select.select([0], [], [])
    process.kill()
    raise InterruptedError


def connect(url: str) -> socket.socket:
    server = socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2].partition("/")[0])))
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return server


def main(url: str) -> None:
    server = None
    while line := os.read(0, 1 << 16):
        message = json.loads(line)
        result: dict[str, object] = {"protocolVersion": 1, "sessionId": "s"}
        if message["method"] == "session/prompt":
            server, text = server or connect(url), message["params"]["prompt"][0]["text"]
            try:
                while call := ask(server, text):
                    text = f"{call['id']}: {use(json.loads(call['function']['arguments']))}"
                result = {"stopReason": "end_turn"}
            except InterruptedError:
                server, result = None, {"stopReason": "cancelled"}
        if "id" in message:
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
