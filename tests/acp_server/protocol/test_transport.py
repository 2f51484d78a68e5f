import asyncio
import json
import os
from contextlib import suppress

import pytest

from acp_server.protocol.stdio_transport import LineTransport


@pytest.fixture
async def stalled():
    """A transport whose client has left megabytes unread, and a way to write to it."""
    (ours_in, theirs_out), (theirs_in, ours_out) = os.pipe(), os.pipe()
    transport = LineTransport(ours_in, ours_out, 10**7, 50)
    transport.post({"method": "session/update", "params": "x" * 3_000_000})
    with open(theirs_out, "wb", buffering=0) as client:
        yield transport, client
        os.close(theirs_in)
    while await transport.receive():
        pass
    await transport.finished()


def request(number):
    return json.dumps({"id": number, "method": "session/list"}).encode() + b"\n"


async def test_a_client_that_is_not_reading_can_still_ask_cancel_and_leave(stalled):
    transport, client = stalled

    client.write(request(1) + b'{"method": "session/cancel"}\n')
    client.close()

    async with asyncio.timeout(5):
        assert [(await transport.receive())["method"] for _ in range(2)] == ["session/list", "session/cancel"]
        assert await transport.receive() is None
    transport.end_input()


@pytest.mark.parametrize("line", [request(1), b"not JSON\n"])
async def test_answers_do_not_pile_up_for_a_client_that_is_not_reading(stalled, line, monkeypatch):
    transport, client = stalled
    taken = []
    monkeypatch.setattr(transport, "post", taken.append)

    client.write(line * 500)
    with suppress(TimeoutError):
        async with asyncio.timeout(0.1):
            while True:
                taken.append(await transport.receive())

    assert len(taken) <= 50
