"""Downloads the images and audio that are attached to a chat message."""

import asyncio
import base64
import logging
from collections.abc import Sequence

from agent.runtime.plugin_interfaces.chat_adapter import Attachment, ChatError, TryLaterError
from sessions.stores.chats import ChatMedia
from tools.base.limits import MIB

log = logging.getLogger(__name__)

_MAX_BYTES_PER_MESSAGE = 25 * MIB
_TIMEOUT_S = 120


async def fetch_attachments(attachments: Sequence[Attachment]) -> tuple[ChatMedia, ...]:
    """Download all of a message's attachments. Every failure is raised as a ChatError."""
    media = []
    bytes_left = _MAX_BYTES_PER_MESSAGE
    try:
        async with asyncio.timeout(_TIMEOUT_S):
            for attachment in attachments:
                assert attachment.kind != "other"
                data = await attachment.fetch(bytes_left)
                bytes_left -= len(data)
                if bytes_left < 0:
                    raise ChatError(f"A message may bring {_MAX_BYTES_PER_MESSAGE // MIB} MiB.")

                mime_type = attachment.mime_type.partition(";")[0].strip()
                encoded = base64.b64encode(data).decode()
                media.append(ChatMedia(kind=attachment.kind, mime_type=mime_type, data=encoded))
    except Exception as error:  # A plugin's adapter may raise anything.
        is_expected = isinstance(error, ChatError | TryLaterError | TimeoutError)
        log.warning("An attachment was not fetched", exc_info=not is_expected)
        raise ChatError(str(error) or "It took too long.") from None
    return tuple(media)
