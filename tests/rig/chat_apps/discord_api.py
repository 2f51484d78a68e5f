"""Discord's REST API and gateway, after discord/discord-api-docs.

That does not specify its Markdown, so `rendered` is a likeness.
"""

import itertools
import json
import re

from aiohttp import WSMsgType, web

from tests.rig.chat_apps.platforms import Posted, StandIn, units

GUILD, CHANNEL, THREAD = "5", "50", "51"

_GUILD_MESSAGES, _DIRECT_MESSAGES = 1 << 9, 1 << 12
_PRIVILEGED = 1 << 1 | 1 << 8 | 1 << 15
_SUPPRESS_EMBEDS = 1 << 2
_RULES = re.compile(
    r"\\(?P<escaped>[^0-9A-Za-z\s])"
    r"|```(?:[\w+.#-]+\n)?\n*(?P<block>.+?)\n*```"
    r"|(?P<ticks>``?)(?P<code>.*?[^`])(?P=ticks)(?!`)"
    r"|<(?P<link>https?://[^\s>]+)>|(?P<bare>https?://[^\s<]+)"
    r"|\*\*(?P<bold>(?:\\.|[^\\])+?)\*\*(?!\*)"
    r"|(?P<other><[@#:t/][^>]*>|@everyone|@here|[*_~|\[]|:\w+:|(?m:^ *(?:#+|-#?|>+|\d+\.) ))",
    re.DOTALL,
)


def user(user_id, bot=False):
    return {"id": user_id, "username": f"user{user_id}", "discriminator": "0", "avatar": None, "bot": bot}


ME = user("700", bot=True)


def rendered(content):
    """The text that is shown, and its styled parts. Markup that the bot never means is lost from the text."""
    styled = []

    def shown(match):
        kind = match.lastgroup
        text = rendered(match[kind])[0] if kind == "bold" else match[kind]
        if kind in ("bold", "code", "block"):
            styled.append((kind, text))
        return "" if kind == "other" else text

    return _RULES.sub(shown, content), tuple(styled)


def _json(body, status=200, more_headers=()):
    """The library reads JSON only if no charset is given, and a 429 only if it has a Via header."""
    headers = {"Content-Type": "application/json", "Via": "1.1 google", **dict(more_headers)}
    return web.Response(body=json.dumps(body).encode(), status=status, headers=headers)


def _refuse(status, message, code=0):
    return _json({"message": message, "code": code}, status)


class DiscordApi(StandIn):
    name, secret, wrong_secret = "discord", "NzAw.the.right-one", "NzAw.the.wrong-one"
    alice, stranger, direct = "11", "66", "dm/110"

    def __init__(self):
        super().__init__()
        self.history = []
        self.hidden = set()  # channels that the bot may not read
        self.refusal = None  # the close code for the next IDENTIFY
        self.resumed = 0
        self.sessions = {"total": 1000, "remaining": 1000, "reset_after": 7_200_000, "max_concurrency": 1}
        self._ids = itertools.count(10**18)
        self._events = []  # of the session, each numbered by its place
        self._nonces = {}
        self._intents = 0

    def routes(self):
        return [
            web.route("*", "/api/v10/{path:.*}", self._call),
            web.get("/gateway", self._gateway),
            web.get("/attachments/{file}", self._file),
        ]

    async def write(self, text, *, sender=alice, file=None, group=False, mention=False, bot=False, **fields):
        message = self._message(CHANNEL if group else f"{sender}0", user(sender, bot), text)
        if mention:
            message |= {"content": f"<@{ME['id']}> {text}", "mentions": [ME]}
        if file:
            url = f"{self.url}/attachments/{self.store(file[1])}"
            named = {"id": "1", "filename": "file", "url": url, "proxy_url": url}
            message["attachments"] = [named | {"content_type": file[0], "size": file[2]}]
        await self._create(message | fields)

    async def tell(self, op, data=None):
        """Ends the connection: 7 asks the bot to resume, and 9 to start a new session."""
        await self.sockets.pop().send_json({"op": op, "d": data})

    def _message(self, channel, author, content):
        message = {"id": str(next(self._ids)), "channel_id": channel, "author": author, "content": content}
        return message | {"type": 0, "mentions": [], "mention_roles": [], "attachments": [], "embeds": []}

    async def _create(self, message):
        in_guild = message["channel_id"] in (CHANNEL, THREAD)
        if in_guild and ME not in [message["author"], *message["mentions"]]:  # that takes a privileged intent
            message |= {"content": "", "attachments": []}
        self.history.append(message)
        if self._intents & (_GUILD_MESSAGES if in_guild else _DIRECT_MESSAGES):
            await self._dispatch("MESSAGE_CREATE", message | ({"guild_id": GUILD} if in_guild else {}))

    async def _dispatch(self, name, data):
        self._events.append(event := {"op": 0, "t": name, "s": len(self._events) + 1, "d": data})
        for socket in self.sockets:
            await socket.send_json(event)

    async def _file(self, request):
        return self.serve_file(request)

    async def _call(self, request):
        if request.headers.get("Authorization") != f"Bot {self.secret}":
            return _refuse(401, "401: Unauthorized")
        match request.method, request.match_info["path"].split("/"):
            case "GET", ["users", "@me"]:
                return _json(ME)
            case "GET", ["oauth2", "applications", "@me"]:
                named = {"id": "700", "name": "Talaria", "description": "", "icon": None, "verify_key": ""}
                return _json(
                    named | {"bot_public": False, "bot_require_code_grant": False, "owner": user("11")}
                )
            case "GET", ["gateway", "bot"]:
                return _json({"url": self._socket_url, "shards": 1, "session_start_limit": self.sessions})
            case "GET", ["channels", channel, "messages"]:
                return self._read(channel, request.query)
            case "POST", ["channels", channel, "messages"]:
                return await self._post(channel, request)
        return _refuse(404, "404: Not Found")

    def _read(self, channel, query):
        if channel in self.hidden:
            return _refuse(403, "Missing Access", 50001)
        if not 1 <= (limit := int(query.get("limit", 50))) <= 100 or {"before", "after"} <= set(query):
            return _refuse(400, "Invalid Form Body", 50035)
        after, before = int(query.get("after", 0)), int(query.get("before", 1 << 63))
        found = [
            each
            for each in self.history
            if each["channel_id"] == channel and after < int(each["id"]) < before
        ]
        return _json((found[:limit] if after else found[-limit:])[::-1])

    async def _post(self, channel, request):
        if self.failures:
            if (status := self.failures.pop(0)) == 429:
                body = {"message": "Rate limited", "retry_after": self.retry_after_s, "global": False}
                return _json(body, 429, {"Retry-After": str(self.retry_after_s)})
            if status == 403:
                return _refuse(403, "Cannot send messages to this user", 50007)
            return _refuse(status, "Unavailable")
        form = await request.post()
        given = json.loads(form["payload_json"]) if form else await request.json()
        speech = form["files[0]"].file.read() if form else None
        content, nonce = given.get("content") or "", str(given.get("nonce", ""))
        if units(content) > 2000 or len(nonce) > 25:
            return _refuse(400, "Invalid Form Body", 50035)
        if not content.strip() and not speech:
            return _refuse(400, "Cannot send an empty message", 50006)
        if not given.get("enforce_nonce") or nonce not in self._nonces:
            live = []
            if given.get("allowed_mentions") != {"parse": []}:
                live += re.findall(r"<@[!&]?\d+>|@everyone|@here", content)
            if not given.get("flags", 0) & _SUPPRESS_EMBEDS:
                live += re.findall(r"(?<!<)https?://\S+", content)
            self.posted.append(Posted((channel, None), *rendered(content), tuple(live), speech))
            self._nonces[nonce] = self._message(channel, ME, content)
            await self._create(self._nonces[nonce])
        return _json(self._nonces[nonce])

    @property
    def _socket_url(self):
        return f"{self.url.replace('http', 'ws')}/gateway"

    async def _gateway(self, request):
        await (socket := web.WebSocketResponse()).prepare(request)
        await socket.send_json({"op": 10, "d": {"heartbeat_interval": 41_250}})
        try:
            async for frame in socket:
                given = frame.json() if frame.type is WSMsgType.TEXT else {"op": None}
                if given["op"] == 1:
                    await socket.send_json({"op": 11})
                elif given["op"] in (2, 6):
                    await self._admit(socket, given["op"], given["d"])
        finally:
            self.sockets = [each for each in self.sockets if each is not socket]
        return socket

    async def _admit(self, socket, op, given):
        code = (
            4004 if given["token"] != self.secret else 4014 if given.get("intents", 0) & _PRIVILEGED else None
        )
        if code := code or self.refusal:
            await socket.close(code=code)
            return
        self.sockets.append(socket)
        if op == 6:
            self.resumed += 1
            for event in self._events[given["seq"] :]:
                await socket.send_json(event)
            await self._dispatch("RESUMED", {})
            return
        self._events, self._intents = [], given["intents"]
        session = {"session_id": "session", "resume_gateway_url": self._socket_url}
        await self._dispatch(
            "READY", {"v": 10, "user": ME, "guilds": [{"id": GUILD, "unavailable": True}], **session}
        )
        channel = {"id": CHANNEL, "type": 0, "name": "general", "position": 0}
        await self._dispatch(
            "GUILD_CREATE", {"id": GUILD, "name": "Team", "unavailable": False, "channels": [channel]}
        )
