import pytest

from agent.transcript.events import Notice
from tests.rig.model_server import say


@pytest.fixture
def system_for(start, model, project):
    async def system_for(files):
        for name, text in files.items():
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            (project / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        system_for.agent = await start()
        await system_for.agent.prompt("go", say("ok"))
        return model.requests[-1]["messages"][0]["content"]

    return system_for


async def test_the_users_instructions_come_before_the_projects(system_for):
    system = await system_for({"../home/AGENTS.md": "MINE", "AGENTS.md": "OURS", "CLAUDE.md": "OTHER"})

    assert system.index("You are Talaria") < system.index("MINE") < system.index("OURS")
    assert "OTHER" not in system


@pytest.mark.parametrize(
    "files",
    [
        {"agents.md": "Use tabs.\r\nNo é.".encode("utf-16")},
        {"CLAUDE.md": b"\xef\xbb\xbfUse tabs.\r\nNo \xc3\xa9.", ".cursorrules": "OTHER"},
        {".claude/CLAUDE.md": "Use tabs.\nNo é."},
        {".cursorrules": "Use tabs.\nNo é.".encode("cp1252")},
        {".cursor/rules/a.mdc": "---\r\nalwaysApply: True\r\nglobs: OTHER\r\n---\r\nUse tabs.\r\nNo é."},
        {"../.git/HEAD": "", "../AGENTS.md": "Use tabs.\nNo é."},
    ],
)
async def test_instructions_are_found_under_other_names_and_however_saved(system_for, files):
    system = await system_for(files)

    assert ":\nUse tabs.\nNo é.\n" in system
    assert "OTHER" not in system


async def test_a_conditional_cursor_rule_is_only_pointed_to(system_for):
    system = await system_for({".cursor/rules/sql.mdc": "---\nglobs: *.sql\nalwaysApply: false\n---\nBODY"})

    assert "concerns: *.sql" in system
    assert "BODY" not in system


async def test_imports_are_followed_once_but_not_in_code_or_out_of_the_project(system_for):
    system = await system_for(
        {
            "CLAUDE.md": "See @docs/a.md. Mail me@c.md, `@c.md`\n```\n@c.md\n```\n@../secret",
            "docs/a.md": "FIRST @b.md @../CLAUDE.md",
            "docs/b.md": "SECOND @a.md",
            "c.md": "CODE",
            "../secret": "SECRET",
        }
    )

    assert [system.count(word) for word in ("FIRST", "SECOND", "CODE", "SECRET")] == [1, 1, 0, 0]
    assert "outside the project" in system_for.agent.user.saw(Notice)[0].detail


async def test_nested_instructions_are_appended_once_when_their_folder_is_touched(system_for, model):
    assert "NESTED" not in await system_for({"web/AGENTS.md": "NESTED", "web/src/a.js": "a"})

    await system_for.agent.use("read_file", path="web/src/a.js")
    assert "NESTED" in model.requests[-1]["messages"][-1]["content"]
    await system_for.agent.use("read_file", path="web/src/a.js")
    assert model.bodies[-1].count(b"NESTED") == 1
    model.assert_only_grew()


async def test_huge_instructions_are_cut_aloud(system_for):
    system = await system_for({"AGENTS.md": "word " * 100_000})

    assert len(system) < 34_000
    assert "was cut" in system_for.agent.user.saw(Notice)[0].detail
