"""What a user sees when a model's server lies behind a proxy, or redirects."""

import json
import os
from unittest.mock import patch

import pytest

from agent.base.errors import ModelError
from agent.host.host import Host
from agent.models.http.connection import ModelConnection
from tests.rig.host import Driver, User
from tests.rig.machine import free_port
from tests.rig.model_server import say
from tests.tools.web.sites import Page
from tools.network.client import make_client

KEYS = dict.fromkeys(("Authorization", "x-api-key", "x-goog-api-key", "api-key"), "secret")


@pytest.fixture
def prompt(env, project, model, monkeypatch):
    """Gives the turn's ending, and the titles of its notices."""

    async def prompt(*steps, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        async with Host(env | variables) as host:
            user = User()
            agent = Driver(await host.create(user.make_frontend, str(project)), user, model)
            return await agent.prompt("go", *steps), user.notices()

    return prompt


@pytest.mark.parametrize("value", ["socks5://127.0.0.1:{port}", "socks://127.0.0.1:{port}", "gopher://:"])
async def test_a_local_model_answers_whatever_the_variables_hold(prompt, value):
    proxy = value.format(port=free_port())

    ending, _ = await prompt(say("Hi"), ALL_PROXY=proxy, NO_PROXY="[::1]", SSL_CERT_FILE="/missing.pem")

    assert ending.answer == "Hi"


async def test_a_far_model_answers_through_socks(prompt, model, proxy):
    far_url = model.url.replace("127.0.0.1", "far.test")

    ending, _ = await prompt(say("Hi"), ALL_PROXY=proxy.url("socks"), OPENAI_BASE_URL=far_url)

    assert ending.answer == "Hi"
    assert set(proxy.asked) == {("SOCKS", "far.test")}


@pytest.mark.parametrize(("login", "said"), [("me:right", "HTTPS_PROXY"), (None, "SSL_CERT_FILE")])
async def test_a_bad_proxy_or_certificate_is_not_retried(prompt, proxy, secure_site, login, said):
    proxy.login = login

    ending, notices = await prompt(
        HTTPS_PROXY=proxy.url(login="me:secret"), OPENAI_BASE_URL=secure_site.far_url
    )

    assert said in str(ending.error)
    assert "secret" not in str(ending.error)
    assert notices == []


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("route", "scheme", "login", "is_trusted", "said"),
    [  # LiteLLM has two clients: OpenAI's and its own
        ("openai/mock", "socks", "me:secret", True, None),
        ("hosted_vllm/mock", "socks", "me:secret", True, None),
        ("openai/mock", "http", "me:right", True, "The proxy in ALL_PROXY"),
        ("hosted_vllm/mock", "http", "me:secret", False, "SSL_CERT_FILE"),
    ],
)
async def test_litellm_takes_the_same_route(
    prompt, configure, proxy, secure_site, authority, route, scheme, login, is_trusted, said
):
    chunk = {"choices": [{"index": 0, "delta": {"content": "Hi"}, "finish_reason": "stop"}]}
    stream = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
    secure_site.pages["/v1/chat/completions"] = Page(stream, "text/event-stream")
    proxy.login = login
    base_url = f"{secure_site.far_url}/v1"
    configure(f'providers.litellm = {{base_url = "{base_url}", wire = "litellm", key_variable = "LAB_KEY"}}')
    variables = {
        "TALARIA_MODEL": f"litellm/{route}",
        "LAB_KEY": "a-key-for-the-lab",
        "ALL_PROXY": proxy.url(scheme, "me:secret"),
        "NO_PROXY": "[::1],10.0.0.0/8",
        "REQUESTS_CA_BUNDLE": authority if is_trusted else "",
    }

    ending, notices = await prompt(**variables)

    assert len(notices) == 1  # that LiteLLM is loading, and none of a retry
    assert {host for _, host in proxy.asked} == {"far.test"}
    if said:
        assert said in str(ending.error)
        assert "secret" not in str(ending.error)
    else:
        assert (ending.error, ending.answer) == (None, "Hi")


@pytest.mark.thorough
async def test_the_download_of_a_model_names_a_bad_proxy(prompt, proxy, secure_site, env, tmp_path):
    proxy.login = "me:right"
    program = tmp_path / "llama-server"  # which is never reached
    program.touch(0o755)

    ending, _ = await prompt(
        TALARIA_MODEL="local/some/model-GGUF",
        PATH=f"{tmp_path}:{env['PATH']}",
        HF_ENDPOINT=secure_site.far_url,
        ALL_PROXY=proxy.url("socks"),
    )

    assert "could not be downloaded. The proxy in ALL_PROXY" in str(ending.error)


async def test_only_a_get_is_sent_again_when_the_server_hangs_up(plain_site):
    def hang_up_once(visit):
        plain_site.pages["/"] = Page("here")
        raise ConnectionAbortedError

    async with make_client() as client:
        connection = ModelConnection(client, ModelError, is_hosted=True)
        plain_site.pages["/"] = hang_up_once
        async with connection.request("GET", f"{plain_site.url}/", {}, None) as response:
            assert await response.aread() == b"here"

    plain_site.pages["/"] = hang_up_once
    with pytest.raises(ModelError, match="dropped the connection"):
        await post(f"{plain_site.url}/")


async def post(url, environ=None):
    with patch.dict(os.environ, environ or {}):
        async with (
            make_client() as client,
            ModelConnection(client, ModelError, is_hosted=True).request(
                "POST", url, KEYS, b"code"
            ) as response,
        ):
            return await response.aread()


def moved(status, location):
    return Page(status=status, headers={"Location": location})


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
async def test_a_redirect_on_the_same_server_is_followed_with_the_key(plain_site, status):
    plain_site.pages["/old"] = moved(status, "/")

    assert await post(f"{plain_site.url}/old") == b"here"
    visit = plain_site.visits[-1]
    assert (visit.method, visit.body) == (("GET", b"") if status == 303 else ("POST", b"code"))
    assert {name: visit.headers[name] for name in KEYS} == KEYS


@pytest.mark.parametrize(
    "location", ["https://127.0.0.1:{port}/", "https://localhost:{other}/?key=1", "http://localhost:{port}/"]
)
async def test_nothing_follows_a_redirect_to_another_host_or_port_or_to_http(
    location, secure_site, plain_site, authority
):
    secure_site.pages["/old"] = moved(308, location.format(port=secure_site.port, other=plain_site.port))

    with pytest.raises(ModelError, match=r"redirects to another server, http\S+/ \(HTTP 308") as raised:
        await post(f"https://localhost:{secure_site.port}/old", {"SSL_CERT_FILE": authority})

    assert raised.value.failure == "lasting"
    assert (secure_site.connections, plain_site.connections) == (1, 0)


async def test_a_move_to_https_is_followed(serve, tls, proxy, secure_site, authority):
    forwarder = serve()  # as the proxy for plain HTTP, it answers for the server
    forwarder.pages["/"] = moved(308, secure_site.far_url)
    environ = {"HTTP_PROXY": forwarder.url, "HTTPS_PROXY": proxy.url(), "SSL_CERT_FILE": authority}

    assert await post(secure_site.far_url.replace("https", "http"), environ) == b"here"


async def test_a_loop_of_redirects_ends(plain_site):
    plain_site.pages["/"] = moved(307, "/")

    with pytest.raises(ModelError, match="redirects more than 5 times"):
        await post(plain_site.url)
