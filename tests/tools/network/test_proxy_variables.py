"""Hosts are only judged here, by functions that cannot connect."""

import socket

import pytest

from tools.network.errors import NetworkSetupError
from tools.network.proxies import Proxies


def chosen(environ, host="far.test", scheme="https"):
    return Proxies(environ).choose(scheme, host, 443)


@pytest.mark.parametrize(
    ("text", "url", "login"),
    [
        ("proxy.test:3128", "http://proxy.test:3128", None),
        (" HTTP://Proxy.test/ ", "http://proxy.test:80", None),
        ("https://proxy.test", "https://proxy.test:443", None),
        ("socks://proxy.test:9050/", "socks5://proxy.test:9050", None),
        ("SOCKS5H://[::1]", "socks5h://[::1]:1080", None),
        ("http://CORP%5Cme:p%40ss@proxy.test:1", "http://proxy.test:1", ("CORP\\me", "p@ss")),
        ("me:12/a#b@c:d@proxy.test:1", "http://proxy.test:1", ("me", "12/a#b@c:d")),
    ],
)
def test_a_proxy_is_read_as_people_write_it(text, url, login):
    proxy = chosen({"ALL_PROXY": text})

    assert (proxy.url, proxy.login) == (url, login)


@pytest.mark.parametrize(
    "text",
    ["ftp://me:secret@p.test", "socks4://p.test", "http://", "me:secret", "me:secret@p.test:99999", "[::1"],
)
def test_a_malformed_proxy_is_named_and_not_repeated(text):
    with pytest.raises(NetworkSetupError, match="https_proxy is not a valid address") as raised:
        chosen({"https_proxy": text})

    assert "secret" not in str(raised.value)


def test_the_most_particular_variable_counts():
    environ = {"ALL_PROXY": "a", "HTTPS_PROXY": "b", "https_proxy": "c", "http_proxy": ""}

    assert chosen(environ).variable == "https_proxy"
    assert chosen(environ, scheme="http").variable == "ALL_PROXY"
    assert chosen({"HTTP_PROXY": "a"}) is None


def test_the_proxy_of_the_process_serves_an_environment_that_names_none(monkeypatch):
    monkeypatch.setenv("https_proxy", "own.test")

    assert chosen({}).host == "own.test"
    assert chosen({"ALL_PROXY": "editors.test"}).host == "editors.test"


@pytest.mark.parametrize(
    ("entries", "covered", "others"),
    [
        ("*", "a.test 10.0.0.1", ""),
        ("corp", "corp a.corp a.b.CORP.", "acorp corp.test"),
        (".corp", "corp a.corp", "acorp"),
        ("*.corp", "corp a.b.corp", "acorp"),
        ("a.test:443,b.test:80", "a.test", "b.test"),
        (" a.test , b.test;c.test d.test,,", "a.test b.test c.test d.test", "e.test"),
        ("https://a.test/,https://b.test:443/v1", "a.test b.test", "c.test"),
        ('"a.test,b.test"', "a.test b.test", "c.test"),
        ("'a.test|*.corp'", "a.test b.corp", "c.test"),
        (
            "[::1],::1,[fd00::1],fd00::2,[fd00::3]:443,[fd00::4]:80",
            "fd00::1 fd00:0::2 fd00::3",
            "fd00::4 a.test",
        ),
        (
            "10.0.0.0/8,192.168.1.7/24,fd00::/8,[fe80::]/10",
            "10.9.9.9 192.168.1.1 fd12::1 fe80::1",
            "11.0.0.1",
        ),
        ("10.*,192.168.*.*", "10.1.2.3 192.168.0.1", "110.1.2.3"),
        ("10.0.0.1", "10.0.0.1", "10.0.0.10 110.0.0.1"),
        ("<local>", "intranet", "a.test fd00::1"),
        ("[,/,:,.,10.0.0.0/99,a.test", "a.test", "b.test 10.0.0.1"),
    ],
)
@pytest.mark.parametrize("variable", ["NO_PROXY", "no_proxy"])
def test_no_proxy_is_read_as_people_write_it(variable, entries, covered, others):
    environ = {"ALL_PROXY": "proxy.test", variable: entries}
    hosts = covered.split() + others.split()

    assert [host for host in hosts if chosen(environ, host) is None] == covered.split()


def test_this_machine_needs_no_proxy_and_minds_no_bad_one():
    hosts = "localhost LOCALHOST. app.localhost 127.0.0.1 127.8.8.8 ::1 ::ffff:127.0.0.1 0.0.0.0 ::"

    for host in (*hosts.split(), socket.gethostname()):
        assert chosen({"ALL_PROXY": "gopher://"}, host) is None
