import asyncio
import threading

import pytest
from textual import events

from agent.base.errors import BadRequestError
from sessions.ledger.errors import UnknownSessionError
from talaria.frontends.chat.transcript import PromptBlock, ReplyBlock
from tests.rig.model_server import STALL, Refusal, call, calls, delta, finish, say


def last_prompt(model):
    return str(model.requests[-1]["messages"][-1]["content"])


async def test_a_reply_streams_and_escape_stops_it_and_gives_back_what_was_queued(chat, model):
    model.play([delta(content="Half **a** reply"), STALL], say("Afresh."))
    async with chat() as user:
        await user.send("First")
        await user.see("❯ First", "Half a reply", "Working")
        await user.send("Second")
        await user.see("Queued: Second")
        await user.press("escape")
        await user.see("The turn was cancelled", "F1 keys")
        assert user.draft == "Second"
        await user.press("enter")
        await user.see("Afresh.")
    async with chat(continues=True) as user:
        await user.see("· The turn was cancelled")


@pytest.mark.thorough
async def test_a_queued_prompt_is_shown_when_its_turn_begins(chat, model):
    go = threading.Event()
    model.play(
        [delta(content="One"), lambda: go.wait(60), delta(content=" done."), *finish("stop")], say("Two.")
    )
    async with chat() as user:
        await user.send("First")
        await user.see("One")
        await user.send("Second")
        await user.see("Queued: Second")
        go.set()
        await user.see("Two.")
        places = [user.text.index(text) for text in ("❯ First", "One done.", "❯ Second", "Two.")]
        assert places == sorted(places)
        await user.see_no("Queued: Second")


@pytest.mark.thorough
async def test_steering_joins_the_running_turn(chat, model, project):
    model.play(call("run_command", command="until [ -e go ]; do sleep .05; done"), say("Steered."))
    async with chat(mode="full") as user:
        await user.send("Wait")
        await user.see("$ until")
        await user.send("/steer use tabs")
        await user.see("❯ /steer use tabs")
        (project / "go").touch()
        await user.see("Steered.", "F1 keys")
        assert (user.text.count("use tabs"), user.draft) == (1, "")


@pytest.mark.thorough
async def test_a_failure_names_its_cause_and_the_prompt_can_be_recalled(chat, model):
    model.play(Refusal(400, "the [b]moon[/b] is wrong"))
    async with chat() as user:
        await user.turn("Try this", "The turn failed", "[b]moon[/b]")
        await user.press("up")
        assert user.draft == "Try this"
        user.type("!")
        await user.press("up", "down")
        assert user.draft == "Try this!"


async def test_output_plan_subagents_and_cost_are_shown_while_the_turn_runs(chat, model, configure, project):
    configure('[model_facts."openai/mock"]\ncontext_tokens = 12000\ninput_usd = 100\noutput_usd = 0\n')
    steps = [{"text": "Look", "status": "completed"}, {"text": "Count", "status": "in_progress"}]
    model.play(
        calls(("update_plan", {"steps": steps}), ("delegate", {"tasks": [{"goal": "Look around"}]})),
        say("It is empty."),
        call("run_command", command="seq 101 130; until [ -e go ]; do sleep .05; done; exit 3"),
    )
    async with chat(mode="full", size=(100, 60)) as user:
        await user.send("Go")
        await user.see(
            "│ 130", "Plan: 1 of 2 done", "● Count", "Look around", "It is empty.", "1% context · $0.0"
        )
        assert "│ 101" not in user.text
        await user.click("earlier output")
        await user.see("│ 101")
        (project / "go").touch()
        await user.see("exit 3")


async def test_what_is_known_of_the_cost_is_shown_with_no_window_and_after_loading(chat, model, configure):
    configure('[model_facts."openai/mock"]\ninput_usd = 100\noutput_usd = 0\n')
    async with chat() as user:
        await user.turn("Hello", " $0.01 · F1 keys")
    async with chat(continues=True, model="openai/unpriced") as user:
        await user.see("  $0.01 · F1 keys")
        await user.turn("Again", "$0.01 or more · F1 keys")
        await user.turn("/new", "$0.00 · F1 keys")
        await user.turn("Hello", "cost unknown · F1 keys")


async def test_lines_and_pastes_go_out_as_one_prompt(chat, model):
    async with chat() as user:
        user.type("one")
        await user.press("ctrl+j")
        user.app.post_message(events.Paste("two\rthree\r\n\x1b[2Jfour"))
        await user.until(lambda: "four" in user.draft)
        assert (user.draft, model.bodies) == ("one\ntwo\nthree\n\\x1b[2Jfour", [])
        await user.press("enter")
        await user.see("Nothing more.")
    assert "one\ntwo\nthree\n" in last_prompt(model)


async def test_a_burst_of_keys_is_taken_in_order(chat, model):
    async with chat() as user:
        for key in ("a", "x", "backspace", "c", "left", "b", "enter"):
            user.app.post_message(events.Key(key, None))
        await user.see("❯ abc", "Nothing more.")


async def test_the_bars_follow_the_terminals_size(chat):
    async with chat() as user:
        for width in (30, 120):
            await user.pilot.resize_terminal(width, 24)
            await user.until(lambda: user.rows[-1].endswith("F1 keys "))
        assert "openai/mock" in user.rows[-1]


async def test_files_and_commands_are_completed(chat, model, project):
    (project / "my notes.txt").write_text("The secret is 42.")
    (project / "notes.log").write_text("")
    (project / ".gitignore").write_text("*.log\n")
    async with chat() as user:
        user.type("Read @NOTE")
        await user.see('▸ @"my notes.txt"')
        assert "notes.log" not in user.text
        await user.press("tab", "enter")
        await user.see("+ my notes.txt", "Nothing more.")
        assert "The secret is 42." in last_prompt(model)
        assert user.app.controller.transcript.title == 'Read @"my notes.txt"'

        user.type("/co")
        await user.see("▸ /compact")
        await user.press("down")
        await user.see("▸ /context")
        await user.click("/cost")
        assert user.draft == "/cost "
        await user.press("enter")
        await user.see("❯ /cost", "100 tokens in")


async def test_sessions_are_picked_by_search_and_undo_takes_the_turn_off_the_screen(chat, model):
    model.play(say("Red."), say("Sour."), say("Round."))
    async with chat() as user:
        await user.turn("About apples", "Red.")
        await user.turn("/new", "New session")
        await user.turn("About [b]lemons", "Sour.")
        await user.press("ctrl+s")
        await user.see("Type to search", "● About [b]lemons", "About apples")
        user.type("no such")
        await user.see_no("About apples")
        await user.press("enter", "ctrl+u")
        await user.see("About apples")
        user.type("apples")
        await user.see_no("● About")
        await user.press("enter")
        await user.see("❯ About apples", "Red.")
        await user.turn("Their shape", "Round.")
        assert "Sour." not in str(model.requests[-1])
        await user.send("/undo")
        await user.see_no("Round.")
        await user.see("Red.")


async def test_a_search_typed_ahead_of_the_list_is_not_sent_as_a_prompt(chat, monkeypatch):
    listed = asyncio.Event()

    async def sessions(*_):
        await listed.wait()
        return []

    async with chat() as user:
        monkeypatch.setattr(user.app.controller, "list_sessions", sessions)
        await user.press("ctrl+s", "a", "enter", "b")
        await user.until(lambda: user.draft == "ab")
        listed.set()
        await user.see("Type to search")
        await user.press("escape")
        await user.see_no("Type to search")
        await user.turn("c", "❯ abc")


@pytest.mark.thorough
async def test_mode_and_model_are_chosen_and_a_wrong_one_is_named(chat, model):
    async with chat() as user:
        await user.click("ask")
        await user.click("Plan")
        await user.see(" plan · openai/mock")
        await user.turn("/mode wild", "'wild' is not one of")
        await user.turn("/model openai/other", " plan · openai/other")
        await user.turn("Hello", "Nothing more.")
    assert model.requests[-1]["model"] == "other"


@pytest.mark.thorough
async def test_an_earlier_session_is_continued_with_the_options_given(chat, host, agent, tmp_path):
    await agent.prompt("From before", say("Earlier words."))
    await agent.session.configure(extra_roots=(str(tmp_path / "user"),))
    await host.close(agent.session.id)
    async with chat(continues=True, mode="plan") as user:
        await user.see("❯ From before", "Earlier words.", " plan · ")
    record = await host.ledger.get(agent.session.id)
    assert (record.options.mode, record.options.extra_roots) == ("plan", agent.session.options.extra_roots)
    async with chat(session=agent.session.id[:8]) as user:
        await user.see("Earlier words.")


@pytest.mark.parametrize(
    ("options", "error"), [({"continues": True}, BadRequestError), ({"session": "feed"}, UnknownSessionError)]
)
async def test_a_session_that_is_not_there_is_not_replaced_by_a_new_one(chat, options, error):
    with pytest.raises(error, match="session"):
        async with chat(**options):
            pass


@pytest.mark.thorough
async def test_only_the_end_of_a_long_session_is_drawn_until_the_user_scrolls(chat):
    async with chat() as user:
        transcript = user.app.controller.transcript
        for number in range(5_000):
            transcript.add(PromptBlock(f"Question {number}"))
            transcript.add(ReplyBlock(f"Answer {number}"))
        user.app.controller.changed.set()
        await user.see("Answer 4999")
        assert sum(block.drawn is not None for block in transcript.blocks) < 300

        for _ in range(25):
            top = user.rows[1:3]
            await user.press("pageup")
            await user.until(lambda: user.rows[1:3] != top)  # noqa: B023
        await user.see("Answer 4880")
        user.app.controller.show_notice("info", "News")
        await user.until(lambda: transcript.blocks[-1].drawn)
        assert "Answer 4880" in user.text
        await user.press("ctrl+end")
        await user.see("News")


async def test_control_c_clears_then_warns_then_quits(chat):
    async with chat() as user:
        user.type("A draft")
        await user.press("ctrl+c")
        assert user.draft == ""
        await user.press("ctrl+c")
        await user.see("Ctrl+C again quits")
        await user.press("up")
        assert user.draft == "A draft"
        await user.press("ctrl+c", "ctrl+c", "ctrl+c")
        await user.until(lambda: user.app.return_code == 0)


@pytest.mark.thorough
async def test_a_fault_prints_no_variables(chat, capsys, monkeypatch):
    def fail(key="sk-never-printed"):
        raise RuntimeError("broken")

    async def meet_fault():
        async with chat() as user:
            monkeypatch.setattr(user.app.transcript_view, "update_lines", fail)
            await user.send("Hello")
            await user.see("never")

    with pytest.raises(RuntimeError, match="broken"):
        await meet_fault()
    assert "sk-never" not in "".join(capsys.readouterr())


async def test_a_turn_ends_with_the_ledgers_line_even_if_it_fails(chat, model):
    model.play(say("I fixed it."), call("write_file", path="a.txt", content="x"), Refusal(400))
    async with chat(mode="full") as user:
        await user.turn("Fix it", "I fixed it.", "Ledger: No files changed.")
        await user.turn("Really", "Ledger: Changed a.txt. No command ran after the last change.")
        assert user.text.index("The turn failed") < user.text.index("Ledger: Changed")
