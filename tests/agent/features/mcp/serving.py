"""Servers for the tests: the stub as a program, and over HTTP with an authorization server beside it."""

import asyncio
import base64
import gzip
import hashlib
import json
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.agent.features.mcp.stub import Stub
from tests.rig.editor import PATIENCE_S


def stub(**plan):
    script = str(Path(__file__).with_name("stub.py"))
    return {"command": sys.executable, "args": ["-S", script, json.dumps(plan)]}


def toml(**servers):
    def value(each):
        if isinstance(each, dict):
            return "{" + ", ".join(f"{json.dumps(key)} = {value(inner)}" for key, inner in each.items()) + "}"
        return json.dumps(each)

    return "".join(f"mcp_servers.{name} = {value(fields)}\n" for name, fields in servers.items())


async def until(condition):
    async with asyncio.timeout(PATIENCE_S):
        while not condition():
            await asyncio.sleep(0.01)


async def status(agent, *words):
    """`/mcp`, once it has all the `words`, or else once no server is connecting."""
    async with asyncio.timeout(PATIENCE_S):
        while True:
            answer = await agent.command("/mcp")
            if all(word in answer for word in words) if words else "connecting" not in answer:
                return answer
            await asyncio.sleep(0.02)


class WebServer(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/mcp"
        self.plan, self.sessions, self.calls = {}, set(), []
        self.tokens = None  # those that it takes; None asks for none
        self.registers, self.packs = True, False
        self.grants, self.authorizations, self.revoked = [], [], []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_DELETE(self):
        self._reply(200)

    def do_GET(self):
        server, (_, _, path, query, _) = self.server, urlsplit(self.path)
        if path.startswith("/.well-known/oauth-protected-resource"):
            self._reply(200, {"resource": server.url, "authorization_servers": [server.origin]})
        elif path == "/.well-known/oauth-authorization-server":
            ends = {"authorization": "authorize", "token": "token", "revocation": "revoke"}
            ends |= {"registration": "register"} if server.registers else {}
            able = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
            ends = {f"{name}_endpoint": f"{server.origin}/{end}" for name, end in ends.items()}
            self._reply(200, {"issuer": server.origin, **ends, **able})
        elif path == "/authorize":
            server.authorizations.append(asked := dict(parse_qsl(query)))
            answer = urlencode({"code": "the-code", "state": asked["state"]})
            self._reply(302, Location=f"{asked['redirect_uri']}?{answer}")
        else:
            self._reply(405)

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/register":
            self._reply(201, {**json.loads(body), "client_id": "registered"})
        elif self.path == "/token":
            self._give_token(dict(parse_qsl(body)))
        elif self.path == "/revoke":
            server.revoked.append(dict(parse_qsl(body))["token"])
            self._reply(200)
        elif self.path == "/moved":
            self._reply(307, Location=f"http://localhost:{server.server_port}/mcp")
        elif self.path == "/page":
            self._reply(200, "<h1>Welcome</h1>", **{"Content-Type": "text/html"})
        elif self.path != "/mcp":
            self._reply(404)
        elif server.tokens is not None and self.headers.get("Authorization", "")[7:] not in server.tokens:
            where = f"{server.origin}/.well-known/oauth-protected-resource/mcp"
            self._reply(401, **{"WWW-Authenticate": f'Bearer resource_metadata="{where}"'})
        else:
            self._serve(json.loads(body))

    def _give_token(self, form):
        server = self.server
        if form["grant_type"] == "authorization_code":
            proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
            assert proof.rstrip(b"=").decode() == server.authorizations[-1]["code_challenge"]
        server.grants.append(form["grant_type"])
        server.tokens.add(token := f"token-{uuid.uuid4().hex}")
        self._reply(200, {"access_token": token, "token_type": "Bearer", "refresh_token": f"again-{token}"})

    def _serve(self, message):
        server, session, replies = self.server, self.headers.get("Mcp-Session-Id"), []
        if message.get("method") == "initialize":
            server.sessions.add(session := uuid.uuid4().hex)
        if session not in server.sessions:
            return self._reply(404)
        if message.get("method") == "tools/call":
            server.calls.append(arguments := message["params"]["arguments"])
            if "drop" in arguments:
                return None
        Stub(server.plan, replies.append).hear(message)
        if not replies:
            return self._reply(202)
        return self._reply(200, {"jsonrpc": "2.0", **replies[-1]}, **{"Mcp-Session-Id": session})

    def _reply(self, code, body=None, **headers):
        data = b"" if body is None else json.dumps(body).encode()
        if data and self.server.packs:
            data, headers["Content-Encoding"] = gzip.compress(data), "gzip"
        self.send_response(code)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(data),
            **headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)
