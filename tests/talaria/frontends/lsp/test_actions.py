"""pytest-lsp drives the real `talaria lsp` through its actions."""

import asyncio
import subprocess
from pathlib import Path

import pytest
from lsprotocol import types
from pygls.exceptions import JsonRpcInvalidParams

from talaria.frontends.lsp.documents import path_from_uri
from tests.rig.editor import TALARIA
from tests.rig.machine import query
from tests.rig.model_server import STALL, Refusal, call, say
from tests.talaria.frontends.lsp.editor import diagnostic, session_in, span, until

pytestmark = pytest.mark.asyncio(loop_scope="module")

CODE = "def half(n):\n    return n * 2\n"
FIXED = CODE.replace("*", "/")


def the_fix(name="a.py"):
    return call("edit_file", path=name, old_text="n * 2", new_text="n / 2")


async def test_a_fix_is_approved_and_arrives_as_a_small_versioned_edit(lsp, model, project):
    uri = lsp.open(project / "a.py", CODE)
    lsp.type(uri, f"{CODE}# unsaved\n")
    model.play(the_fix(), say("It divides now."))

    message = await lsp.fix(uri, 1)

    assert lsp.texts[uri] == f"{FIXED}# unsaved\n"
    assert (project / "a.py").read_text() == CODE
    assert message.startswith("Talaria: It divides now. Edited, not saved: a.py. (session ")
    assert b"linter E1: it is wrong" in model.bodies[0]
    assert b"# unsaved" in model.bodies[0]
    assert "-    return n * 2\n+    return n / 2" in lsp.asked[0].message
    (change,) = lsp.edits[0].document_changes
    assert (change.text_document.version, [edit.new_text for edit in change.edits]) == (2, ["/"])
    (reports,) = lsp.client.progress_reports.values()
    assert (reports[0].kind, reports[0].cancellable, reports[-1].kind) == ("begin", True, "end")


@pytest.mark.thorough
async def test_an_action_is_a_session_that_the_terminal_can_undo(lsp, model, project):
    uri = lsp.open(project / "a.py", CODE)
    model.play(the_fix(), say("Done."))
    session = session_in(await lsp.fix(uri))
    (project / "a.py").write_text(lsp.texts[uri])

    undo = [*TALARIA, "run", "--session", session, "/undo"]
    subprocess.run(undo, env=lsp.env, stdin=subprocess.DEVNULL, capture_output=True, check=True)

    assert (project / "a.py").read_text() == CODE
    ((title,),) = query(
        Path(lsp.env["TALARIA_HOME"]), "select title from sessions where id like ?", f"{session}%"
    )
    assert title.startswith("Fix the diagnostic at a.py:1.")


@pytest.mark.thorough
async def test_a_comment_is_carried_out_in_a_new_file_with_an_odd_name(lsp, model, project):
    name = "a #1? 100% 日本😀.py"
    uri = lsp.open(project / name, "x = 1\r\n# add y,\r\n# 😀 please\r\n", saved=False)
    assert not any("comment" in offer.title for offer in await lsp.offers(uri, span(0)))
    model.play(
        call("edit_file", path=name, old_text="# add y,\n# 😀 please", new_text="y = 2\nz = 3"), say("Ok.")
    )

    await lsp.do("comment", uri, span(2))

    assert "add y,\n😀 please" in str(model.requests[0]["messages"]).replace("\\n", "\n")
    assert lsp.texts[uri] == "x = 1\r\ny = 2\r\nz = 3\r\n"
    assert not (project / name).exists()


@pytest.mark.thorough
async def test_new_tests_are_written_to_disk_and_shown(lsp, model, project):
    uri = lsp.open(project / "a.py", CODE)
    model.play(call("write_file", path="tests/test_a.py", content="assert True\n"), say("One test."))

    assert "Changed on disk: test_a.py." in await lsp.do("Write tests", uri, span(0, 1))

    assert b"Write tests for a.py:1-2" in model.bodies[0]
    assert (project / "tests/test_a.py").read_text() == "assert True\n"
    assert [shown.uri for shown in lsp.client.shown_documents] == [(project / "tests/test_a.py").as_uri()]


@pytest.mark.thorough
@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16", "cp1252", "utf-8"])
async def test_a_saved_file_in_any_form_is_changed_in_the_editor(lsp, model, project, codec):
    first = "# même le café est prêt" + ("\r\n" if codec == "utf-8" else "\n")
    (project / "a.py").write_bytes(data := f"{first}{CODE}".encode(codec))
    uri = lsp.open(project / "a.py", f"{first}{CODE}", saved=False)
    model.play(call("edit_file", path="a.py", old_text="é", new_text="è"), the_fix(), say("Done."))

    assert "Done. Edited, not saved: a.py. (" in await lsp.fix(uri)
    assert lsp.texts[uri] == f"{first}{FIXED}".replace("é", "è")
    assert (project / "a.py").read_bytes() == data
    assert "reformatted" not in model.results()[0]


@pytest.mark.thorough
async def test_a_file_that_the_editor_decoded_another_way_keeps_its_bytes_on_disk(lsp, model, project):
    (project / "a.py").write_bytes(data := f"# coding: cp1251\n# да\n{CODE}".encode("cp1251"))
    uri = lsp.open(project / "a.py", data.decode("latin-1"), saved=False)
    model.play(the_fix(), say("Done."))

    assert "so reload: a.py" in await lsp.fix(uri)
    assert (project / "a.py").read_bytes() == data.replace(b"*", b"/")


@pytest.mark.thorough
async def test_explaining_changes_nothing_and_opens_a_long_answer_as_text(lsp, model, project):
    uri = lsp.open(project / "a.py", CODE)
    long = "It doubles. " * 30 + "\x1b[2J\nvim: set tw=1"
    model.play(the_fix(), call("leave_plan_mode", plan="Fix it."), say(long))

    await lsp.do("Explain", uri)

    assert (lsp.asked, lsp.edits) == ([], [])
    text = path_from_uri(lsp.client.shown_documents[0].uri).read_text()
    assert text.count("doubles") == 30
    assert max(map(len, text.split("\n"))) <= 100
    assert "\x1b" not in text
    assert "vim:" not in text


@pytest.mark.thorough
async def test_findings_follow_their_lines_and_go_when_those_change(lsp, model, project):
    uri = lsp.open(project / "a.py", "a = 1\nif a:\n    b = '😀'\n")
    model.play(say("1: error: Bad a.\n- **3**: warning: Bad b.\n99: info: Nowhere."))

    def shown():
        return [(d.message, d.range.start.line) for d in lsp.client.diagnostics[uri]]

    assert "2 findings. 99: info: Nowhere." in await lsp.do("Review", uri)
    assert shown() == [("Bad a.", 0), ("Bad b.", 2)]
    assert str(lsp.client.diagnostics[uri][1].range) == f"2:4-2:{14 if lsp.encoding == 'utf-8' else 12}"
    lsp.type(uri, "import x\na = 2\nif a:\n    b = '😀'\n")
    await until(lambda: shown() == [("Bad b.", 3)])
    lsp.client.text_document_did_close(types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(uri)))
    await until(lambda: shown() == [])


@pytest.mark.thorough
@pytest.mark.parametrize("answer", ["Reject", None, "Something never offered"])
async def test_anything_but_an_allowance_is_a_rejection(lsp, model, project, answer):
    uri = lsp.open(project / "a.py", CODE)
    lsp.answer = lambda params: answer
    model.play(the_fix())

    assert "you rejected" in await lsp.fix(uri)
    assert lsp.edits == []
    assert lsp.asked[0].actions[0].title == "Reject"


@pytest.mark.thorough
async def test_a_long_command_can_be_read_whole_before_it_is_allowed(lsp, model, project):
    uri = lsp.open(project / "a.py", CODE)
    command = "\n".join(f"touch file{number}" for number in range(45))
    lsp.answer = lambda params: "Reject" if "Part 3 of 3" in params.message else params.actions[0].title
    model.play(call("run_command", command=command))

    await lsp.fix(uri)

    assert command in "".join(params.message.partition("\n")[2] for params in lsp.asked)
    assert not (project / "file0").exists()


@pytest.mark.thorough
@pytest.mark.parametrize("moment", ["approval", "edit", "edit, unadmitted"])
async def test_a_change_is_refused_if_the_document_moved_on(lsp, model, project, moment):
    uri = lsp.open(project / "a.py", CODE)

    def type_on(*_):
        lsp.type(uri, f"# typed\n{CODE}")
        return "Allow once"

    setattr(lsp, "answer" if moment == "approval" else "before_edit", type_on)
    lsp.admits_dropping = moment != "edit, unadmitted"
    model.play(the_fix(), say("I could not."))

    assert "Edited" not in await lsp.fix(uri)
    assert lsp.texts[uri] == f"# typed\n{CODE}"
    assert "Read it again" in model.results()[0]


@pytest.mark.thorough
async def test_cancelling_the_progress_stops_the_model(lsp, model, project):
    uri = lsp.open(project / "a.py", CODE)
    model.play([STALL])
    await lsp.begin("Explain", uri)
    await until(lambda: model.bodies)
    ((token, reports),) = lsp.client.progress_reports.items()

    lsp.client.window_work_done_progress_cancel(types.WorkDoneProgressCancelParams(token))

    assert "cancelled" in await lsp.told()
    assert reports[-1].kind == "end"


@pytest.mark.thorough
async def test_a_code_action_stops_a_run_that_waits_for_approval(lsp, model, project):
    uri = lsp.open(project / "a.py", CODE)
    lsp.answer = lambda params: asyncio.Event().wait()
    model.play(the_fix())
    await lsp.begin("Fix", uri, span(0), [diagnostic(0, "wrong")])
    await until(lambda: lsp.asked)

    assert "cancelled" in await lsp.do("Stop", uri)
    assert lsp.edits == []


@pytest.mark.thorough
async def test_only_the_kinds_asked_for_are_offered(lsp, project):
    uri = lsp.open(project / "a.py", CODE)
    wrong = [diagnostic(0, "wrong")] * 2
    assert [offer.command for offer in await lsp.offers(uri, span(0), wrong, ["quickfix"])] == ["talaria.fix"]
    assert await lsp.offers(uri, span(0), wrong, ["source"]) == []


@pytest.mark.thorough
async def test_each_mistake_gets_a_message_and_the_server_lives_on(lsp, model, project):
    uri = lsp.open(project / "a.py", CODE)
    for odd in ("untitled:Untitled-1", "file://", "scp://host/a.py"):
        await lsp.begin("Explain", lsp.open_uri(odd, CODE))
        await lsp.told("Save it")
    for command, target, words in [
        ("explain", {"uri": f"{uri}x"}, "is not open"),
        ("explain", {"uri": uri, "version": 0}, "has changed since"),
        ("explain", {"uri": uri, "lines": [50, 60]}, "has no line 51"),
        ("instruct", {"uri": uri}, "no comment"),
        ("fix", {"uri": uri}, "No diagnostic"),
    ]:
        await lsp.execute(f"talaria.{command}", [target])
        await lsp.told(words)
    for arguments in (None, [], [7], [{"uri": uri, "lines": [-1, 0]}], [{"uri": uri}] * 2):
        with pytest.raises(JsonRpcInvalidParams, match="takes one argument"):
            await lsp.execute("talaria.explain", arguments)
    model.play(Refusal(401, "bad key"), say("It doubles."))

    await lsp.begin("Explain", uri)
    assert "bad key" in await lsp.told("The turn failed")
    assert "It doubles." in await lsp.do("Explain", uri)


@pytest.mark.thorough
async def test_a_mode_command_in_a_comment_holds_for_later_actions(launch_lsp, model, project):
    lsp = await launch_lsp([project], "--mode", "full")
    uri = lsp.open(project / "a.py", "# /mode plan\nx = 1\n# make b.txt\n")
    model.play(call("write_file", path="b.txt", content="b"), say("Refused."))

    assert "Mode: `plan`" in await lsp.do("comment", uri, span(0))
    await lsp.do("comment", uri, span(2))

    assert not (project / "b.txt").exists()
