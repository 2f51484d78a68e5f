"""A node's side of a batch, without Ray."""

import os

import pytest

from agent.host.host import Host
from talaria.frontends.batch.cluster_node import ClusterNode, TaskReport, pack_node_setup
from talaria.frontends.batch.local_runner import LocalRunner, TaskOptions
from talaria.frontends.batch.tasks import BatchTask
from tests.rig.machine import require
from tests.rig.model_server import call, say
from tools.sandbox.detection import detect_sandbox


@pytest.mark.thorough
async def test_a_node_hides_the_drivers_files_and_its_own_users(env, model, home, tmp_path, monkeypatch):
    require(detect_sandbox("auto", os.environ["PATH"])[1].hides_secrets, "a sandbox that hides files")
    results, root, nodes_home, public = (tmp_path / name for name in ("results", "root", "own", "public"))
    folders = [home, results, root, nodes_home, public]
    for folder in folders:
        folder.mkdir(exist_ok=True)
        (folder / "note").write_text(f"seen:{folder.name} ")
    path = os.pathsep.join([env["PATH"], str(tmp_path)])  # or the sandbox would hide it, being temporary
    monkeypatch.setattr(os, "environ", env | {"TALARIA_HOME": str(nodes_home), "PATH": path})
    async with Host(env) as host:
        kit = await pack_node_setup(LocalRunner(host, TaskOptions(), root, None), ["openai/mock"], (results,))
    reader = f"import os; os.system('cat {tmp_path}/*/note')"
    model.play(call("run_command", command=f'python3 -c "{reader}"'), say("Done."))
    node = ClusterNode()
    try:
        assert await node.open(kit) == []
        await node.start(BatchTask("key", 1, None, "Look around.", "openai/mock", ()), float("inf"))
        while not isinstance(await node.next_update("key"), TaskReport):
            pass
    finally:
        await node.close()
    assert [word for word in model.results()[0].split() if word.startswith("seen:")] == ["seen:public"]
