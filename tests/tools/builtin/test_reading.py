import os

import pytest

from tests.rig.machine import require_program


@pytest.mark.parametrize("editable_bytes", [10**9, 100], ids=["whole", "too large to edit"])
async def test_a_long_file_is_read_in_windows(start, home, project, editable_bytes):
    (home / "config.toml").write_text(f"limits.editable_bytes = {editable_bytes}")
    (project / "a").write_bytes(b"".join(b"line %d\r\n" % number for number in range(1, 200_001)))
    agent = await start()

    first = await agent.use("read_file", path="a")
    assert first.count("\n") < 2_000
    assert first.endswith("1996\tline 1996\n\n[The file goes on. Continue with offset=1997.]")
    assert (await agent.use("read_file", path="a", offset=150_000, limit=1)).startswith(
        "150000\tline 150000\n\n"
    )
    assert await agent.use("read_file", path="a", offset=200_000) == "200000\tline 200000"
    assert "past the end" in await agent.use("read_file", path="a", offset=200_001)
    edited = await agent.use("edit_file", path="a", old_text="line 77777\n", new_text="x\n")
    assert ("the most that can be edited" in edited) == (editable_bytes == 100)


async def test_long_lines_stay_within_the_limit(agent, project):
    (project / "a").write_text(("é" * 100_000 + "\n") * 40)
    assert 40_000 < len((await agent.use("read_file", path="a")).encode()) <= 50_000


async def test_what_is_not_text_is_named_and_never_hangs(agent, project, home):
    os.mkfifo(project / "pipe")
    (project / "image").write_bytes(b"\x89PNG\0\0\0\r")
    (project / "empty").touch()

    assert "not a regular file" in await agent.use("read_file", path="pipe")
    assert "binary" in await agent.use("read_file", path="image")
    assert "does not exist" in await agent.use("read_file", path="missing")
    assert await agent.use("read_file", path="empty") == "[The file is empty.]"
    assert await agent.use("read_file", path=".") == "empty\nimage\npipe"
    assert "never open" in await agent.use("read_file", path=str(home / "ledger.db-wal"))


@pytest.fixture(params=["ripgrep", "built-in"])
def tree(request, env, project):
    if request.param == "ripgrep":
        require_program("rg")
    else:
        env["PATH"] = str(project)
    files = {
        ".gitignore": b"build/\r\n*.log\r\n!keep.log\r\n",
        ".git/config": b"needle",
        ".hidden": b"needle\n",
        "build/out.py": b"needle\n",
        "debug.log": b"needle\n",
        "keep.log": b"needle\n",
        "binary": b"\0needle",
        "src/.gitignore": b"made.py\n",
        "src/made.py": b"needle\n",
        "src/a b:1.py": b"hay\r\nneedle\r\n",
        "src/deep/é.ts": "needle\n".encode("utf-16"),
    }
    for name, data in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_bytes(data)


async def test_search_finds_contents_and_names_and_respects_ignore_files(tree, agent):
    everywhere = [".hidden:1:needle", "keep.log:1:needle", "src/a b:1.py:2:needle", "src/deep/é.ts:1:needle"]

    assert (await agent.use("search", pattern="(?i)^NEEDLE$")).splitlines() == everywhere
    assert await agent.use("search", pattern="needle", glob="*.py") == everywhere[2]
    assert await agent.use("search", glob="src/**/*.{py,ts}") == "src/a b:1.py\nsrc/deep/é.ts"
    assert await agent.use("search", pattern="needle", path="build") == "build/out.py:1:needle"
    assert (await agent.use("search", pattern="--version")).startswith("Nothing found")
    assert "backslash" in await agent.use("search", pattern="needle(")


async def test_search_stops_at_its_limit(tree, agent, project):
    (project / "many").write_text("match\n" * 100_000)
    lines = (await agent.use("search", pattern="match")).splitlines()

    assert len(lines) == 201
    assert lines[-1].startswith("[cut: only 200 results")
