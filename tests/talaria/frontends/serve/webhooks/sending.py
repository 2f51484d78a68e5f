"""The application in this process, and a sender for it."""

import hmac
import json
import time

import httpx
from starlette.applications import Starlette

from agent.services.inbox.dispatch import dispatch_inbox
from sessions.stores.inbox import InboxStore
from sessions.stores.jobs import JobStore
from talaria.frontends.serve.webhooks.routes import webhook_routes

SECRET = "a secret, with a comma"


def digest(message, secret=SECRET):
    return hmac.new(secret.encode(), message, "sha256").hexdigest()


def stamp(age_s=0):
    return str(int(time.time()) - age_s)


def signed(body, secret=SECRET, age_s=0):
    at = stamp(age_s)
    signature = digest(f"{at}.".encode() + body, secret)
    return {"X-Talaria-Timestamp": at, "X-Talaria-Signature": f"sha256={signature}"}


class Site:
    def __init__(self, host, home, project):
        self.host, self.home, self.project = host, home, project
        self.inbox, self.jobs, self.told = InboxStore(host.ledger), JobStore(host.ledger), []

    def configure(self, settings, kind="hmac"):
        """In `settings`, [rule.NAME] begins a rule that works in the project."""
        lines = [
            f"[webhooks.hook.rules.{line.strip()[6:]}\ncwd = '{self.project}'" if "[rule." in line else line
            for line in settings.splitlines()
        ]
        text = "\n".join(["find_local_servers = false", "[webhooks.hook]", f"kind = '{kind}'", *lines])
        (self.home / "config.toml").write_text(text)

    async def open(self):
        self.app = Starlette(routes=await webhook_routes(self.host, "http://127.0.0.1", self.told.append))
        self.client = httpx.AsyncClient(transport=httpx.ASGITransport(self.app), base_url="http://127.0.0.1")

    async def post(self, body, headers):
        return await self.client.post("/webhooks/hook", content=body, headers=headers)

    async def send(self, payload):
        body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        return await self.post(body, signed(body))

    async def contents(self):
        """Earliest first."""
        return [await self.inbox.content(item.id) for item in reversed(await self.inbox.recent())]

    async def sorted(self, payload=None):
        """The latest item, once `payload` has been sent and the inbox sorted."""
        if payload is not None:
            assert (await self.send(payload)).json()["id"]
        await dispatch_inbox(self.host)
        return (await self.inbox.recent(limit=1))[0]
