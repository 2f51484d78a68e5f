"""What format 3 stored of chat apps. The file is never edited, and must always open."""

import shutil
from pathlib import Path

from sessions.stores.chats import ChatMedia, ChatStore, IncomingMessage, OutgoingMessage, StoredBookmark
from sessions.stores.pairing import PairingStore
from talaria.frontends.gateway.adapter_factory import ConfiguredApp


async def test_released_chats_keep_their_users_their_messages_and_what_they_are_owed(home, host):
    shutil.copy(Path(__file__).with_name("released") / "3/chats.db", home / "ledger.db")
    chats = ChatStore(host.ledger)
    (chat,), (user,) = await chats.with_pending_work(), await PairingStore(host.ledger).all()
    assert (user.app, user.sender, user.name) == ("pigeon", "carol", "Carol 文")
    assert await StoredBookmark(host.ledger, "pigeon").read() == "third"
    assert await chats.has_seen(
        ConfiguredApp("pigeon", None, None, print).message_key(chat.conversation, "first")
    )

    running = await chats.next_received(chat.id)
    assert (
        (await chats.entries_from_prompt(chat.session, running.key))[0].text()
        == running.message.text
        == "second"
    )
    await chats.mark_handled(running.key)
    image = ChatMedia(kind="image", mime_type="image/png", data="UE5H")
    assert (await chats.next_received(chat.id)).message == IncomingMessage(text="third 文", media=(image,))

    begun = await chats.next_outgoing(chat.id)
    assert (begun.sent, begun.letter.spans[:2]) == (1, (("Café ", "plain"), ("done", "bold")))
    await chats.mark_sent(begun.key, 2, is_all=True)
    assert (await chats.next_outgoing(chat.id)).letter == OutgoingMessage(
        speech="Café **done**.\n\n`文件` too."
    )
