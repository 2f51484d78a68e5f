"""The variables that other programs taught people to set."""

import pytest

from talaria.frontends.batch.cluster_node import pack_node_setup
from talaria.frontends.batch.local_runner import LocalRunner, TaskOptions
from tests.rig.wire_formats import Says

DONE = Says("Done.")


@pytest.mark.parametrize(
    ("variables", "authorization", "api_key"),
    [
        ({"ANTHROPIC_AUTH_TOKEN": "token"}, "Bearer token", None),
        ({"ANTHROPIC_AUTH_TOKEN": "token", "ANTHROPIC_API_KEY": "key"}, None, "key"),
    ],
)
async def test_anthropics_token_is_sent_as_a_bearer_token(
    start, env, model, variables, authorization, api_key
):
    env.update(variables, ANTHROPIC_BASE_URL=model.url)

    await (await start(model="anthropic/claude-sonnet-5-5")).prompt("go", DONE)

    (headers,) = model.headers
    assert (headers["Authorization"], headers["x-api-key"]) == (authorization, api_key)


async def test_google_api_key_serves_gemini_and_stays_out_of_the_address(start, env, model):
    env.update(GOOGLE_API_KEY="secret", GEMINI_API_BASE=f"{model.url}beta")

    await (await start(model="gemini/gemini-pro-latest")).prompt("go", DONE)

    assert model.keys_used == ["secret"]
    assert "secret" not in model.paths[0]


async def test_a_stored_key_comes_before_a_variable_that_other_programs_use(start, env, model, home):
    env.update(GOOGLE_API_KEY="for maps", GEMINI_API_BASE=f"{model.url}beta")
    (home / "credentials.json").write_text('{"gemini": "stored"}')

    await (await start(model="gemini/gemini-pro-latest")).prompt("go", DONE)

    assert model.keys_used == ["stored"]


async def test_a_stored_key_does_not_go_to_a_gateway_that_has_its_own_token(start, env, model, home):
    env.update(ANTHROPIC_AUTH_TOKEN="token", ANTHROPIC_BASE_URL=model.url)
    (home / "credentials.json").write_text('{"anthropic": "stored"}')

    await (await start(model="anthropic/claude-sonnet-5-5")).prompt("go", DONE)

    assert model.keys_used == ["token"]


async def test_such_a_variable_chooses_the_model_only_if_nothing_else_does(host, env):
    del env["TALARIA_MODEL"], env["OPENAI_BASE_URL"]
    env["GOOGLE_API_KEY"] = "key"
    settings = (await host.settings()).settings
    assert await host.find_model(settings) == "gemini/gemini-pro-latest"

    env["DEEPSEEK_API_KEY"] = "key"
    assert await host.find_model(settings) == "deepseek/deepseek-v4-pro"


async def test_such_a_variable_does_not_reach_commands(start, env):
    env.update(ANTHROPIC_AUTH_TOKEN="hunter2", GOOGLE_API_KEY="hunter2")

    assert "=" not in await (await start()).run("env | grep -e ^ANTHROPIC -e ^GOOGLE")


async def test_a_cluster_node_gets_each_key_in_the_variable_that_says_how_to_send_it(host, env, tmp_path):
    env.update(
        ANTHROPIC_AUTH_TOKEN="token", GOOGLE_API_KEY="key", GEMINI_API_BASE="http://gateway.test/v1beta"
    )
    (tmp_path / "root").mkdir()

    kit = await pack_node_setup(
        LocalRunner(host, TaskOptions(), tmp_path / "root", None), ["claude/a", "gemini/g"], ()
    )

    expected = {
        "ANTHROPIC_AUTH_TOKEN": "token",
        "ANTHROPIC_API_KEY": "",  # or the node's own would win
        "GEMINI_API_KEY": "key",
        "GEMINI_API_BASE": "http://gateway.test/v1beta",
    }
    assert {name: kit.variables[name] for name in expected} == expected
