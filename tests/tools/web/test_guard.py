"""Addresses that are not a test's own server are only ever judged here, by functions that cannot connect."""

import asyncio
import base64
import ssl
from contextlib import closing
from dataclasses import replace
from ipaddress import ip_address

import pytest
from pydantic import ValidationError

from tests.rig.certificates import certificate
from tests.tools.web.sites import Page
from tools.base.errors import ToolError
from tools.network.addresses import is_public, parse_allowed_address, parse_url
from tools.network.loopback_proxy import PROXY_USER
from tools.web.address_guard import AddressGuard
from tools.web.browser_proxy import BrowserProxy
from tools.web.guarded_request import send_request
from tools.web.settings import WebSettings

NOT_PUBLIC = """
    0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 127.0.0.1 127.9.9.9 169.254.1.1 172.16.0.1 192.0.0.9 192.168.1.1
    198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 ::7f00:1 ::ffff:127.0.0.1 ::ffff:8.8.8.8
    64:ff9b::a00:1 64:ff9b:1::1 2002:a00:1:: 2001::1 fc00::1 fd00::1 fe80::1 fec0::1 ff02::1 ff0e::1
"""
NOT_OPENED = """
    http://2130706433/ http://0x7f.1/ http://0177.0.0.1/ http://127.1/ http://0/ http://127.0.0.0x1/
    http://%31%32%37.0.0.1/ http://[fe80::1%25eth0]/ http://a.test\\@b.test/ http://me:pw@a.test/ http:///x
    http://a.test:0/ http://a.test:99999/ http://[::1/ http://a..test/ file:///x ftp://a.test/ data:,x a.test
"""


def guard(*answers, environ=None, **settings):
    waiting = list(answers)

    async def resolve(host):
        return waiting.pop(0)

    return AddressGuard(WebSettings(**settings), environ or {}, resolve)


def test_only_the_internets_own_addresses_are_public():
    assert [text for text in NOT_PUBLIC.split() if is_public(ip_address(text))] == []
    assert all(is_public(ip_address(text)) for text in ("93.184.215.14", "172.32.0.1", "2606:2800::1"))


def test_odd_spellings_other_schemes_and_logins_are_no_urls():
    for text in NOT_OPENED.split():
        with pytest.raises(ToolError, match="opened"):
            parse_url(text)


def test_a_url_has_one_spelling():
    assert str(parse_url(" HTTPS://Bücher.Test.:443/a b\r\n?q=é%20#x")) == (
        "https://xn--bcher-kva.test/a%20b?q=%C3%A9%20#x"
    )
    assert str(parse_url("http://１２７。0。0。1:8080")) == "http://127.0.0.1:8080/"
    assert parse_url("http://[0:0::1]:80/").authority == "[::1]"


def test_an_allowance_is_a_host_or_a_network_perhaps_with_a_port():
    def covers(entry, host, address):
        return parse_allowed_address(entry).covers(host, 3000, ip_address(address))

    for entry in ("NAS.test", "nas.test:3000", "http://nas.test:3000/", "10.0.0.0/8", "10.0.0.0/8:3000"):
        assert covers(entry, "nas.test", "10.1.2.3"), entry
    for entry in ("test", "nas.test:3001", "10.0.0.0/16", "10.1.2.3:80", "::/0", "localhost"):
        assert not covers(entry, "nas.test", "10.1.2.3"), entry
    assert all(covers(entry, "::1", "::1") for entry in ("::1", "[::1]:3000", "localhost:3000"))
    assert not covers("localhost", "rebound.test", "127.0.0.1")
    with pytest.raises(ValidationError, match="no host or network"):
        WebSettings(allow_private=["*"])


async def test_a_name_is_judged_by_the_addresses_that_it_has():
    with pytest.raises(ToolError, match=r'allow_private = \["a.test:80"\]'):
        await guard(["10.0.0.1", "fe80::1%eth0"]).addresses("a.test", 80)
    assert await guard(["10.0.0.1", "93.184.215.14"]).addresses("a.test", 80) == [ip_address("93.184.215.14")]
    with pytest.raises(ToolError, match="private or local"):
        guard().check("app.localhost", 80)


async def test_each_connection_goes_to_the_address_that_was_checked_for_it(site):
    site.pages["/"] = Page("here")
    rebinding = guard(["127.0.0.1"], ["127.0.0.2"], allow_private=["127.0.0.1"])
    url = parse_url(f"http://a.test:{site.port}/")

    assert (await send_request(rebinding, url, {})).body == b"here"
    with pytest.raises(ToolError, match="private or local"):
        await send_request(rebinding, url, {})
    assert [visit.headers["Host"] for visit in site.visits] == [url.authority]


async def test_a_proxy_is_given_the_checked_address_unless_it_is_trusted_with_names(site, serve):
    proxy, place = serve(), f"127.0.0.1:{site.port}"
    environ = {"HTTPS_PROXY": f"http://me:p%40ss@127.0.0.1:{proxy.port}"}
    url = parse_url(f"http://a.test:{site.port}/")

    with pytest.raises(ToolError, match="private or local"):
        await send_request(guard(["127.0.0.1"], environ=environ), url, {})
    await send_request(guard(["127.0.0.1"], environ=environ, allow_private=[place]), url, {})
    await send_request(guard(environ=environ, trust_proxy=True), url, {})
    await send_request(
        guard(["127.0.0.1"], environ={**environ, "no_proxy": ".test"}, allow_private=[place]), url, {}
    )

    assert (proxy.paths(), site.paths()) == ([place, "/", url.authority, "/"], ["/"])
    assert [visit.headers["Proxy-Authorization"] for visit in proxy.visits[:2]] == [
        "Basic bWU6cEBzcw==",
        None,
    ]


@pytest.mark.thorough
async def test_the_certificate_is_verified_for_the_name(serve, tmp_path):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem := certificate(tmp_path, "a.test"))
    site, local = serve(tls), guard(*[["127.0.0.1"]] * 3, allow_private=["127.0.0.1"])

    with pytest.raises(ToolError, match=r"self-signed.*SSL_CERT_FILE"):
        await send_request(local, parse_url(f"https://a.test:{site.port}/"), {})
    local = replace(local, environ={"SSL_CERT_FILE": str(pem)})
    with pytest.raises(ToolError, match="Hostname mismatch"):
        await send_request(local, parse_url(f"https://b.test:{site.port}/"), {})
    await send_request(local, parse_url(f"https://a.test:{site.port}/"), {})
    assert site.paths() == ["/"]


async def test_the_browsers_proxy_serves_nobody_without_its_password(site):
    proxy = BrowserProxy(guard(allow_private=["127.0.0.1"]).connect_tcp, print)
    port, site.pages["/"] = parse_url(await proxy.start()).port, Page("here")

    async def ask(password):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        login = base64.b64encode(f"{PROXY_USER}:{password}".encode()).decode()
        writer.write(f"GET {site.url}/ HTTP/1.1\r\nProxy-Authorization: Basic {login}\r\n\r\n".encode())
        with closing(writer):
            return await reader.read()

    assert (b" 407 " in await ask("wrong"), site.connections) == (True, 0)
    assert (await ask(proxy.password)).endswith(b"here")
    await proxy.close()
