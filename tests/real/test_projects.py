"""An edit, build and test cycle in auto mode, with real tools."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.rig.machine import require

CHECKOUT = Path(__file__).parents[2]
COMMIT = "git add -A && git -c user.name=a -c user.email=a@example.org commit -qm done"


@pytest.fixture(params=["bubblewrap", "landlock"])
async def agent(request, start, home, project, env):
    env["PATH"] += f":{Path(sys.prefix).parent}/bin"  # keeps our Python in view, should it lie under /tmp
    (home / "config.toml").write_text(f'find_local_servers = false\nsandbox = "{request.param}"')
    (project / ".env").write_text("KEY=1")
    (project / ".gitignore").write_text(".env\nnode_modules\n__pycache__\n")
    await (await start()).run("git init -q")
    agent = await start("auto")
    require((await agent.session.workspace.sandboxing()).name, request.param)
    return agent


async def passes(agent, command):
    told = await agent.run(command)
    assert told.endswith("[exit code 0]"), told


async def test_talaria_itself_is_edited_tested_and_built_unasked(agent, project):
    for name in ("talaria", "acp_server", "agent", "tools", "sessions", "tests"):
        shutil.copytree(CHECKOUT / name, project / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, project)
    test, file = f"{sys.executable} -m pytest -q tests/tools/base/test_diffs.py", "tools/base/diffs.py"

    await agent.use("edit_file", path=file, old_text="lines_before + 1", new_text="lines_before + 0")
    assert " failed" in await agent.run(test)
    await agent.use("edit_file", path=file, old_text="lines_before + 0", new_text="lines_before + 1")
    await passes(agent, f"{test} && {sys.executable} -m hatchling build -t wheel && {COMMIT}")

    assert list(project.glob("dist/*.whl"))
    assert agent.user.approvals == []


async def test_a_typescript_package_is_edited_built_tested_and_packed_unasked(agent, project, component):
    shutil.copytree(component("npm/node_modules/typescript"), project / "node_modules" / "typescript")
    scripts = {"build": "node node_modules/typescript/bin/tsc sum.ts", "test": "node --test"}
    (project / "package.json").write_text(json.dumps({"name": "sum", "version": "1.0.0", "scripts": scripts}))
    (project / "sum.ts").write_text("export const sum = (a: number, b: number) => a - b;\n")
    (project / "sum.test.js").write_text("require('node:assert').equal(require('./sum').sum(1, 2), 3);\n")

    assert "fail 1" in await agent.run("npm run build && npm test")
    await agent.use("edit_file", path="sum.ts", old_text="a - b", new_text="a + b")
    await passes(agent, f"npm run build && npm test && npm pack && {COMMIT}")

    assert (project / "sum-1.0.0.tgz").exists()
    assert agent.user.approvals == []
