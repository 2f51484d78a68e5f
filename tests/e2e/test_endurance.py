import pytest

from tests.rig.endurance import WINDOW, failing_turns, long_session
from tests.rig.model_server import call, say

pytestmark = pytest.mark.timeout(900)

MODELS = ["openai/mock", "anthropic/claude-mock"]


@pytest.fixture
def open_with(launch, env, configure, model, project):
    def open_with(name, settings):
        env.update(TALARIA_MODEL=name, ANTHROPIC_BASE_URL=model.url, ANTHROPIC_API_KEY="key")
        configure(settings)
        editor = launch()
        editor.open(project, mode="full")
        return editor

    return open_with


@pytest.mark.thorough
@pytest.mark.endurance
@pytest.mark.parametrize("name", MODELS)
def test_a_thousand_rounds_fit_a_small_window(open_with, model, project, home, name):
    editor = open_with(name, f"context_tokens = {WINDOW}\nlimits.model_calls = 2_000")

    run = long_session(editor, model, project, home, 1_000)

    print(run)
    assert (run.stop_reason, run.rounds, run.requests_without_the_users) == ("end_turn", 1_000, 0)
    assert run.largest_request_tokens <= WINDOW
    assert (run.breaks, run.breaks_elsewhere) == (run.maskings + run.summaries, 0)
    assert run.breaks < 200


@pytest.mark.thorough
@pytest.mark.endurance
@pytest.mark.parametrize("name", MODELS)
def test_every_turn_finishes_when_three_requests_in_ten_fail(open_with, model, project, name):
    editor = open_with(name, "limits.model_silence_s = 1")

    right, failed, requests = failing_turns(editor, model, project, 100)

    print(right, failed, requests)
    assert (right, 0.25 < failed / requests < 0.35) == (100, True)
    model.assert_only_grew()


def test_the_editor_gets_the_thinking_picker_the_cost_and_the_reason_for_stopping(open_with, model):
    facts = 'model_facts."openai/mock" = {context_tokens = 50_000, input_usd = 10_000, output_usd = 0}'
    editor = open_with("openai/mock", f'thinking = "Low"\nlimits.turn_usd = 1\n{facts}')
    model.otherwise = lambda request: call("read_file", path=".")

    editor.prompt("go")
    options = editor.request(
        "session/set_config_option", sessionId=editor.session, configId="thought_level", value="high"
    )
    reply = editor.start_prompt("on").result(60)

    assert [request["reasoning_effort"] for request in model.requests] == ["low", "high"]
    assert [(o["category"], o["currentValue"]) for o in options["configOptions"]][-1] == (
        "thought_level",
        "high",
    )
    assert (reply["stopReason"], reply["_meta"]) == (
        "max_turn_requests",
        {"talaria": {"stopReason": "max_cost"}},
    )
    assert editor.updates("usage_update")[-1]["cost"] == {"amount": 2, "currency": "USD"}
    assert "budget of money" in editor.cards()[-1]["title"]
    editor.initialize({"session": {"compaction": {}}})
    model.play(say("In short."))
    editor.prompt("/compact")
    assert "In short." in editor.updates("compaction_update")[0]["summary"][0]["text"]
    assert editor.updates("usage_update")[-1]["cost"]["amount"] == 3
