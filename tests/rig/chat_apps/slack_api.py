"""Slack's Web API and Socket Mode, after the method reference, the Socket Mode guide and the SDKs' types.

docs/guides/chat-apps.md says what is assumed beyond those. Slack sends an unacknowledged event again
three times within minutes, and this does so at the next connection.
"""

import html
import itertools
import json
import re

from aiohttp import web

from tests.rig.chat_apps.platforms import Posted, StandIn

ME, CHANNEL = "UBOT", "C50"
BOT_TOKEN, APP_TOKEN = "xoxb-the-right-one", "xapp-1-the-right-one"

_MOST_BLOCK_CHARS = 13_000
_MOST_TEXT_CHARS = 40_000  # the rest is dropped
_SCOPES = {
    "chat.postMessage": "chat:write",
    "files.getUploadURLExternal": "files:write",
    "files.completeUploadExternal": "files:write",
}


def _ok(**fields):
    return web.json_response({"ok": True, **fields})


def _refuse(error, status=200, headers=None, **fields):
    return web.json_response({"ok": False, "error": error, **fields}, status=status, headers=headers)


def _pieces(blocks):
    """Each as (style, text). Raises ValueError for what Slack would not take, and for a mention."""
    for part in (part for block in blocks if block["type"] == "rich_text" for part in block["elements"]):
        for element in part["elements"]:
            if not (text := element.get({"text": "text", "link": "url"}.get(element["type"]))):
                raise ValueError(element)
            is_block = part["type"] == "rich_text_preformatted"
            yield "block" if is_block else next(iter(element.get("style", ())), None), text


class SlackApi(StandIn):
    name, secret, wrong_secret = "slack", f"{BOT_TOKEN} {APP_TOKEN}", f"xoxb-the-wrong-one {APP_TOKEN}"
    alice, stranger, direct = "U11", "U66", "D11"

    def __init__(self):
        super().__init__()
        self.history = []
        self.unacknowledged = {}  # envelopes, which come again on the next connection
        self.tokens = {"bot": BOT_TOKEN, "app": APP_TOKEN}
        self.scopes = {"im:history", "channels:history", "files:read", "files:write", "chat:write"}
        self.page_size = 999  # Slack may give fewer than are asked for
        self._numbers = itertools.count(1)
        self._tickets = set()

    def routes(self):
        return [
            web.route("*", "/api/{method}", self._call),
            web.get("/link", self._link),
            web.get("/files/{file}", self._file),
            web.post("/upload/{file}", self._upload),
        ]

    async def write(self, text, *, sender=alice, file=None, group=False, mention=False, bot=False, **fields):
        """`text` is as Slack delivers it. While nobody is connected only the history gets it."""
        message = {"channel": CHANNEL if group else f"D{sender[1:]}", "user": sender}
        message |= {"text": f"<@{ME}> {text}" if mention else text} | ({"bot_id": "B2"} if bot else {})
        if file:
            url = f"{self.url}/files/{self.store(file[1])}"
            message |= {
                "subtype": "file_share",
                "files": [{"mimetype": file[0], "size": file[2], "url_private": url}],
            }
        return await self._create(message | fields)

    async def disconnect(self, reason):
        await self.sockets.pop().send_json({"type": "disconnect", "reason": reason})

    async def _create(self, fields):
        number = next(self._numbers)
        self.history.append(message := {"type": "message", "ts": f"1700000000.{number:06}", **fields})
        is_mention = message["channel"] == CHANNEL and f"<@{ME}>" in message["text"]
        payload = {
            "type": "event_callback",
            "event": message | ({"type": "app_mention"} if is_mention else {}),
        }
        is_subscribed = is_mention or message["channel"] != CHANNEL  # to app_mention and message.im
        for socket in self.sockets if is_subscribed else ():
            self.unacknowledged[f"E{number}"] = {
                "type": "events_api",
                "envelope_id": f"E{number}",
                "accepts_response_payload": False,
                "payload": payload,
            }
            await socket.send_json(self.unacknowledged[f"E{number}"])
        return message["ts"]

    async def _file(self, request):
        if request.headers.get("Authorization") != f"Bearer {BOT_TOKEN}" or "files:read" not in self.scopes:
            return web.Response(text="<html>Sign in</html>", content_type="text/html")
        return self.serve_file(request)

    async def _upload(self, request):
        self.files[request.match_info["file"]] = await request.read()
        return web.Response(text="OK")

    async def _call(self, request):
        method = request.match_info["method"]
        token = self.tokens["app" if method == "apps.connections.open" else "bot"]
        if request.headers.get("Authorization") != f"Bearer {token}":
            return _refuse("invalid_auth")
        if method in _SCOPES and _SCOPES[method] not in self.scopes:
            return _refuse("missing_scope", needed=_SCOPES[method])
        is_json = request.content_type == "application/json" and request.can_read_body
        given = {**request.query, **(await request.json() if is_json else await request.post())}
        match method:
            case "auth.test":
                return _ok(user_id=ME, bot_id="B1")
            case "apps.connections.open":
                self._tickets.add(ticket := str(next(self._numbers)))
                return _ok(url=f"{self.url.replace('http', 'ws')}/link?ticket={ticket}")
            case "conversations.history" | "conversations.replies":
                return self._failure() if self.failures else self._read(given)
            case "chat.postMessage":
                return self._failure() if self.failures else await self._post(given)
            case "files.getUploadURLExternal":
                return _ok(file_id=(file_id := self.store(b"")), upload_url=f"{self.url}/upload/{file_id}")
            case "files.completeUploadExternal":
                [file] = json.loads(given["files"])
                self.posted.append(
                    Posted((given["channel_id"], given.get("thread_ts")), speech=self.files[file["id"]])
                )
                return _ok(files=[file])
        return _refuse("unknown_method")

    def _failure(self):
        if (status := self.failures.pop(0)) == 429:
            return _refuse("ratelimited", 429, {"Retry-After": str(self.retry_after_s)})
        if isinstance(status, str):
            return _refuse(status)
        return _refuse("is_archived") if status == 403 else web.Response(status=status, text="Unavailable")

    def _read(self, given):
        channel, thread = given["channel"], given.get("ts")
        if (scope := "channels:history" if channel == CHANNEL else "im:history") not in self.scopes:
            return _refuse("missing_scope", needed=scope)
        found = [
            {key: value for key, value in each.items() if key != "channel"}
            for each in self.history
            if each["channel"] == channel
            and (each["ts"] == thread or (each.get("thread_ts") == thread and each["ts"] > given["oldest"]))
        ]
        start = int(given.get("cursor", 0))
        end = start + min(int(given["limit"]), self.page_size)
        page = (found if thread or "latest" not in given else found[::-1])[start:end]
        return _ok(
            messages=sorted(page, key=lambda each: each["ts"], reverse=not thread),
            has_more=end < len(found),
            response_metadata={"next_cursor": str(end) if end < len(found) else ""},
        )

    async def _post(self, given):
        text, blocks = given.get("text", "")[:_MOST_TEXT_CHARS], given.get("blocks", [])
        if len(json.dumps(blocks)) > _MOST_BLOCK_CHARS:
            return _refuse("msg_blocks_too_long")
        if not (text or blocks):
            return _refuse("no_text")
        try:
            pieces = [*_pieces(blocks)] or [(None, html.unescape(text))]
        except ValueError:
            return _refuse("invalid_blocks")
        live = re.findall(r"<[@!#][^>]*>", text)
        if given.get("link_names") or given.get("parse") == "full":
            live += re.findall(r"@\w+", text)
        if given.get("unfurl_links") or given.get("unfurl_media", True):
            live += re.findall(r"https?://\S+", text)
        shown, styled = "".join(text for _, text in pieces), tuple(piece for piece in pieces if piece[0])
        self.posted.append(Posted((given["channel"], given.get("thread_ts")), shown, styled, tuple(live)))
        place = {key: given[key] for key in ("channel", "thread_ts") if key in given}
        return _ok(ts=await self._create({**place, "user": ME, "bot_id": "B1", "text": text}))

    async def _link(self, request):
        if request.query["ticket"] not in self._tickets:
            raise web.HTTPUnauthorized
        self._tickets.remove(request.query["ticket"])
        await (socket := web.WebSocketResponse()).prepare(request)
        await socket.send_json({"type": "hello", "num_connections": 1})
        for envelope in [*self.unacknowledged.values()]:
            await socket.send_json(envelope | {"retry_attempt": 1, "retry_reason": "timeout"})
        self.sockets.append(socket)
        try:
            async for frame in socket:
                self.unacknowledged.pop(frame.json()["envelope_id"], None)
        finally:
            self.sockets = [each for each in self.sockets if each is not socket]
        return socket
