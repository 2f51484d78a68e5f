"""The Matrix adapter. A conversation is a room, which must not be encrypted."""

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
from talaria.frontends.gateway.adapters.common.downloads import make_attachment
from talaria.frontends.gateway.adapters.common.settings import configured_server
from talaria.frontends.gateway.adapters.matrix_events import Json, get_object, get_text
from talaria.frontends.gateway.adapters.matrix_server import Homeserver, MatrixRequestError

_MAX_CONTENT_BYTES = 48_000  # A whole event, once signed, may have 65,536.
_PAGE_SIZE = 50
_SYNC_TIMEOUT_MS = 30_000
_SYNC_TIMEOUT_WHILE_INVITED_MS = 3_000  # It is short, since no sync tells that a pairing code has been made.
_MAX_INVITATIONS = 200
_MAX_REPORTED_INVITERS = 10
_EVENT_FILTER = {"types": ["m.room.message", "m.room.encrypted", "m.room.member"]}
_NO_EVENTS: Json = {"not_types": ["*"]}
_SYNC_FILTER = {
    "presence": _NO_EVENTS,
    "account_data": _NO_EVENTS,
    "room": {
        "timeline": _EVENT_FILTER | {"limit": _PAGE_SIZE},
        "state": _NO_EVENTS,
        "ephemeral": _NO_EVENTS,
        "account_data": _NO_EVENTS,
    },
}
# The address of a file: mxc://SERVER/MEDIA_ID.
_MEDIA_URL = re.compile(r"mxc://([\w\[][\w.:\[\]-]*)/([\w-]+)", re.ASCII)
_DEFAULT_MIME_TYPES = {"m.image": "image/png", "m.audio": "audio/ogg"}
_ENCRYPTED = "Talaria cannot take part in an encrypted room. Invite it to one made with encryption off."


class _SyncState(BaseModel):
    """What is stored in the app's bookmark between runs."""

    user: str  # The bot's user id.
    began_ms: int  # When the gateway first ran with this account.
    since: str  # The token of the last sync that was handled.
    invitations: dict[str, str]  # The inviter of each room not yet joined. A sync tells of one only once.


class MatrixAdapter:
    pause_s = 0.2

    def __init__(self, setup: ChatSetup) -> None:
        url = configured_server(setup, "")
        if not url:
            raise ChatError('Name its homeserver in [gateway.matrix]: server = "https://matrix.example.org"')
        if not re.fullmatch(r"[!-~]+", setup.secret):  # A token is printable ASCII without spaces.
            raise ChatError("That is no access token. Store one with `talaria gateway secret matrix`.")

        self._setup = setup
        self._connect = partial(Homeserver, url, setup.secret)
        self._shown_warnings: set[str] = set()
        self._reported_inviters: set[str] = set()

    async def listen(self, receive: Receive) -> None:
        """Sync with the homeserver, accept invitations, and pass each message for the bot to `receive`."""
        async with self._connect() as server:
            try:
                bot_id = (await server.call(Api.whoami))["user_id"]
            except (MatrixRequestError, KeyError) as error:
                raise ChatError(f"Check `server`, the address of the client API. {error}") from None

            state = await self._load_or_create_state(server, bot_id)
            while True:
                await self._accept_invitations(server, state.invitations)
                await self._sync_once(server, state, receive)

    def fits(self, spans: Sequence[Span]) -> bool:
        return len(json.dumps(events.text_content(spans))) <= _MAX_CONTENT_BYTES

    async def send(self, message: Outgoing) -> None:
        async with self._connect() as server:
            # The members of an encrypted room expect nothing to be sent there in the clear.
            if await _is_encrypted(server, message.conversation):
                raise ChatError(_ENCRYPTED)

            if message.speech is None:
                content = events.text_content(message.spans)
            else:
                url = await server.upload(message.speech, "audio/ogg", "reply.ogg")
                content = events.voice_content(url, len(message.speech))
            await server.call(Api.room_send, message.conversation, "m.room.message", content, message.id)

    async def _load_or_create_state(self, server: Homeserver, bot_id: str) -> _SyncState:
        """Load the stored state. For a new account, start from now, so that old messages are not run."""
        with suppress(ValidationError):
            state = _SyncState.model_validate_json(await self._setup.bookmark.read())
            if state.user == bot_id:
                return state

        began_ms = int(time.time() * 1000)
        sync = await server.call(Api.sync, filter=_SYNC_FILTER)
        invitations = _invitations_in(sync, bot_id)
        state = _SyncState(user=bot_id, began_ms=began_ms, since=sync["next_batch"], invitations=invitations)
        await self._setup.bookmark.write(state.model_dump_json())
        return state

    async def _sync_once(self, server: Homeserver, state: _SyncState, receive: Receive) -> None:
        """Wait for new events, deliver the messages among them, and store how far the sync has come."""
        timeout_ms = _SYNC_TIMEOUT_WHILE_INVITED_MS if state.invitations else _SYNC_TIMEOUT_MS
        sync = await server.call(Api.sync, since=state.since, timeout=timeout_ms, filter=_SYNC_FILTER)
        rooms = get_object(sync, "rooms")
        sync_token = sync["next_batch"]

        for room in (*get_object(rooms, "leave"), *get_object(rooms, "join")):
            state.invitations.pop(room, None)
        state.invitations |= _invitations_in(sync, state.user)

        for room, update in get_object(rooms, "join").items():
            try:
                timeline = await _complete_timeline(server, room, get_object(update, "timeline"), state.since)
                timeline = _without_history(timeline, state)
                await self._deliver_messages(server, room, timeline, state.user, sync_token, receive)
            except MatrixRequestError as error:  # The bot has been removed from the room since.
                self._setup.warn(f"The latest messages in {room!a} were not read. {error}")

        if state.since != sync_token:
            state.since = sync_token
            await self._setup.bookmark.write(state.model_dump_json())

    async def _accept_invitations(self, server: Homeserver, invitations: dict[str, str]) -> None:
        """Join the rooms in `invitations`. A stranger's invitation stays there, in case they are admitted."""
        for room, inviter in list(invitations.items()):
            if await self._setup.standing(inviter) == "stranger":
                self._report_inviter(inviter)
                continue
            try:
                await server.call(Api.join, room)
                del invitations[room]
            except (MatrixRequestError, TryLaterError) as error:
                self._warn_once(f"The room {room!a} was not joined. {error}")
                if isinstance(error, MatrixRequestError):
                    del invitations[room]

        for oldest_room in list(invitations)[:-_MAX_INVITATIONS]:
            del invitations[oldest_room]

    def _report_inviter(self, inviter: str) -> None:
        if inviter not in self._reported_inviters and len(self._reported_inviters) < _MAX_REPORTED_INVITERS:
            self._reported_inviters.add(inviter)
            self._setup.warn(f"An invitation from {inviter!a} waits for `talaria gateway pair`.")

    async def _deliver_messages(
        self,
        server: Homeserver,
        room: str,
        timeline: list[Json],
        bot_id: str,
        sync_token: str,
        receive: Receive,
    ) -> None:
        """Pass on a room's messages that mention the bot, or whose sender was alone with it."""
        if not any(_is_from_other_user(event, bot_id) for event in timeline):
            return

        members = await server.members(room, sync_token)
        # A membership event's state key is the user whom it is about.
        last_change = {
            event["state_key"]: index for index, event in enumerate(timeline) if "state_key" in event
        }
        for index, event in enumerate(timeline):
            if not _is_from_other_user(event, bot_id):
                continue
            if event["type"] == "m.room.encrypted":
                await self._explain_encryption(server, room, event)
                continue

            # What was said among several people does not become direct because they have left since.
            changed_later = {user for user, changed_at in last_change.items() if changed_at > index}
            is_direct = {*members, *changed_later} <= {event["sender"], bot_id}
            if incoming := self._to_incoming(event, room, members, bot_id, is_direct=is_direct):
                await receive(incoming)

    def _to_incoming(
        self, event: Json, room: str, members: dict[str, str], bot_id: str, *, is_direct: bool
    ) -> Incoming | None:
        """Convert a message event, or return None if it is not for the bot. `members` has display names."""
        content = get_object(event, "content")
        is_mentioned = events.mentions(content, bot_id)
        if not events.is_prompt(content) or not (is_direct or is_mentioned):
            return None

        if is_mentioned:
            text = events.without_mention(content, bot_id, members.get(bot_id, ""))
        else:
            text = events.message_text(content)
        return Incoming(
            id=event["event_id"],
            conversation=room,
            sender=event["sender"],
            sender_name=members.get(event["sender"], ""),
            text=text,
            is_direct=is_direct,
            attachments=(_to_attachment(self._connect, content),) if events.is_file(content) else (),
        )

    async def _explain_encryption(self, server: Homeserver, room: str, event: Json) -> None:
        """Tell the operator, and the sender if admitted, that an encrypted message cannot be read, once."""
        standing = await self._setup.standing(event["sender"])
        if standing == "stranger":
            return

        is_first_time = self._warn_once(f"{event['sender']!a} wrote in {room!a}. {_ENCRYPTED}")
        if is_first_time and standing == "admitted":
            notice = events.text_content([Span(_ENCRYPTED)]) | {"msgtype": "m.notice"}
            with suppress(MatrixRequestError, TryLaterError):
                await server.call(Api.room_send, room, "m.room.message", notice, event["event_id"])

    def _warn_once(self, text: str) -> bool:
        """Show a warning unless it has been shown before, and return whether it was new."""
        if text in self._shown_warnings:
            return False
        self._shown_warnings.add(text)
        self._setup.warn(text)
        return True


def make(setup: ChatSetup) -> MatrixAdapter:
    return MatrixAdapter(setup)


def _is_from_other_user(event: Json, bot_id: str) -> bool:
    """Return whether an event is someone else's message, and not the bot's own or a change of state."""
    return event["sender"] != bot_id and "state_key" not in event


def _is_membership_event(event: Json, user: str) -> bool:
    return event.get("type") == "m.room.member" and event.get("state_key") == user


def _invitations_in(sync: Json, bot_id: str) -> dict[str, str]:
    """Return the inviter of each room that a sync invites the bot to."""
    inviters = {}
    for room, invitation in get_object(get_object(sync, "rooms"), "invite").items():
        # The last match wins: the real invitation comes after whatever the inviter says of the room.
        for event in get_object(invitation, "invite_state").get("events", ()):
            if isinstance(event, dict) and _is_membership_event(event, bot_id):
                inviters[room] = get_text(event, "sender")
    return inviters


async def _complete_timeline(server: Homeserver, room: str, timeline: Json, since: str) -> list[Json]:
    """Return all of a room's events after `since`, oldest first. A sync itself gives only the latest."""
    earlier: list[Json] = []
    start = timeline.get("prev_batch") if timeline.get("limited") else None
    while start:
        page = await server.call(
            Api.room_messages, room, start, since, limit=_PAGE_SIZE, message_filter=_EVENT_FILTER
        )
        earlier += page["chunk"]
        if page.get("end") == start:
            break
        start = page.get("end")
    return [*reversed(earlier), *timeline.get("events", ())]


def _without_history(timeline: list[Json], state: _SyncState) -> list[Json]:
    """Drop a newly joined room's past: the events from before the invitation or the first run."""
    index_of_change: dict[str, int] = {}  # By the bot's new membership, such as "invite" or "join".
    for index, event in enumerate(timeline):
        if not _is_membership_event(event, state.user):
            continue
        membership = get_text(get_object(event, "content"), "membership")
        previous = get_object(get_object(event, "unsigned"), "prev_content").get("membership")
        if membership != previous:
            index_of_change[membership] = index

    start = index_of_change.get("invite", index_of_change.get("join"))
    if start is None:
        return timeline
    return [event for event in timeline[start:] if event["origin_server_ts"] >= state.began_ms]


async def _is_encrypted(server: Homeserver, room: str) -> bool:
    try:
        return bool(await server.call(Api.room_get_state_event, room, "m.room.encryption"))
    except MatrixRequestError as error:
        if error.status != 404:
            raise
        return False


def _to_attachment(connect: Callable[[], Homeserver], content: Json) -> Attachment:
    """Make an attachment of a file message. Fetching it opens a new connection to the homeserver."""

    async def fetch(limit: int) -> bytes:
        url = _MEDIA_URL.fullmatch(get_text(content, "url"))
        if not url:
            raise ChatError("It is encrypted, or is not kept on a Matrix server.")
        async with connect() as server:
            return await server.download(url[1], url[2], limit)

    stated_type = get_text(get_object(content, "info"), "mimetype")
    return make_attachment(stated_type or _DEFAULT_MIME_TYPES.get(content["msgtype"]), None, fetch)
