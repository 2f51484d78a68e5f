"""Clients that come, go, stall or disagree at awkward moments."""

import asyncio
import json
import os
import signal
import threading

import httpx
import pytest
from websockets.sync.client import connect

from acp_server.protocol import frame_transport
from acp_server.resident.server import ResidentServer
from agent.host.host import Host
from tests.acp_server.resident.test_sharing import TURNS, WRITE, is_idle, join, states
from tests.agent.features.mcp.serving import stub
from tests.rig.editor import FILES, PATIENCE_S, SILENCE, SUBAGENTS, TALARIA, Editor, RpcError
from tests.rig.machine import eventually, is_running, pids_in, query
from tests.rig.model_server import STALL, call, delta, say
from tests.rig.resident import Served
from tests.rig.scripted_subagents import cast, delegates, does

DISMISSED = {"outcome": {"outcome": "cancelled"}}


def test_a_model_is_chosen_by_the_keys_of_the_session(attach, project):
    first = attach(ANTHROPIC_API_KEY="only-the-first-has-one")
    options = first.open(project)["configOptions"]
    [choices] = [each["options"] for each in options if each["id"] == "model"]
    wanted = next(each["value"] for each in choices if each["value"].startswith("anthropic/"))
    (second := attach()).initialize()
    assert second.load(first.session, project)["configOptions"] == options
    second.request("session/set_config_option", sessionId=first.session, configId="model", value=wanted)
    assert first.wait_for(lambda: first.updates("config_option_update"))


def test_a_withdrawn_prompt_is_no_turn(attach, model, project):
    editor = attach()
    editor.open(project, TURNS)
    model.play([delta(content="Half"), STALL], say("Done."))
    turns = [editor.start_prompt("a")]
    editor.wait_for(editor.text)
    turns.append(editor.start_prompt("b"))
    editor.cancel()
    assert [turn.result(PATIENCE_S)["stopReason"] for turn in turns] == ["cancelled"] * 2
    editor.messages.clear()
    editor.prompt("c")
    assert (states(editor), editor.cards()) == ([("running", None), ("idle", "end_turn")], [])


def test_an_approval_that_was_dismissed_between_turns_comes_again_with_a_prompt(attach, model, project):
    is_over = threading.Event()
    late = [lambda _: is_over.wait(PATIENCE_S) and does("run_command", command="touch made")]
    cast(model, Go=[delegates({"goal": "A", "background": True})], A=late)
    editor = attach("--mode", "ask")
    editor.open(project)
    editor.prompt("Go")
    editor.messages.clear()
    editor.answers = [DISMISSED]
    is_over.set()
    editor.wait_for(editor.asked)
    eventually(lambda: not editor.answers and editor.request("session/list"))
    editor.prompt("And?")
    assert editor.wait_for(lambda: len(editor.asked()) == 2)
    editor.wait_for(lambda: "A is done." in str(editor.cards()))


def test_a_subagent_runs_again_for_those_who_did_not_answer(attach, model, project):
    cast(model, Go=[delegates("A")], A=[does("run_command", command="touch made")])
    first = attach("--mode", "ask")
    first.open(project, SUBAGENTS)
    first.answers = [SILENCE]
    join(attach, first.session, project, lambda _: first.wait_for(first.asked) and "once")
    first.prompt("Go")
    told = [each["state"]["state"] for each in first.updates("subagent_update")]
    assert told == ["running", "requires_action", "running", "idle"]


@pytest.mark.parametrize("method", ["fs/read_text_file", "fs/write_text_file"])
def test_a_turn_outlives_an_editor_that_dies_over_a_file(attach, model, project, monkeypatch, method):
    first = attach("--mode", "full")
    first.open(project, FILES)
    second, answer = join(attach, first.session, project), first._answer
    monkeypatch.setattr(first, "_answer", lambda name, at: SILENCE if name == method else answer(name, at))
    model.play(WRITE, WRITE, say("Written."))
    first.start_prompt("Write it")
    first.wait_for(lambda: first.asked(method))
    first.kill()
    is_idle(second)
    assert (states(second)[-1], (project / "note.txt").read_text()) == (("idle", "end_turn"), "kept\n")


@pytest.mark.thorough
def test_a_turn_of_a_plain_editor_is_seen_to_end(attach, served, model, project, tmp_path):
    first, plain, may_end = attach(), Editor(served.env, tmp_path), threading.Event()
    try:
        first.open(project, TURNS)
        plain.initialize()
        plain.load(first.session, project)
        model.play(lambda _: may_end.wait(PATIENCE_S) and say("Elsewhere."))
        turn = plain.start_prompt("Go")
        eventually(lambda: model.bodies)
        second = join(attach, first.session, project)
        may_end.set()
        turn.result(PATIENCE_S)
    finally:
        plain.stop()
    for editor in (first, second):
        is_idle(editor)
        assert (states(editor), editor.text()) == ([("running", None), ("idle", "end_turn")], "Elsewhere.")


@pytest.mark.thorough
def test_a_host_started_with_nohup_outlasts_its_terminal(env, project):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        served = Served(env, project).__enter__()
    finally:
        signal.signal(signal.SIGHUP, before)
    try:
        served.process.send_signal(signal.SIGHUP)
        headers = {"Authorization": f"Bearer {served.token}"}
        with connect(f"ws://127.0.0.1:{served.port}/acp", proxy=None, additional_headers=headers) as socket:
            for _ in range(300):  # which outlast the server's look at whether it should stop
                socket.send('{"jsonrpc": "2.0", "id": 1, "method": "session/list", "params": {}}')
                assert "sessions" in socket.recv()
    finally:
        served.__exit__()


async def test_a_client_that_reads_nothing_is_dropped_and_its_turn_goes_on(host, model, project, monkeypatch):
    monkeypatch.setattr(frame_transport, "_WRITE_TIMEOUT_S", 0.01)
    up, may_end = asyncio.Queue(), threading.Event()

    def request(method, **params):
        up.put_nowait(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode())

    async def write(frame):
        if session := json.loads(frame).get("result", {}).get("sessionId"):
            request("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "Go"}])
        elif b"Half" in frame:
            await asyncio.Future()

    model.play([delta(content="Half"), lambda: may_end.wait(PATIENCE_S), *say(" and half")])
    async with ResidentServer(host, "1") as resident:
        request("session/new", cwd=str(project), mcpServers=[])
        await asyncio.wait_for(resident.serve(up.get, write), PATIENCE_S)
        [room] = resident.open_sessions.by_id.values()
        may_end.set()
        ending = await room.session.latest_turn.result()
        assert (ending.answer, room.is_unused) == ("Half and half", True)


def test_a_session_left_open_follows_what_others_did_to_it_in_the_ledger(attach, served, project):
    async def change(session, how):
        async with Host(served.env) as host:
            record = await host.ledger.get(session)
            await how(host, record.options.model_copy(update={"mode": "plan"}))

    first = attach("--mode", "full")
    first.open(project)
    first.request("session/close", sessionId=(session := first.session))
    asyncio.run(change(session, lambda host, options: host.ledger.set_options(session, options)))
    assert first.load(session, project)["modes"]["currentModeId"] == "plan"
    asyncio.run(change(session, lambda host, _: host.delete(session)))
    with pytest.raises(RpcError, match="Session not found"):
        join(attach, session, project)


@pytest.mark.thorough
def test_an_editors_mcp_servers_outlast_it_until_another_brings_its_own(attach, model, project):
    first, server = attach("--mode", "full"), {"name": "s", **stub(pids="pids", lingers=600), "env": []}
    first.initialize()
    session = first.request("session/new", cwd=str(project), mcpServers=[server])["sessionId"]
    second, pids = join(attach, session, project), pids_in(project / "pids", 2)
    first.kill()
    model.play(call("mcp__s__do"), say("Done."))
    second.prompt("Go")
    assert model.results() == ['{"do": {}}']
    second.stop()
    join(attach, session, project)
    eventually(lambda: not any(map(is_running, pids)))


@pytest.mark.thorough
def test_a_host_needs_no_folder_and_tidies_up_under_many_signals(env, home, launch, model, project, tmp_path):
    (folder := tmp_path / "gone").mkdir()
    env["PATH"] += f"{os.pathsep}bin"
    with Served(env, folder) as served:
        folder.rmdir()
        editor = launch(command=(*TALARIA, "acp", "--attach"))
        editor.open(project, mode="full")
        model.play(call("run_command", command="trap '' TERM; echo $$ > pid; sleep 600"))
        editor.start_prompt("Go")
        [pid] = pids_in(project / "pid", 1)
        eventually(lambda: not is_running(pid) or served.process.terminate())
        eventually(lambda: query(home, "SELECT 1 FROM entries WHERE kind = 'turn_ended'"))


@pytest.mark.thorough
def test_the_approval_of_a_job_that_is_watched_is_listed_once(env, home, launch, model, project):
    with Served(env, project) as served:
        editor = launch(command=(*TALARIA, "acp", "--attach"))
        editor.open(project, mode="ask")
        editor.answers = [SILENCE]
        model.play(WRITE)
        editor.prompt("/background Write it")
        [(session,)] = query(home, "SELECT session FROM jobs")
        editor.load(session, project)
        editor.wait_for(editor.asked)
        headers = {"Authorization": f"Bearer {served.token}"}
        waiting = httpx.get(f"{served.address}/dashboard/api/waiting", headers=headers, trust_env=False)
        assert waiting.json()["approvals"] == 1
