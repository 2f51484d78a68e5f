"""Fetches what is attached to a message."""

import asyncio
import base64
import logging
from collections.abc import Sequence

from agent.runtime.plugin_interfaces.chat_adapter import Attachment, ChatError, TryLaterError
from sessions.stores.chats import ChatMedia
from tools.base.limits import MIB

log = logging.getLogger(__name__)

_MOST_BYTES = 25 * MIB  # in one message
_LONGEST_S = 120


async def fetch_all(attachments: Sequence[Attachment]) -> tuple[ChatMedia, ...]:
    """Raises ChatError, whatever the fault."""
    media, room = [], _MOST_BYTES
    try:
        async with asyncio.timeout(_LONGEST_S):
            for attachment in attachments:
                assert attachment.kind != "other"
                data = await attachment.fetch(room)
                if (room := room - len(data)) < 0:
                    raise ChatError(f"A message may bring {_MOST_BYTES // MIB} MiB.")
                mime_type, text = attachment.mime_type.partition(";")[0].strip(), base64.b64encode(data)
                media.append(ChatMedia(kind=attachment.kind, mime_type=mime_type, data=text.decode()))
    except Exception as error:  # an adapter may be anyone's
        is_known = isinstance(error, ChatError | TryLaterError | TimeoutError)
        log.warning("An attachment was not fetched", exc_info=not is_known)
        raise ChatError(str(error) or "It took too long.") from None
    return tuple(media)
