"""A stand-in for Honcho on loopback. It checks each request against the SDK's own models of the API."""

import json
import re
import threading
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "honcho-test-key-1"
_MADE = {"created_at": "2026-01-01T00:00:00Z"}


class HonchoServer(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.made, self.conclusions, self.heard, self.faults = set(), {}, "", []
        self.trouble = None  # a status, "hang" or "flood"
        self.released = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def conclude(self, peer, content):
        assert peer in self.made
        key = uuid.uuid4().hex[:21]
        self.conclusions[key] = {"id": key, "content": content, "observer_id": peer, "observed_id": peer}
        return self.conclusions[key] | _MADE

    def texts(self):
        return sorted(each["content"] for each in self.conclusions.values())

    def answer(self, method, path, body):
        from honcho import api_types

        if (method, path) == ("POST", "/v3/workspaces"):
            return self._make(api_types.WorkspaceCreateParams(**body).id)
        workspace, route = re.fullmatch(r"/v3/workspaces/([\w-]+)/([^?]+).*", path).groups()
        assert workspace in self.made
        match method, *route.split("/"):
            case "POST", "peers":
                return self._make(api_types.PeerCreateParams(**body).id) | {"workspace_id": workspace}
            case "POST", "conclusions":
                new = [api_types.ConclusionCreateParams(**each) for each in body["conclusions"]]
                return [self.conclude(each.observed_id, each.content) for each in new]
            case "POST", "conclusions", "list":
                return {"items": self._of(body["filters"]), "page": 1, "pages": 1}
            case "POST", "conclusions", "query":
                query = api_types.ConclusionQueryParams(**body)
                return self._of(query.filters)[: query.top_k]
            case "DELETE", "conclusions", key:
                return self.conclusions.pop(key) and None
        raise AssertionError(f"no such route: {method} {path}")

    def stop(self):
        self.released.set()
        self.shutdown()
        self.server_close()

    def _make(self, name):
        assert re.fullmatch(r"[A-Za-z0-9_-]+", name)
        self.made.add(name)
        return {"id": name} | _MADE

    def _of(self, filters):
        assert filters.keys() == {"observer_id", "observed_id"}
        return [each | _MADE for each in self.conclusions.values() if filters.items() <= each.items()]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        server.heard += self.path + body
        if server.trouble == "hang":
            server.released.wait(60)
        elif server.trouble == "flood":
            self._send(200, "x" * 5_000_000)
        elif server.trouble or self.headers["Authorization"] != f"Bearer {KEY}":
            self._send(server.trouble or 401, {"detail": f"No, {self.headers['Authorization']}"})
        else:
            try:
                self._send(200, server.answer(self.command, self.path, json.loads(body or "{}")))
            except (AssertionError, AttributeError, KeyError, ValueError) as error:
                server.faults.append(repr(error))
                self._send(422, {"detail": str(error)})

    do_DELETE = do_POST  # noqa: N815

    def _send(self, status, body):
        with suppress(ConnectionError):
            self.send_response(204 if body is None else status)
            self.end_headers()
            self.wfile.write(b"" if body is None else json.dumps(body).encode())
