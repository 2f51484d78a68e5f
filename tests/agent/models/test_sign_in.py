"""GitHub Copilot's device flow through LiteLLM, against a scripted GitHub."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from agent.transcript import events
from sessions.ledger.values import Text
from tests.rig.machine import eventually
from tests.rig.wire_formats import Says


@pytest.fixture
def entered(env, model):
    """Set it once the user has entered the code."""
    entered = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            code = {
                "device_code": "d",
                "user_code": "AB-12",
                "verification_uri": "https://example.org/device",
            }
            token = {"access_token": "the-token"} if entered.is_set() else {"error": "authorization_pending"}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(code if self.path == "/code" else token).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        env["GITHUB_COPILOT_DEVICE_CODE_URL"], env["GITHUB_COPILOT_ACCESS_TOKEN_URL"] = (
            f"{url}/code",
            f"{url}/token",
        )
        env["GITHUB_COPILOT_API_BASE"] = model.url
        yield entered
        server.shutdown()


@pytest.mark.thorough
async def test_the_code_is_shown_the_wait_can_be_cancelled_and_the_token_is_used(
    entered, start, model, tmp_path
):
    agent, model.key = await start(model="copilot/gpt-4o"), "the-token"
    turn = agent.session.submit([Text(text="go")])
    await asyncio.to_thread(
        eventually, lambda: any("AB-12" in n.detail for n in agent.user.saw(events.Notice))
    )
    turn.cancel()
    assert (await turn.result()).reason == "cancelled"

    entered.set()
    ending = await agent.prompt("go", Says("Hello."))

    assert (ending.error, ending.answer) == (None, "Hello.")
    (token,) = (tmp_path / "user" / ".config" / "litellm").rglob("access-token")
    assert token.stat().st_mode & 0o077 == 0
