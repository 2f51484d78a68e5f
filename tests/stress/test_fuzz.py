import random
from itertools import pairwise, repeat

import pytest

from acp_server.v1.file_uris import locate_uri
from agent.base.errors import ConfigError, ModelError
from agent.base.front_matter.strict import YamlDocument
from agent.models.formats import base
from agent.models.formats.chat_completions_stream import ChatReplyBuilder
from agent.models.http.event_stream import event_data
from tests.rig.model_server import delta
from tests.stress.giants import GIANTS
from tests.stress.mutants import INPUTS, make_up, mutate
from tools.base.errors import ToolError
from tools.documents.edit_matching import apply_edit


@pytest.mark.parametrize("parser", INPUTS)
def test_a_damaged_input_is_read_or_refused(parser):
    mutate(parser, range(60))


@pytest.mark.thorough
@pytest.mark.parametrize("parser", INPUTS)
def test_so_are_many_more_and_made_up_ones(parser):
    mutate(parser, range(60, 400))
    make_up(parser, 30)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "name", ["chat: deep arguments", "edit: a long loose match", "edit: many placeholders"]
)
def test_a_giant_input_is_read_or_refused(name):
    GIANTS[name]()


@pytest.mark.parametrize(
    "front", [b'name: "\\UFFFFFFFF"', b"? 0x" + b"f" * 4_000 + b"\n: b"], ids=["char", "int"]
)
def test_front_matter_with_a_value_out_of_range_is_refused(front, tmp_path):
    path = tmp_path / "role.md"
    path.write_bytes(b"---\n" + front + b"\n---\n")

    with pytest.raises(ConfigError, match=r"role\.md, line \d"):
        YamlDocument.read(path, keys=["name"])


@pytest.mark.parametrize("uri", ["file:///a%00b", "/a\0", "file:///" + "a" * 200_000], ids=range(3))
def test_a_uri_that_no_file_can_have_names_none(uri):
    assert locate_uri(uri) == (None, None)


def test_a_reply_of_endless_calls_is_refused():
    pieces = [{"index": number, "function": {"name": "n"}} for number in range(1_001)]
    with pytest.raises(ModelError, match="over 1,000 calls"):
        ChatReplyBuilder().add({"choices": [{"delta": {"tool_calls": pieces}}]})


async def test_a_reply_that_never_ends_is_stopped(start, monkeypatch):
    monkeypatch.setattr(base, "_MAX_STREAM_BYTES", 2**20)
    piece = {"index": 0, "id": "a", "function": {"name": "write_file", "arguments": "x" * 10_000}}
    agent = await start()

    ending = await agent.prompt("Go", repeat(delta(tool_calls=[piece]), 1_000))

    assert "over 1 MiB for one reply" in str(ending.error)


def test_an_edit_that_would_fill_the_memory_is_refused():
    with pytest.raises(ToolError, match="too much for one edit"):
        apply_edit("a\n" * 1_000, "a", "b" * 100_000, replace_all=True)


def test_a_loose_match_is_not_taken_for_unique_when_its_twin_is_far_down():
    text = "a\n b\n" + "a\nb\n" * 1_000 + "a\n b\n"
    with pytest.raises(ToolError, match="more than one place"):
        apply_edit(text, "a \n b", "c")


@pytest.mark.parametrize("seed", range(20))
async def test_events_are_the_same_wherever_the_stream_is_cut(seed):
    chance = random.Random(seed)
    pieces = [
        b"data:",
        b"data: {}",
        b"error: x",
        b'{"error": 1',
        b"}",
        b": ping",
        b"\n",
        b"\r\n",
        b"\xff",
        "\u2028é".encode(),
        b" ",
    ]
    stream = b"".join(chance.choices(pieces, k=200))
    cuts = [0, *sorted(chance.sample(range(len(stream)), 50)), len(stream)]

    async def events(chunks):
        async def arriving():
            for chunk in chunks:
                yield chunk

        return [data async for batch in event_data(arriving(), b"data:") for data in batch]

    assert await events([stream[a:b] for a, b in pairwise(cuts)]) == await events([stream]) != []
