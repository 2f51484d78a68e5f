"""A real Synapse on loopback, which talks to no other server, and its users."""

import json
import subprocess
from contextlib import contextmanager
from uuid import uuid4

import httpx

from tests.rig.editor import PATIENCE_S
from tests.rig.machine import eventually, free_port, is_listening

_FREELY = {"per_second": 1000, "burst_count": 1000}


class Account:
    def __init__(self, client, name):
        self._client, self.token = client, ""
        body = {"username": f"{name}{uuid4().hex[:6]}", "password": "p", "auth": {"type": "m.login.dummy"}}
        made = self.call("POST", "register", body)
        self.id, self.token = made["user_id"], made["access_token"]

    def call(self, method, path, body=None, **more):
        path = path if path.startswith("/") else f"/_matrix/client/v3/{path}"
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        response = self._client.request(method, path, json=body, headers=headers, **more)
        assert response.status_code == 200, response.text
        return response.json() if "json" in response.headers["content-type"] else response.content

    def create_room(self, *guests, **more):
        return self.call("POST", "createRoom", {"invite": [each.id for each in guests], **more})["room_id"]

    def join(self, room):
        self.call("POST", f"join/{room}", {})

    def say(self, room, body, kind="m.room.message", **content):
        content = {"msgtype": "m.text", "body": body} | content
        return self.call("PUT", f"rooms/{room}/send/{kind}/{uuid4().hex}", content)["event_id"]

    def upload(self, data):
        return self.call("POST", "/_matrix/media/v3/upload", content=data)["content_uri"]

    def said_by(self, other, room):
        events = self.call("GET", f"rooms/{room}/messages?dir=f&limit=500")["chunk"]
        return [e["content"] for e in events if (e["sender"], e["type"]) == (other.id, "m.room.message")]

    def membership_of(self, other, room):
        return self.call("GET", f"rooms/{room}/state/m.room.member/{other.id}")["membership"]


@contextmanager
def run_synapse(python, folder, **more):
    """Gives a client of it."""
    port = free_port()
    resources = [{"names": ["client"]}]
    config = {
        "server_name": "talaria.test",
        "report_stats": False,
        "listeners": [
            {"port": port, "bind_addresses": ["127.0.0.1"], "type": "http", "resources": resources}
        ],
        "database": {"name": "sqlite3", "args": {"database": ":memory:"}},
        "signing_key_path": str(folder / "signing.key"),
        "media_store_path": str(folder / "media"),
        "trusted_key_servers": [],
        "federation_domain_whitelist": [],
        "enable_registration": True,
        "enable_registration_without_verification": True,
        "bcrypt_rounds": 4,
        **dict.fromkeys(("rc_message", "rc_registration", "rc_room_creation"), _FREELY),
        "rc_joins": {"local": _FREELY},
        "rc_invites": dict.fromkeys(("per_room", "per_user", "per_issuer"), _FREELY),
    }
    (folder / "homeserver.yaml").write_text(json.dumps(config | more))
    (folder / "signing.key").write_text(f"ed25519 a_test {'A' * 43}\n")
    command = [python, "-m", "synapse.app.homeserver", "-c", "homeserver.yaml"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE_S, trust_env=False) as client,
    ):
        try:
            eventually(lambda: process.poll() is not None or is_listening(port))
            assert process.poll() is None, (folder / "log").read_text()
            yield client
        finally:
            process.kill()
