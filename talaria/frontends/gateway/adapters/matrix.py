"""Matrix, through matrix-nio. A conversation is a room, which must not be encrypted."""

import json
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from nio.api import Api
from pydantic import BaseModel, ValidationError

from agent.runtime.plugin_interfaces.chat_adapter import (
    Attachment,
    ChatError,
    ChatSetup,
    Incoming,
    Outgoing,
    Receive,
    Span,
    TryLaterError,
)
from talaria.frontends.gateway.adapters import matrix_events as events
from talaria.frontends.gateway.adapters.common import attachment, server_of
from talaria.frontends.gateway.adapters.matrix_events import Json, object_in, text_in
from talaria.frontends.gateway.adapters.matrix_server import Homeserver, RefusedError

_MOST_CONTENT_BYTES = 48_000  # a whole event, signed, may have 65,536
_PAGE = 50
_WAIT_MS = 30_000
_WAIT_WHILE_INVITED_MS = 3_000  # since no sync tells that a pairing code has been made
_MOST_INVITATIONS = 200
_MOST_NAMED = 10  # strangers whose invitations are reported
_TYPES = {"types": ["m.room.message", "m.room.encrypted", "m.room.member"]}
_NOTHING: Json = {"not_types": ["*"]}
_FILTER = {
    "presence": _NOTHING,
    "account_data": _NOTHING,
    "room": {
        "timeline": _TYPES | {"limit": _PAGE},
        "state": _NOTHING,
        "ephemeral": _NOTHING,
        "account_data": _NOTHING,
    },
}
_ENCRYPTED = "Talaria cannot take part in an encrypted room. Invite it to one made with encryption off."


class _Place(BaseModel):
    user: str
    began_ms: int  # the first start
    since: str
    invitations: dict[str, str]  # that wait, and who sent each: a sync tells of one only once


class Matrix:
    pause_s = 0.2

    def __init__(self, setup: ChatSetup) -> None:
        self._setup = setup
        if not (url := server_of(setup, "")):
            raise ChatError('Name its homeserver in [gateway.matrix]: server = "https://matrix.example.org"')
        self._connect = partial(Homeserver, url, setup.secret)
        self._warned: set[str] = set()
        self._named: set[str] = set()
        if not re.fullmatch(r"[!-~]+", setup.secret):
            raise ChatError("That is no access token. Store one with `talaria gateway secret matrix`.")

    async def listen(self, receive: Receive) -> None:
        async with self._connect() as server:
            try:
                me = (await server.call(Api.whoami))["user_id"]
            except (RefusedError, KeyError) as error:
                raise ChatError(f"Check `server`, the address of the client API. {error}") from None
            place = await self._place(server, me)
            while True:
                await self._accept(server, place.invitations)
                wait_ms = _WAIT_WHILE_INVITED_MS if place.invitations else _WAIT_MS
                news = await server.call(Api.sync, since=place.since, timeout=wait_ms, filter=_FILTER)
                rooms, now = object_in(news, "rooms"), news["next_batch"]
                for room in (*object_in(rooms, "leave"), *object_in(rooms, "join")):
                    place.invitations.pop(room, None)
                place.invitations |= _invitations(news, me)
                for room, joined in object_in(rooms, "join").items():
                    try:
                        latest = await _with_gap_filled(
                            server, room, object_in(joined, "timeline"), place.since
                        )
                        await self._read(server, room, _since_invited(latest, place), me, now, receive)
                    except RefusedError as error:  # it has been put out since
                        self._setup.warn(f"The latest messages in {room!a} were not read. {error}")
                if place.since != now:
                    place.since = now
                    await self._setup.bookmark.write(place.model_dump_json())

    def fits(self, spans: Sequence[Span]) -> bool:
        return len(json.dumps(events.text_content(spans))) <= _MOST_CONTENT_BYTES

    async def send(self, message: Outgoing) -> None:
        async with self._connect() as server:
            if await _is_encrypted(server, message.conversation):  # its members expect nothing in the clear
                raise ChatError(_ENCRYPTED)
            content = events.text_content(message.spans)
            if message.speech is not None:
                url = await server.upload(message.speech, "audio/ogg", "reply.ogg")
                content = events.voice_note(url, len(message.speech))
            await server.call(Api.room_send, message.conversation, "m.room.message", content, message.id)

    async def _place(self, server: Homeserver, me: str) -> _Place:
        with suppress(ValidationError):
            if (place := _Place.model_validate_json(await self._setup.bookmark.read())).user == me:
                return place
        began_ms, now = int(time.time() * 1000), await server.call(Api.sync, filter=_FILTER)
        place = _Place(user=me, began_ms=began_ms, since=now["next_batch"], invitations=_invitations(now, me))
        await self._setup.bookmark.write(place.model_dump_json())
        return place

    async def _accept(self, server: Homeserver, invitations: dict[str, str]) -> None:
        """A stranger's is not even declined. It waits, in case they are admitted."""
        for room, inviter in list(invitations.items()):
            if await self._setup.standing(inviter) == "stranger":
                if inviter not in self._named and len(self._named) < _MOST_NAMED:
                    self._named.add(inviter)
                    self._setup.warn(f"An invitation from {inviter!a} waits for `talaria gateway pair`.")
                continue
            try:
                await server.call(Api.join, room)
                del invitations[room]
            except (RefusedError, TryLaterError) as error:
                self._warn_once(f"The room {room!a} was not joined. {error}")
                if isinstance(error, RefusedError):
                    del invitations[room]
        for room in list(invitations)[:-_MOST_INVITATIONS]:
            del invitations[room]

    async def _read(
        self, server: Homeserver, room: str, news: list[Json], me: str, now: str, receive: Receive
    ) -> None:
        if all(event["sender"] == me or "state_key" in event for event in news):
            return
        members = await server.members(room, now)
        # What was said among several people is not direct because they have left since.
        last_seen = {event["state_key"]: index for index, event in enumerate(news) if "state_key" in event}
        for index, event in enumerate(news):
            sender, content = event["sender"], object_in(event, "content")
            if sender == me or "state_key" in event:
                continue
            if event["type"] == "m.room.encrypted":
                await self._explain_encryption(server, room, event)
                continue
            present = {*members, *(user for user, last in last_seen.items() if last > index)}
            is_direct, is_named = present <= {sender, me}, events.mentions(content, me)
            if events.is_prompt(content) and (is_direct or is_named):
                words = events.without_mention(content, me, members.get(me, "")) if is_named else None
                await receive(
                    Incoming(
                        id=event["event_id"],
                        conversation=room,
                        sender=sender,
                        sender_name=members.get(sender, ""),
                        text=events.message_text(content) if words is None else words,
                        is_direct=is_direct,
                        attachments=(_attachment(self._connect, content),) if events.is_file(content) else (),
                    )
                )

    async def _explain_encryption(self, server: Homeserver, room: str, event: Json) -> None:
        standing = await self._setup.standing(event["sender"])
        if standing == "stranger" or not self._warn_once(
            f"{event['sender']!a} wrote in {room!a}. {_ENCRYPTED}"
        ):
            return
        if standing == "admitted":
            notice = events.text_content([Span(_ENCRYPTED)]) | {"msgtype": "m.notice"}
            with suppress(RefusedError, TryLaterError):
                await server.call(Api.room_send, room, "m.room.message", notice, event["event_id"])

    def _warn_once(self, text: str) -> bool:
        if is_new := text not in self._warned:
            self._warned.add(text)
            self._setup.warn(text)
        return is_new


def make(setup: ChatSetup) -> Matrix:
    return Matrix(setup)


def _invitations(news: Json, me: str) -> dict[str, str]:
    """Who invited to each room. The real invitation comes last, after what the inviter says of the room."""
    return {
        room: text_in(event, "sender")
        for room, invited in object_in(object_in(news, "rooms"), "invite").items()
        for event in object_in(invited, "invite_state").get("events", ())
        if isinstance(event, dict) and (event.get("type"), event.get("state_key")) == ("m.room.member", me)
    }


async def _with_gap_filled(server: Homeserver, room: str, timeline: Json, since: str) -> list[Json]:
    """A sync gives only the latest events of a room."""
    earlier: list[Json] = []
    start = timeline.get("prev_batch") if timeline.get("limited") else None
    while start:
        page = await server.call(Api.room_messages, room, start, since, limit=_PAGE, message_filter=_TYPES)
        earlier += page["chunk"]
        start = page.get("end") if page.get("end") != start else None
    return [*reversed(earlier), *timeline.get("events", ())]


def _since_invited(news: list[Json], place: _Place) -> list[Json]:
    """A room that has just been joined brings its past along, which was not said to the bot."""
    arrivals = {
        membership: index
        for index, event in enumerate(news)
        if (event["type"], event.get("state_key")) == ("m.room.member", place.user)
        and (membership := text_in(object_in(event, "content"), "membership"))
        != object_in(object_in(event, "unsigned"), "prev_content").get("membership")
    }
    if (start := arrivals.get("invite", arrivals.get("join"))) is None:
        return news
    return [event for event in news[start:] if event["origin_server_ts"] >= place.began_ms]


async def _is_encrypted(server: Homeserver, room: str) -> bool:
    try:
        return bool(await server.call(Api.room_get_state_event, room, "m.room.encryption"))
    except RefusedError as error:
        if error.status != 404:
            raise
        return False


def _attachment(connect: Callable[[], Homeserver], content: Json) -> Attachment:
    async def fetch(limit: int) -> bytes:
        if not (
            url := re.fullmatch(r"mxc://([\w\[][\w.:\[\]-]*)/([\w-]+)", text_in(content, "url"), re.ASCII)
        ):
            raise ChatError("It is encrypted, or is not kept on a Matrix server.")
        async with connect() as server:
            return await server.download(url[1], url[2], limit)

    usual = {"m.image": "image/png", "m.audio": "audio/ogg"}.get(content["msgtype"], "")
    return attachment(text_in(object_in(content, "info"), "mimetype") or usual, None, fetch)
