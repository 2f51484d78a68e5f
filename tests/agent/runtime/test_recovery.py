import asyncio
import base64
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image as Pillow

from agent.runtime.repeat_filter import RepeatFilter
from sessions.ledger.entries import Compacted, Consulted, Note, Rerouted
from sessions.ledger.values import Image, Text
from tests.rig.machine import is_running, pids_in
from tests.rig.model_server import CUT, STALL, Broken, Refusal, delta, finish
from tests.rig.wire_formats import Says

LOOK = Says(calls=[("read_file", {"path": "."})])
DONE = Says("Done.")
NOW = {"Retry-After": "0"}


@pytest.fixture
def agent_with(start, configure):
    async def agent_with(settings=""):
        configure(settings)
        return await start()

    return agent_with


def picture():
    Pillow.new("RGB", (8, 8)).save(data := io.BytesIO(), "PNG")
    return Image(mime_type="image/png", data=base64.b64encode(data.getvalue()).decode())


async def test_a_reply_that_was_cut_is_continued_and_its_answer_is_whole(agent_with, model):
    agent = await agent_with()

    ending = await agent.prompt(
        "go", [delta(content="The answer"), CUT], [delta(content=" is 42."), *finish("stop")]
    )

    assert (ending.answer, agent.user.text()) == ("The answer is 42.", "The answer is 42.")
    assert model.requests[1]["messages"][-2]["content"] == "The answer"
    model.assert_only_grew()


@given(st.text("ab ", min_size=1), st.lists(st.integers(0, 60)), st.integers(1, 7))
def test_a_reply_that_begins_anew_after_each_cut_is_shown_once(text, cuts, step):
    echo = RepeatFilter()
    for end in (*cuts, len(text)):
        for start in range(0, end, step):
            echo.feed(text[start : min(start + step, end)])
        echo.end_attempt()

    assert echo.shown == text


@pytest.mark.parametrize(
    ("tries", "shown"),
    [
        (["One two", " three", " three four"], "One two three four"),
        (["\n\nOne two", "One two three"], "\n\nOne two three"),
        (
            ["I read it. The bug is in a, which", "The bug is in a, which fails."],
            "I read it. The bug is in a, which fails.",
        ),
        (["It is so, and", " so it stays."], "It is so, and so it stays."),
    ],
)
def test_what_a_continuation_repeats_is_shown_once(tries, shown):
    echo = RepeatFilter()
    for text in tries:
        for piece in text:
            echo.feed(piece)
        echo.end_attempt()

    assert echo.shown == shown


async def test_an_empty_reply_does_not_finish_one_that_was_cut_in_a_call_and_both_are_counted(agent_with):
    agent, making = await agent_with(), Says("I will look.", calls=LOOK.calls)

    assert (await agent.prompt("go", Broken(making, 5, CUT), Says(), making, DONE)).answer == "Done."
    assert "4 calls" in await agent.command("/cost")


async def test_two_sessions_do_not_undo_each_others_rotation(agent_with, model, env):
    env["OPENAI_API_KEY"], model.key, model.otherwise = "first-key,second-key", "second-key", DONE
    agents = [await agent_with(), await agent_with()]

    assert [ending.error for ending in await asyncio.gather(*(a.prompt("go") for a in agents))] == [None] * 2


async def test_an_image_that_always_brings_a_500_is_left_out_and_no_key_is_stored(agent_with, model, env):
    env["OPENAI_API_KEY"] = "the-secret-key"
    agent, fault = await agent_with(), Refusal(500, "image: unknown format, for the-secret-key")
    model.otherwise = lambda request: fault if "image_url" in str(request) else DONE

    assert (await agent.session.submit([Text(text="See"), picture()]).result()).answer == "Done."
    assert "unknown format, for [masked]" in agent.entries(Compacted)[0].reason


async def test_a_stall_before_the_first_token_and_one_after_it_have_limits_of_their_own(agent_with, model):
    agent = await agent_with("limits.model_retries = 0\nlimits.model_first_token_s = 0.3")
    assert "model_first_token_s" in str((await agent.prompt("go", [delta(role="assistant"), STALL])).error)

    agent = await agent_with("limits.model_retries = 0\nlimits.model_idle_s = 0.3")
    assert "model_idle_s" in str((await agent.prompt("go", Broken(LOOK, 2, STALL))).error)


async def test_keys_are_rotated_and_the_one_that_works_is_kept(agent_with, model, env):
    env["OPENAI_API_KEY"] = "first-key, second-key,third-key"
    agent = await agent_with()

    ending = await agent.prompt("go", Refusal(429, headers={"Retry-After": "99"}), Refusal(402), LOOK, DONE)

    assert (ending.answer, model.keys_used) == (
        "Done.",
        ["first-key", "second-key", "third-key", "third-key"],
    )
    assert agent.user.notices() == ["Trying another key (2 of 3)", "Trying another key (3 of 3)"]
    ending = await agent.prompt("go", Refusal(429, headers=NOW), Refusal(401), Refusal(401), DONE)
    assert ending.answer == "Done.", "one key was only limited, so it is worth a wait"


async def test_the_fallback_chain_is_followed_for_the_rest_of_the_turn(agent_with, model):
    agent = await agent_with(
        'fallback_models = ["xai/keyless", "openai/b", "openai/c"]\nlimits.model_retries = 1'
    )

    await agent.prompt("go", Refusal(503), Refusal(503), Refusal(404), LOOK, DONE)
    await agent.prompt("on", DONE)

    assert [request["model"] for request in model.requests] == ["mock", "mock", "b", "c", "c", "mock"]
    assert [entry.model for entry in agent.entries(Rerouted)] == ["openai/b", "openai/c", None]
    assert "HTTP 503" in agent.entries(Rerouted)[0].reason
    assert {"Cannot fall back to xai/keyless", "Falling back to openai/c"} <= set(agent.user.notices())
    assert "HTTP 404" in str((await agent.prompt("last", *[Refusal(404)] * 3)).error)


@pytest.mark.parametrize("poison", ["in a result", "in a prompt", "long ago"])
async def test_nothing_in_the_history_makes_every_later_request_fail(agent_with, model, project, poison):
    (project / "poison").touch()
    agent, replies = await agent_with(), [LOOK] * (poison != "in a prompt")
    if poison == "long ago":
        await agent.prompt("go", replies.pop(), DONE)
    model.otherwise = lambda request: (
        Refusal(400, "Content Exists Risk") if "poison" in str(request["messages"][1:]) else DONE
    )

    assert (await agent.prompt("poison" if poison == "in a prompt" else "look", *replies)).reason == "failed"
    assert [(await agent.prompt(text)).answer for text in ("again", "and again")] == ["Done."] * 2
    assert model.requests[-2]["messages"][-1]["content"] == "again"
    assert agent.entries(Compacted)[0].method == "withheld"


async def test_history_is_not_given_up_when_that_does_not_help(agent_with, model):
    agent = await agent_with()
    await agent.prompt("first", Says("Hi", "Hm"))
    model.otherwise = Refusal(400, "unknown parameter")
    for _ in range(2):
        assert (await agent.prompt("go")).reason == "failed"
    await agent.prompt("on", DONE)

    assert agent.entries(Compacted) == []
    assert model.bodies[-1].startswith(model.bodies[1].removesuffix(b"]}"))


async def test_reasoning_that_is_rejected_is_left_out_from_then_on(agent_with, model):
    agent = await agent_with()
    await agent.prompt(
        "go", Says(thought="Hm", calls=LOOK.calls), Refusal(400, "Invalid signature"), LOOK, DONE
    )

    assert [b'"Hm"' in body for body in model.bodies] == [False, True, False, False]


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("vision", [True, False])
async def test_a_model_that_cannot_see_gets_a_description_or_a_warning(agent_with, model, known, vision):
    agent = await agent_with(
        'model_facts."openai/mock".images = false\n' * known + 'model_roles.vision = "openai/eye"' * vision
    )

    def answer(request):
        if request["model"] == "eye":
            return Says("A black square.")
        return Refusal(400, "no image input") if "image_url" in str(request) else DONE

    model.otherwise = answer
    assert (await agent.session.submit([Text(text="See"), picture()]).result()).answer == "Done."
    assert (await agent.prompt("on")).answer == "Done."

    assert len(model.bodies) == 2 + vision + (not known)
    assert (b"A black square." in model.bodies[-1]) == vision
    assert vision or any("mages" in title for title in agent.user.notices())


async def test_a_call_that_repeats_is_nudged_and_then_stopped(agent_with, model):
    other = Says(calls=[("search", {"glob": "*"})])
    agent = await agent_with("limits.repeats = 4")

    ending = await agent.prompt("go", *[LOOK, other] * 4)

    assert (ending.reason, len(model.requests)) == ("repeating", 6)
    assert [b"the same results" in body for body in model.bodies] == [False] * 4 + [True] * 2


async def test_the_same_call_with_new_results_or_the_judges_word_goes_on(agent_with, model):
    agent = await agent_with('limits.repeats = 2\nmodel_roles.judge = "openai/judge"')
    counting = Says(calls=[("run_command", {"command": "echo >> n; wc -l n"})])
    assert (await agent.prompt("go", *[counting] * 4, DONE)).reason == "end_turn"

    ending = await agent.prompt("go", *[LOOK] * 3, Says("WAITING"), *[LOOK] * 2, Says("STUCK"))
    assert (ending.reason, [entry.model for entry in agent.entries(Consulted)]) == (
        "repeating",
        ["openai/judge"] * 2,
    )


@pytest.mark.parametrize(
    ("setting", "made", "nudges"),
    [
        ("", ["a.py"], 1),
        ("", ["check", "a.py"], 1),
        ("", ["a.py", "check"], 0),
        ("", ["notes.md"], 0),
        ("verify_nudge = false", ["a.py"], 0),
    ],
)
async def test_code_that_was_changed_and_not_checked_brings_one_nudge(
    agent_with, model, setting, made, nudges
):
    agent, model.otherwise = await agent_with(setting), DONE
    calls = [
        ("run_command", {"command": "true"}) if n == "check" else ("write_file", {"path": n, "content": ""})
        for n in made
    ]

    assert (await agent.prompt("go", Says(calls=calls))).reason == "end_turn"
    assert (len(model.requests), len(agent.entries(Note))) == (2 + nudges, nudges)


@pytest.mark.parametrize(("wire", "name"), [("messages", "lab/mock"), ("chat", "lab/anthropic/claude-opus")])
async def test_claude_may_end_a_turn_with_an_empty_reply_after_a_result(start, configure, model, wire, name):
    configure(f'providers.lab = {{base_url = "{model.url}", wire = "{wire}"}}')
    agent = await start(model=name)

    ending = await agent.prompt("go", Says("Here it is.", calls=LOOK.calls), Says())
    assert (ending.reason, ending.answer, len(model.requests)) == ("end_turn", "Here it is.", 2)

    ending = await agent.prompt("on", Says(), DONE)  # an empty answer to a prompt is still asked for again
    assert (ending.reason, ending.answer) == ("end_turn", "Done.")


async def test_an_empty_reply_of_another_model_after_a_result_is_asked_for_again(agent_with):
    agent = await agent_with()

    assert (await agent.prompt("go", LOOK, Says(), DONE)).answer == "Done."


async def test_budgets_of_money_end_a_turn_and_then_the_session(agent_with, model):
    price = 'model_facts."openai/mock" = {input_usd = 0, output_usd = 50_000}'  # a dollar a reply
    agent, model.otherwise = (
        await agent_with(f"{price}\nlimits.turn_usd = 1.5\nlimits.session_usd = 2.5"),
        LOOK,
    )

    for calls in (2, 3, 3):
        assert ((await agent.prompt("go")).reason, len(model.requests)) == ("max_cost", calls)


@pytest.mark.thorough
async def test_a_budget_of_time_ends_a_command_with_its_turn(agent_with, project):
    agent = await agent_with("limits.turn_s = 2")

    ending = await agent.prompt("go", Says(calls=[("run_command", {"command": "echo $$ > pid; sleep 300"})]))

    assert (ending.reason, is_running(*pids_in(project / "pid", 1))) == ("max_time", False)
    assert (await agent.prompt("on", DONE)).reason == "end_turn"
