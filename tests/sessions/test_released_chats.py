"""What format 3 stored of chat apps. The file is never edited, and must always open."""

import shutil
from pathlib import Path

from sessions.stores.chats import Chats, Letter, Media, Message, StoredBookmark
from sessions.stores.pairing import Pairings
from talaria.frontends.gateway.adapter_factory import App


async def test_released_chats_keep_their_users_their_messages_and_what_they_are_owed(home, host):
    shutil.copy(Path(__file__).with_name("released") / "3/chats.db", home / "ledger.db")
    chats = Chats(host.ledger)
    (chat,), (user,) = await chats.with_work(), await Pairings(host.ledger).all()
    assert (user.app, user.sender, user.name) == ("pigeon", "carol", "Carol 文")
    assert await StoredBookmark(host.ledger, "pigeon").read() == "third"
    assert await chats.has_seen(App("pigeon", None, None, print).key_of(chat.conversation, "first"))

    running = await chats.next_received(chat.id)
    assert (await chats.turn_with(chat.session, running.key))[0].text() == running.message.text == "second"
    await chats.dealt_with(running.key)
    image = Media(kind="image", mime_type="image/png", data="UE5H")
    assert (await chats.next_received(chat.id)).message == Message(text="third 文", media=(image,))

    begun = await chats.next_owed(chat.id)
    assert (begun.sent, begun.letter.spans[:2]) == (1, (("Café ", "plain"), ("done", "bold")))
    await chats.sent(begun.key, 2, is_all=True)
    assert (await chats.next_owed(chat.id)).letter == Letter(speech="Café **done**.\n\n`文件` too.")
