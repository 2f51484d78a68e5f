"""The local provider, with a stand-in for llama-server. tests/real has the real one."""

import asyncio
import os
import sys
import threading

import pytest

from agent.models.sidecars.fetch_gguf import choose_files
from sessions.ledger.values import Text
from tests.rig.hub import REPOSITORY, hub
from tests.rig.machine import eventually, is_running, pids_in
from tests.rig.paths import ROOT

STAND_IN = f"""#!{sys.executable}
import os, sys, time
sys.path.insert(0, {str(ROOT)!r})
from tests.rig.model_server import ModelServer, Says
given = dict(zip(sys.argv, sys.argv[1:]))
weights = open(given["--model"]).read(20)
if weights == "torn":
    sys.exit("invalid magic characters")
print(os.getpid(), file=open(os.path.dirname(sys.argv[0]) + "/pids", "a"), flush=True)
server = ModelServer(int(given["--port"]))
server.key, server.otherwise = os.environ["LLAMA_API_KEY"], Says(f"{{weights}} {{given['--ctx-size']}}")
time.sleep(300)
"""


@pytest.fixture
def pids(tmp_path, env, project):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "llama-server").write_text(STAND_IN)
    (tmp_path / "bin" / "llama-server").chmod(0o755)
    env["PATH"] = f"{tmp_path / 'bin'}:{env['PATH']}"
    for name in "ab":
        (project / f"{name} é.gguf").write_text(name)
    return lambda count: pids_in(tmp_path / "bin" / "pids", count)


async def test_a_server_is_started_once_replaced_by_the_next_and_ended_with_the_host(
    start, pids, host, configure
):
    configure('model_facts."local/b é.gguf".context_tokens = 20_000')
    agent = await start(model="local/a é.gguf")

    assert [(await agent.prompt("go")).answer for _ in range(2)] == ["a 32768"] * 2
    await agent.session.configure(model="local/b é.gguf")
    ending = await agent.prompt("go")

    assert (ending.answer, ending.usage.cost_usd, list(map(is_running, pids(2)))) == (
        "b 20000",
        0,
        [False, True],
    )
    await host.shut_down()
    assert not is_running(pids(2)[1])


async def test_a_server_that_was_idle_or_died_is_started_again(start, pids, configure):
    configure("local.idle_s = 0.3")
    agent = await start(model="local/a é.gguf")
    await agent.prompt("go")
    await asyncio.to_thread(eventually, lambda: not is_running(*pids(1)))

    assert (await agent.prompt("go")).answer == "a 32768"
    os.kill(pids(2)[1], 9)
    assert (await agent.prompt("go")).answer == "a 32768"


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("torn.gguf", "", "invalid magic"),
        ("models/none.gguf", "", "neither a file nor"),
        ("~no-such-user/m.gguf", "", "neither a file nor"),
        ("torn.gguf", 'local.program = "no-such-server"', "Install llama.cpp"),
    ],
)
async def test_what_keeps_a_server_from_starting_is_named(
    start, pids, configure, project, name, settings, message
):
    configure(settings)
    (project / "torn.gguf").write_text("torn")

    assert message in str((await (await start(model=f"local/{name}")).prompt("go")).error)


def test_the_usual_size_is_chosen_with_all_its_parts():
    names = ["mmproj-Q4_K_M.gguf", "m-Q8_0.gguf", *(f"big/m-q4_k_m-0000{n}-of-00002.gguf" for n in (2, 1))]

    assert (choose_files(names, "Q4_K_M"), choose_files(names, "q8"), choose_files(names, "Q2")) == (
        names[:1:-1],
        names[1:2],
        [],
    )


@pytest.mark.thorough
async def test_a_download_shows_its_progress_can_be_cancelled_and_is_made_once(start, pids, env, configure):
    configure("local.idle_s = 0.3")
    files, gate = {"m-Q8_0.gguf": b"large", "m-Q4_K_M.gguf": b"small".ljust(30_000_000)}, threading.Event()
    with hub(files, gate=gate) as (env["HF_ENDPOINT"], fetched):
        agent = await start(model=f"local/{REPOSITORY}")
        turn = agent.session.submit([Text(text="go")])
        await asyncio.to_thread(
            eventually, lambda: any("34% of 0.03 GB" in title for title in agent.user.notices())
        )
        turn.cancel()
        assert (await turn.result()).reason == "cancelled"
        gate.set()

        assert (await agent.prompt("go")).answer.split() == ["small", "32768"]
        assert set(fetched) == {"m-Q4_K_M.gguf"}
        await agent.session.configure(model=f"local/{REPOSITORY}:Q2_K")
        assert "It has: m-Q8_0.gguf, m-Q4_K_M.gguf" in str((await agent.prompt("go")).error)

    await asyncio.to_thread(eventually, lambda: not is_running(*pids(1)))
    await agent.session.configure(model=f"local/{REPOSITORY}")
    assert (await agent.prompt("with no network")).error is None


@pytest.mark.thorough
def test_setup_offers_a_local_model(cli, home, pids):
    result = cli("setup", "--provider", "local")

    assert (result.returncode, "a download of about" in result.stderr) == (0, True)
    assert 'model = "local/unsloth/Qwen' in (home / "config.toml").read_text()
