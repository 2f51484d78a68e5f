"""Telegram's Bot API, after its server (tdlib/telegram-bot-api) and the reference in python-telegram-bot.

Mentions and commands are found as in TDLib's MessageEntity.cpp, which passes over most names of under four
characters. The limit of 100 entities is undocumented, and is taken from the library.
"""

import asyncio
import itertools
import json
import re
from contextlib import suppress

from aiohttp import web

from tests.rig.chat_apps.platforms import Posted, StandIn, units

ME = {"id": 700, "is_bot": True, "first_name": "Talaria", "username": "Talaria_bot"}
GROUP = -100500

_MENTION = r"(?<!\w)@[A-Za-z0-9_]{2,32}(?!\w)"
_COMMAND = r"(?<![\w/<>])/[A-Za-z0-9_]{1,64}(?:@[A-Za-z0-9_]{3,32})?(?![\w/<>])"
_STYLES = {"bold": "bold", "code": "code", "pre": "block"}


def _found(text):
    for kind, pattern in (("mention", _MENTION), ("bot_command", _COMMAND)):
        for match in re.finditer(pattern, text):
            yield {"type": kind, "offset": units(text[: match.start()]), "length": units(match[0])}


def _covered(text, entity):
    return text.encode("utf-16-le")[2 * entity["offset"] :][: 2 * entity["length"]].decode("utf-16-le")


def _overlap(one, other):
    return (
        one["offset"] < other["offset"] + other["length"] and other["offset"] < one["offset"] + one["length"]
    )


def _refuse(status, description, **parameters):
    body = {"ok": False, "error_code": status, "description": description, "parameters": parameters}
    return web.json_response(body, status=status)


def _ok(result):
    return web.json_response({"ok": True, "result": result})


class TelegramApi(StandIn):
    name, secret, wrong_secret = "telegram", "700:the-right-one", "700:the-wrong-one"
    alice, stranger, direct = "11", "66", "11"

    def __init__(self):
        super().__init__()
        self.updates = []  # that no poll has confirmed
        self.update_ids = itertools.count(1000)
        self.offset = 0  # of the latest poll
        self.conflict = ""
        self._message_ids = itertools.count(1)
        self._news = asyncio.Event()
        self._too_big = set()

    def routes(self):
        return [
            web.post("/bot{token}/{method}", self._call),
            web.get("/file/bot{token}/media/{file}", self._file),
        ]

    async def write(self, text, *, sender=alice, file=None, group=False, mention=False, bot=False, **fields):
        text = f"@talaria_bot {text}" if mention else text
        chat = {"id": GROUP, "type": "supergroup"} if group else {"id": int(sender), "type": "private"}
        message = self._message(chat, {"id": int(sender), "is_bot": bot, "first_name": "Alice"})
        if file:
            message |= {"caption": text, "caption_entities": [*_found(text)], **self._media(*file)}
        else:
            message |= {"text": text, "entities": [*_found(text)]}
        self.updates.append({"update_id": next(self.update_ids), "message": message | fields})
        self._news.set()

    def from_bot(self, **fields):
        return self._message({"id": GROUP, "type": "supergroup"}, ME) | fields

    def _message(self, chat, user):
        return {"message_id": next(self._message_ids), "date": 1_700_000_000, "chat": chat, "from": user}

    def _media(self, mime_type, data, size):
        file_id = self.store(data)
        if size > 20 << 20:
            self._too_big.add(file_id)
        file = {"file_id": file_id, "file_unique_id": file_id, "file_size": size}
        if mime_type == "image/jpeg":
            small = {"file_id": "thumbnail", "file_unique_id": "thumbnail", "width": 90, "height": 90}
            return {"photo": [small, file | {"width": 800, "height": 800}]}
        return {
            "voice" if mime_type == "audio/ogg" else "document": file
            | {"mime_type": mime_type, "duration": 1}
        }

    async def _file(self, request):
        return (
            self.serve_file(request)
            if request.match_info["token"] == self.secret
            else _refuse(404, "Not Found")
        )

    async def _call(self, request):
        if request.match_info["token"] != self.secret:
            return _refuse(401, "Unauthorized")
        given = await request.post()
        match request.match_info["method"].lower():
            case "getme":
                return _ok(ME)
            case "getupdates":
                return await self._poll(request, given)
            case "getfile" if (file_id := given["file_id"]) in self._too_big:
                return _refuse(400, "Bad Request: file is too big")
            case "getfile" if file_id in self.files:
                return _ok({"file_id": file_id, "file_unique_id": file_id, "file_path": f"media/{file_id}"})
            case "sendmessage" | "sendvoice":
                return self._post(given)
        return _refuse(400, "Bad Request")

    async def _poll(self, request, given):
        if self.conflict:
            return _refuse(409, f"Conflict: {self.conflict}")
        self.offset = int(given.get("offset", 0))
        self.updates = [each for each in self.updates if each["update_id"] >= self.offset]
        self.sockets.append(request)
        try:
            if not self.updates:
                self._news.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._news.wait(), int(given["timeout"]))
            return _ok(self.updates[:100])
        finally:
            self.sockets.remove(request)

    def _post(self, given):
        if self.failures:
            if (status := self.failures.pop(0)) == 429:
                return _refuse(
                    429,
                    f"Too Many Requests: retry after {self.retry_after_s}",
                    retry_after=self.retry_after_s,
                )
            return _refuse(
                status, "Forbidden: bot was blocked by the user" if status == 403 else "Bad Gateway"
            )
        place = (given["chat_id"], given.get("message_thread_id"))
        if "voice" in given:
            self.posted.append(Posted(place, speech=given["voice"].file.read()))
            return _ok(self.from_bot())
        text, entities = given.get("text", ""), json.loads(given.get("entities", "[]"))[:100]
        if not text.strip() or units(text) > 4096:
            return _refuse(400, f"Bad Request: message {'is too long' if text.strip() else 'text is empty'}")
        if "parse_mode" in given or any(each["offset"] + each["length"] > units(text) for each in entities):
            return _refuse(400, "Bad Request: can't parse entities")
        code = [each for each in entities if each["type"] in ("code", "pre")]
        live = [_covered(text, each) for each in _found(text) if not any(_overlap(each, c) for c in code)]
        if not json.loads(given.get("link_preview_options", "{}")).get("is_disabled"):
            live += re.findall(r"https?://\S+", text)
        styled = tuple((_STYLES[each["type"]], _covered(text, each)) for each in entities)
        self.posted.append(Posted(place, text, styled, tuple(live)))
        return _ok(self.from_bot(text=text))
