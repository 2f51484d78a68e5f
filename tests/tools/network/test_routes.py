"""Each way out of the product, through real proxies and to a server with a company's certificate."""

import os
import socket
import ssl
import time
from pathlib import Path
from unittest.mock import patch

import aiohttp
import httpx2
import pytest

from tests.rig.certificates import certificate
from tests.rig.machine import free_port
from tests.rig.proxies import company_proxy
from tools.base.errors import ToolError
from tools.network.addresses import parse_url
from tools.network.bridge import bridge_url, child_environment, explain_setup_failure
from tools.network.certificates import CERTIFICATE_VARIABLES, make_tls_context
from tools.network.client import make_client
from tools.network.errors import NetworkSetupError
from tools.web.address_guard import AddressGuard
from tools.web.guarded_request import send_request
from tools.web.settings import WebSettings


async def by_client(url, environ):
    with patch.dict(os.environ, environ):
        async with make_client() as client:
            return (await client.get(url)).text


async def by_web_tool(url, environ):
    guard = AddressGuard(WebSettings(trust_proxy=True), environ, resolve=None)
    try:
        return (await send_request(guard, parse_url(url), {})).body.decode()
    except ToolError as error:
        raise NetworkSetupError(str(error)) from None


async def by_other_library(url, environ):
    tls = make_tls_context(environ)
    async with bridge_url(environ) as bridge, aiohttp.ClientSession() as session:
        try:
            async with session.get(url, proxy=bridge, ssl=tls, raise_for_status=True) as response:
                return await response.text()
        except aiohttp.ClientError as error:
            raise NetworkSetupError(explain_setup_failure(str(error), environ)) from None


every_way = pytest.mark.parametrize("fetch", [by_client, by_web_tool, by_other_library])
both_kinds = pytest.mark.parametrize("scheme", ["http", "socks5"])


@every_way
@pytest.mark.parametrize(("scheme", "spoken"), [("http", "CONNECT"), ("socks", "SOCKS")])
async def test_https_goes_through_a_proxy_with_a_login(fetch, scheme, spoken, proxy, secure_site, authority):
    proxy.login = "me:p@ss"
    environ = {"all_proxy": proxy.url(scheme, "me:p%40ss"), "NO_PROXY": "[::1]", "CURL_CA_BUNDLE": authority}

    assert await fetch(secure_site.far_url, environ) == "here"
    assert proxy.asked == [(spoken, "far.test")]
    assert "Proxy-Authorization" not in secure_site.visits[0].headers


@pytest.mark.parametrize("fetch", [by_client, by_other_library])
@pytest.mark.parametrize(("scheme", "spoken"), [("http", "GET"), ("socks5h", "SOCKS")])
async def test_plain_http_needs_no_tunnel(fetch, scheme, spoken, proxy, plain_site):
    proxy.login = "me:secret"

    assert await fetch(plain_site.far_url, {"HTTP_PROXY": proxy.url(scheme, proxy.login)}) == "here"
    assert proxy.asked == [(spoken, "far.test")]


@every_way
async def test_a_proxy_may_itself_speak_tls(fetch, tls, secure_site, authority):
    async with company_proxy(tls) as proxy:
        environ = {"HTTPS_PROXY": proxy.url("https")}
        with pytest.raises(NetworkSetupError, match="certificate of the proxy in HTTPS_PROXY is not trusted"):
            await fetch(secure_site.far_url, environ)

        assert await fetch(secure_site.far_url, environ | {"SSL_CERT_FILE": authority}) == "here"


@every_way
@both_kinds
@pytest.mark.parametrize(
    ("demanded", "given", "status", "said"),
    [
        ("me:right", None, 200, "wants a login"),
        ("me:right", "me:secret", 200, "refuses the user name or password"),
        ("me:secret", "me:secret", 403, "refuses to connect to far.test"),
    ],
)
async def test_a_refusing_proxy_is_named(fetch, scheme, demanded, given, status, said, proxy, secure_site):
    proxy.login = demanded
    proxy.status = status

    with pytest.raises(NetworkSetupError, match=f"The proxy in HTTPS_PROXY .* {said}") as raised:
        await fetch(secure_site.far_url, {"HTTPS_PROXY": proxy.url(scheme, given)})
    assert "secret" not in str(raised.value)


@every_way
@both_kinds
async def test_a_proxy_that_is_down_or_silent_is_named(fetch, scheme, secure_site, monkeypatch):
    with pytest.raises(NetworkSetupError, match=r"The proxy in ALL_PROXY .* does not work"):
        await fetch(secure_site.far_url, {"ALL_PROXY": f"{scheme}://127.0.0.1:{free_port()}"})

    monkeypatch.setattr("tools.network.client.HANDSHAKE_S", 0.05)
    monkeypatch.setattr("tools.network.tunnel.HANDSHAKE_S", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        environ = {"ALL_PROXY": f"{scheme}://127.0.0.1:{silent.getsockname()[1]}"}
        with pytest.raises(NetworkSetupError, match=r"The proxy in ALL_PROXY .*no answer"):
            await fetch(secure_site.far_url, environ)


@both_kinds
async def test_a_slow_server_is_not_held_against_the_proxy(scheme, proxy, plain_site, monkeypatch):
    monkeypatch.setattr("tools.network.client.HANDSHAKE_S", 0.5)
    page = plain_site.pages["/"]
    plain_site.pages["/"] = lambda _: time.sleep(0.6) or page

    assert await by_client(plain_site.far_url, {"ALL_PROXY": proxy.url(scheme)}) == "here"


@both_kinds
async def test_a_server_that_is_down_behind_a_proxy_is_worth_another_try(scheme, proxy, secure_site):
    proxy.status = 502

    with pytest.raises(httpx2.ConnectError, match=r"ALL_PROXY cannot reach far\.test"):
        await by_client(secure_site.far_url, {"ALL_PROXY": proxy.url(scheme)})


@every_way
async def test_an_unknown_authority_is_refused_with_the_remedy(fetch, proxy, secure_site):
    with pytest.raises(NetworkSetupError, match=r"not trusted \(unable to get local issuer.*SSL_CERT_FILE"):
        await fetch(secure_site.far_url, {"ALL_PROXY": proxy.url()})
    assert secure_site.visits == []


async def test_a_certificate_for_another_name_is_refused(secure_site, authority):
    with pytest.raises(NetworkSetupError, match="mismatch"):
        await by_client(f"https://127.0.0.1:{secure_site.port}", {"SSL_CERT_FILE": authority})


@pytest.mark.parametrize("variable", CERTIFICATE_VARIABLES)
async def test_each_variable_adds_an_authority(variable, secure_site, authority):
    path = os.path.dirname(authority) if variable == "SSL_CERT_DIR" else authority

    assert await by_client(f"https://localhost:{secure_site.port}", {variable: path}) == "here"


async def test_a_missing_path_that_other_programs_pass_over_does_no_harm(secure_site, authority, tmp_path):
    missing = str(tmp_path / "missing")
    folders = os.pathsep.join([missing, os.path.dirname(authority)])
    environ = {"NODE_EXTRA_CA_CERTS": missing, "SSL_CERT_DIR": folders}

    assert await by_client(f"https://localhost:{secure_site.port}", environ) == "here"


async def test_the_systems_store_is_trusted_beside_what_a_variable_names(
    secure_site, authority, tmp_path, monkeypatch
):
    paths = ssl.get_default_verify_paths()._replace(openssl_cafile=authority, openssl_capath=str(tmp_path))
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    monkeypatch.setattr("tools.network.certificates.SYSTEM_BUNDLES", ())
    environ = {"SSL_CERT_FILE": str(certificate(tmp_path, "other.test"))}

    assert await by_client(f"https://localhost:{secure_site.port}", environ) == "here"
    async with child_environment(environ) as child:
        bundle = Path(child["SSL_CERT_FILE"]).read_text()
    assert bundle.count("BEGIN CERTIFICATE") == 2
    assert "PRIVATE KEY" not in bundle


async def test_the_systems_store_is_trusted_by_a_python_that_brings_its_own(
    secure_site, authority, tmp_path, monkeypatch
):
    own_store = str(certificate(tmp_path, "other.test"))
    paths = ssl.get_default_verify_paths()._replace(openssl_cafile=own_store, openssl_capath=str(tmp_path))
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    monkeypatch.setattr("tools.network.certificates.SYSTEM_BUNDLES", (str(tmp_path / "missing"), authority))

    assert await by_client(f"https://localhost:{secure_site.port}", {}) == "here"
    async with child_environment({}) as child:
        assert Path(authority).read_text() in Path(child["SSL_CERT_FILE"]).read_text()


@pytest.mark.parametrize(("content", "said"), [(None, "No such file"), ("words", "not in PEM format")])
async def test_a_bad_bundle_is_named_and_spares_plain_http(content, said, tmp_path, secure_site, plain_site):
    environ = {"REQUESTS_CA_BUNDLE": str(tmp_path / "ca.pem")}
    if content:
        (tmp_path / "ca.pem").write_text(content)

    with pytest.raises(NetworkSetupError, match=f"REQUESTS_CA_BUNDLE .*{said}"):
        await by_client(f"https://localhost:{secure_site.port}", environ)
    assert await by_client(plain_site.url, environ) == "here"
