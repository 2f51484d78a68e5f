"""What a guided model is allowed to say at each step."""

import pytest

from tests.agent.runtime.guided.replies import allows, answer, names_in, step

DONE = answer("Done.")
READ = step("read_file", path="app.py")
FIX = {"path": "app.py", "old_text": "return whole / 3", "new_text": "return whole / 2"}


async def test_only_files_that_exist_can_be_read(small, model, project):
    (project / "docs").mkdir()
    (project / "docs" / 'my "notes" é.md').write_text("notes")

    await (await small()).prompt("go", DONE)

    first = model.requests[0]
    assert all(allows(first, "read_file", path=path) for path in ("app.py", "docs", 'docs/my "notes" é.md'))
    assert not allows(first, "read_file", path="/path/to/app.py")


async def test_a_file_can_be_edited_once_it_is_read_and_only_where_the_text_is(small, model):
    await (await small()).prompt("go", READ, DONE)

    before, after = model.requests
    assert not allows(before, "edit_file", **FIX)
    assert allows(after, "edit_file", **FIX)
    assert allows(after, "edit_file", **FIX | {"old_text": "    whole = n\n    return whole / 3"})
    assert not allows(after, "edit_file", **FIX | {"old_text": "return whole / 4"})


async def test_a_file_is_offered_for_reading_again_only_after_a_change(small, model):
    await (await small()).prompt("go", READ, step("edit_file", **FIX), DONE, DONE)

    offered = [allows(request, "read_file", path="app.py") for request in model.requests[:3]]
    assert offered == [True, False, True]


async def test_an_ambiguous_line_cannot_be_chosen(small, model, project):
    (project / "app.py").write_text("a = 1\npass\nb = 2\npass\n")

    await (await small()).prompt("go", READ, DONE)

    assert not allows(model.requests[1], "edit_file", **FIX | {"old_text": "pass"})
    assert allows(model.requests[1], "edit_file", **FIX | {"old_text": "b = 2\npass"})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_file_saved_on_windows_is_edited_like_any_other(small, model, project, encoding):
    (project / "app.py").write_text("a = 1\nb = 2\n", encoding=encoding, newline="\r\n")
    edit = {"path": "app.py", "old_text": "a = 1\nb = 2", "new_text": "a = 3\nb = 4"}

    await (await small()).prompt("go", READ, step("edit_file", **edit), DONE, DONE)

    assert allows(model.requests[1], "edit_file", **edit)
    assert (project / "app.py").read_bytes().decode(encoding) == "a = 3\r\nb = 4\r\n"


async def test_in_a_long_file_any_text_is_allowed_until_an_edit_misses(small, model, project):
    (project / "app.py").write_text("".join(f"value_{number} = 0\n" for number in range(100)))

    await (await small()).prompt("go", READ, step("edit_file", **FIX), DONE)

    assert allows(model.requests[1], "edit_file", **FIX)
    assert not allows(model.requests[2], "edit_file", **FIX)
    assert allows(model.requests[2], "edit_file", **FIX | {"old_text": "value_57 = 0"})


async def test_a_file_too_long_for_one_result_can_be_read_on_and_searched(small, model, project):
    (project / "app.py").write_text("line\n" * 5_000)

    await (await small()).prompt("go", READ, DONE)

    assert "search" not in names_in(model.requests[0])
    assert allows(model.requests[1], "read_file", path="app.py", offset=2_000)
    assert allows(model.requests[1], "search", pattern="line")


async def test_in_a_large_project_a_file_is_readable_once_it_is_mentioned(small, model, project):
    (project / "src").mkdir()
    for number in range(300):
        (project / "src" / f"part_{number:03}.py").write_text(f"NAME = 'needle_{number}'\n")

    await (await small()).prompt("Look at part_298.py.", step("search", pattern="needle_299"), DONE)

    assert allows(model.requests[0], "read_file", path="src/part_298.py")
    assert not allows(model.requests[0], "read_file", path="src/part_299.py")
    assert allows(model.requests[1], "read_file", path="src/part_299.py")


async def test_a_secret_or_an_outside_file_is_offered_only_if_the_user_names_it(small, model, project):
    (project / ".env").write_text("KEY=1")
    outside = project.parent / "outside.txt"
    outside.write_text("text")
    agent = await small(mode="ask")

    await agent.prompt("go", DONE)
    await agent.prompt(f"Compare .env with {outside}.", DONE)

    for path in (".env", str(outside)):
        assert [allows(request, "read_file", path=path) for request in model.requests] == [False, True]


async def test_plan_mode_offers_nothing_that_writes(small, model):
    await (await small(mode="plan")).prompt("go", READ, DONE)

    assert names_in(model.requests[1]) == {"run_command", "final_answer"}


async def test_tools_that_the_user_switches_on_or_off_are_respected(small, model):
    settings = 'tools = {on = ["web_fetch"], off = ["run_command"]}'

    await (await small(settings=settings)).prompt("go", DONE)

    assert names_in(model.requests[0]) == {"read_file", "write_file", "web_fetch", "final_answer"}


async def test_leaving_the_sandbox_is_offered_only_after_a_result_suggests_it(small, model):
    stopped = step("run_command", command="""echo 'ask again with needs="network"'; exit 1""")

    await (await small()).prompt("go", stopped, DONE)

    offered = [allows(each, "run_command", command="make", needs="network") for each in model.requests]
    assert offered == [False, True]
