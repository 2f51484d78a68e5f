import asyncio
import threading

import pytest

from agent.host.host import Host
from agent.services.unattended.sessions import run_unattended
from benchmarks.manual_model import ManualModel, parse_reply
from tests.rig.machine import environment, eventually


def test_a_reply_has_text_and_calls_whose_long_arguments_need_no_escapes():
    reply = 'Look.\n@call a {"x":\n 1}\n@arg y\n"q"\n@call no\n@end\n@arg z\nw\n@end-\n@call b\n'
    assert parse_reply(reply) == ("Look.", [("a", {"x": 1, "y": '"q"\n@call no\n', "z": "w"}), ("b", {})])


@pytest.mark.parametrize("reply", ["Hi\n@call a {x}", "Hi\n@call", "@call a\n@arg y\n", "\n@call a [1]"])
def test_a_bad_reply_names_its_line(reply):
    with pytest.raises(ValueError, match="line 2"):
        parse_reply(reply)


@pytest.mark.thorough
async def test_a_turn_is_answered_from_files_and_outlives_a_bad_reply(tmp_path, project):
    async def read(number, kind):
        await asyncio.to_thread(eventually, server.path(number, kind).exists)
        return server.path(number, kind).read_text()

    (project / "a.txt").write_text("marmalade")
    with ManualModel(tmp_path / "talk") as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        async with Host(environment(tmp_path, server.url)) as host:
            turn = asyncio.create_task(run_unattended(host, "What is in a.txt?", project, {}, print))
            assert "tool offered: read_file" in await read(1, "request")
            server.path(1, "reply").write_text("@call read_file {path}")
            assert "line 1: bad JSON" in await read(1, "error")
            server.path(1, "reply").write_text('@call read_file {"path": "a.txt"}\r\n', "utf-8-sig")
            second = await read(2, "request")
            assert "marmalade" in second
            assert "What is in" not in second
            assert "tool offered" not in second
            server.path(2, "reply").write_text("Jam.")
            assert (await turn)[1].answer == "Jam."
        server.shutdown()
