import codecs

import pytest

from agent.transcript.frontend import Frontend
from tests.rig.host import Driver, User
from tests.rig.machine import picture, thorough
from tools.base.errors import ToolError

RENAME = {"action": "rename", "path": "a.toy", "line": 1, "symbol": "one", "new_name": "uno"}


@pytest.fixture
def files(project):
    (project / "a.toy").write_bytes("😀 漢字 def one\n".encode())
    (project / "b.toy").write_bytes(codecs.BOM_UTF8 + "x\r\n𠀀😀 use one 😀 one\r\n".encode())
    (project / "c.toy").write_bytes(b"caf\xe9 use one")
    return picture(project)


class Buffers:
    can_read = can_write = True

    def keeps_form(self, path, text):
        return False

    def __init__(self, texts, refused=None):
        self.texts, self.refused = texts, refused

    async def read(self, path):
        return self.texts.get(path.name) or path.read_text()

    async def write(self, path, text):
        if path.name == self.refused:
            raise ToolError("The editor refused.")
        self.texts[path.name] = text


async def in_editor(host, project, model, buffers):
    user = User()
    return Driver(
        await host.create(lambda _: Frontend(user, user, buffers), str(project), mode="full"), user, model
    )


@pytest.mark.parametrize("encoding", ["utf-16", *thorough("utf-8")])
async def test_a_rename_is_one_approved_change_that_undo_takes_back(toy, start, project, files, encoding):
    toy.set_up(encoding)
    agent = await start("ask")
    result = await agent.use("code_intel", **RENAME)
    assert result.startswith("Renamed one to uno in a.toy (1), b.toy (2), c.toy (1).\nComments and strings")
    assert [len(approval.card.diffs) for approval in agent.user.approvals] == [3]
    assert picture(project) == {name: (m, data.replace(b"one", b"uno")) for name, (m, data) in files.items()}
    await agent.command("/undo")
    assert picture(project) == files


@pytest.mark.thorough
async def test_a_rename_reaches_files_that_are_not_open_and_brings_no_old_errors(toy, start, project, files):
    toy.set_up("open")
    (project / "d.toy").write_text("bad one")
    result = await (await start()).use("code_intel", **RENAME)
    assert result.split("\n")[:-1] == ["Renamed one to uno in a.toy (1), b.toy (2), c.toy (1), d.toy (1)."]


@pytest.mark.thorough
async def test_a_rename_names_the_files_where_the_name_stays(toy, start, files, monkeypatch):
    monkeypatch.setattr("tools.language.code_intel_tool._MAX_OPENED_FILES", 2)
    toy.set_up("open")
    assert "though the name occurs there: c.toy." in await (await start()).use("code_intel", **RENAME)


async def test_symbols_are_named_by_line_and_name(toy, start, files):
    agent = await start("plan")

    async def ask(action, **more):
        return await agent.use(
            "code_intel", action=action, **{"path": "b.toy", "line": 2, "symbol": "one"} | more
        )

    assert await ask("definition", occurrence=2) == "a.toy:1: 😀 漢字 def one"
    assert (await ask("references")).splitlines()[1:] == [
        "b.toy:2: 𠀀😀 use one 😀 one",
        "c.toy:1: café use one",
    ]
    assert await ask("hover") == "All about one"
    assert await ask("symbols") == "a.toy:1: function one"
    assert await ask("symbols", path="a.toy", symbol=None) == "1: function one"
    assert "It reads: x" in await ask("hover", line=1)
    assert "Say which" in await ask("rename", new_name="uno")
    assert (await ask("rename", new_name="uno", occurrence=1)).startswith("Refused")


@pytest.mark.thorough
async def test_a_file_that_changes_during_approval_stops_the_whole_rename(toy, start, project, files):
    async def meddle():
        (project / "c.toy").write_text("use one, please")
        return "once"

    agent = await start("ask")
    agent.user.choices = [meddle]
    assert "nothing was renamed" in await agent.use("code_intel", **RENAME)
    assert picture(project)["a.toy"] == files["a.toy"]


@pytest.mark.thorough
async def test_a_rename_goes_by_the_editors_unsaved_text(toy, host, project, model):
    (project / "a.toy").write_text("def one\n")
    (project / "b.toy").write_text("use one\n")
    buffers = Buffers({"b.toy": "😀 one\nuse one\n"})
    agent = await in_editor(host, project, model, buffers)
    await agent.use("code_intel", **RENAME)
    assert buffers.texts == {"a.toy": "def uno\n", "b.toy": "😀 uno\nuse uno\n"}
    assert "b.toy:2: uno is not" in await agent.use("edit_file", path="a.toy", old_text="uno", new_text="x")


@pytest.mark.thorough
async def test_a_write_that_fails_takes_the_earlier_ones_back(toy, host, project, model):
    (project / "a.toy").write_text("def one\n")
    (project / "b.toy").write_text("use one\n")
    buffers = Buffers({}, refused="b.toy")
    agent = await in_editor(host, project, model, buffers)
    assert "Nothing was renamed" in await agent.use("code_intel", **RENAME)
    assert buffers.texts == {"a.toy": "def one\n"}


@pytest.mark.thorough
async def test_nothing_is_quoted_from_a_file_that_may_not_be_read(toy, start, project):
    (project / "a.toy").write_text("use one\n")
    (project / ".env.toy").write_text("def one hunter2\n")
    agent = await start("auto")
    where = {"path": "a.toy", "line": 1, "symbol": "one"}
    assert await agent.use("code_intel", action="definition", **where) == ".env.toy:1"
    assert "Use read_file" in await agent.use("code_intel", action="hover", **where)
    assert "Read .env.toy" in await agent.use("code_intel", **RENAME)
    assert "hunter2" not in str(agent.model.requests)
