import pytest
from textual import events

from talaria.frontends.chat import approval_panel
from tests.rig.model_server import call, say

WRITE = {"path": "a.txt", "content": "new\n"}


async def test_keys_typed_ahead_answer_nothing_and_stay_in_the_input(chat, model, project):
    model.play(call("write_file", **WRITE))
    async with chat() as user:
        await user.send("Write")
        early = [events.Key(key, None) for key in ("ctrl+y", "ctrl+g", "ctrl+n", "ctrl+t")]
        await user.see("^Y Allow once")
        user.type("y1a")
        for key in early:  # read from the terminal before the approval came, but dealt with after
            user.app.post_message(key)
        await user.press("tab", "down")
        assert user.draft == "y1a"
        assert not user.app.approval_panel.request.answer.done()
        await user.press("ctrl+y")
        await user.see("Nothing more.")
        assert user.draft == "y1a"
    assert (project / "a.txt").read_text() == "new\n"


async def test_no_key_or_click_counts_before_the_keys_have_rested(chat, model, monkeypatch):
    model.play(call("write_file", **WRITE), call("write_file", path="b.txt", content="more\n"))
    async with chat() as user:
        await user.send("Write")
        await user.see("^Y Allow once")
        monkeypatch.setattr(approval_panel, "QUIET_S", 600)
        await user.press("ctrl+y", "ctrl+y")
        await user.until(lambda: "b.txt" in str(user.app.approval_panel.request))
        await user.press("ctrl+y")
        await user.click("Allow once")
        assert not user.app.approval_panel.request.answer.done()
        assert "^Y" not in user.text


async def test_all_of_a_long_command_can_be_read_before_it_is_rejected_with_a_reason(chat, model, project):
    model.play(call("run_command", command="touch first" + "\n" * 40 + f"touch {'x' * 150}-last\u202e"))
    async with chat() as user:
        await user.send("Run")
        await user.see("$ touch first", "more lines below", "^T Reject", "Your message", "Waiting for you")
        await user.until(lambda: user.app.approval_panel.details.allow_vertical_scroll)
        await user.press(*["pagedown"] * 6)
        await user.see(r"-last\u202e")
        await user.see_no("more lines below")
        await user.press("ctrl+t")
        assert not user.app.approval_panel.request.answer.done()
        user.type("Use make")
        await user.press("ctrl+t")
        await user.see("Nothing more.")
        assert user.draft == ""
    assert "Use make" in model.results()[-1]
    assert not (project / "first").exists()


@pytest.mark.thorough
async def test_a_small_window_still_says_that_there_is_more_to_read(chat, model):
    model.play(call("run_command", command="touch first\ntouch last"))
    async with chat(size=(34, 8)) as user:
        await user.send("Run")
        await user.see("^Y Allow once", "more lines below")


@pytest.mark.thorough
async def test_a_click_grants_for_the_session(chat, model, project):
    model.play(call("write_file", **WRITE), call("write_file", path="b.txt", content="more\n"))
    async with chat() as user:
        await user.send("Write")
        await user.click("^G Allow all edits")
        await user.see("Nothing more.")
    assert (project / "b.txt").exists()


@pytest.mark.parametrize("key", ["escape", "ctrl+n"])
async def test_stopping_or_rejecting_writes_nothing(chat, model, project, key):
    model.play(call("write_file", **WRITE))
    async with chat() as user:
        await user.send("Write")
        await user.see("^N Reject")
        await user.press(key)
        await user.see("F1 keys")
        await user.see_no("Allow this?")
    assert not (project / "a.txt").exists()


@pytest.mark.thorough
async def test_a_subagents_approval_says_whose_it_is(chat, model, project):
    model.play(
        call("delegate", tasks=[{"goal": "Write it", "role": "implement"}]), call("write_file", **WRITE)
    )
    async with chat() as user:
        await user.send("Delegate")
        await user.see("[implement-1]", "+ new", "^Y Allow once")
        await user.press("ctrl+y")
        await user.see("F1 keys")
    assert (project / "a.txt").exists()


@pytest.mark.thorough
async def test_a_question_is_answered_by_number_by_words_or_by_a_click(chat, model):
    question = {"question": "Which colour?", "options": ["Red", "[b]Green"]}
    model.play(*[step for n in range(3) for step in (call("ask_user", **question), say(f"Noted {n}."))])
    async with chat() as user:
        for number, (typed, heard) in enumerate([("2", "[b]Green"), ("Mauve", "Mauve"), ("", "Red")]):
            await user.send("Ask me")
            await user.see("Which colour?", " 2 [b]Green", "Your answer")
            await (user.send(typed) if typed else user.click(" 1 Red"))
            await user.see(f"Noted {number}.", "F1 keys")
            assert heard in model.results()[-1]


@pytest.mark.thorough
async def test_a_number_that_is_an_option_picks_no_other(chat, model):
    model.play(call("ask_user", question="How many?", options=["2", "4"]), say("Noted."))
    async with chat() as user:
        await user.send("Ask me")
        await user.see(" B 4")
        await user.send("2")
        await user.see("Noted.")
    assert model.results() == ["The user answered: 2"]


@pytest.mark.thorough
async def test_an_approval_waits_while_another_session_is_open(chat, model, project):
    model.play(call("write_file", **WRITE))
    async with chat() as user:
        await user.send("Write it")
        await user.see("^Y Allow once")
        await user.send("/new")
        await user.see("New session", "F1 keys")
        await user.see_no("Allow this?")
        await user.press("ctrl+s")
        await user.click("Write it")
        await user.see("+ new", "^Y Allow once")
        await user.press("ctrl+y")
        await user.see("Nothing more.")
    assert (project / "a.txt").exists()
