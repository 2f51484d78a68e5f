"""Reads the proxy variables, and says which proxy leads to a host. Nothing here touches the network."""

import base64
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from ipaddress import IPv6Address, ip_network
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies

import httpx2

from tools.network.addresses import normalize_host, parse_ip, with_port
from tools.network.errors import NetworkSetupError

PROXY_KINDS = ("http", "https", "all")  # as in HTTP_PROXY, HTTPS_PROXY and ALL_PROXY
HANDSHAKE_S = 15  # for a proxy to open the way to a server

_SYSTEM = "the system's settings"
_DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9]*)://")
# Java puts | between entries. Quotes stay in a value that Windows's `set` or Docker's --env-file gave.
_NO_PROXY_ENTRY = re.compile(r"""[^\s,;|"']+""")
_HOST_AND_PORT = re.compile(r"(\[.+\]|[^:]+):(\d+)")
# What an HTTP or a SOCKS proxy says when it works, but the server behind it does not answer.
_SERVER_IS_DOWN = re.compile(r"^50[234]\b|could not connect: (?!.*(ruleset|not supported))")


@dataclass(frozen=True)
class Proxy:
    variable: str  # that names it
    scheme: str
    host: str
    port: int
    login: tuple[str, str] | None = field(default=None, repr=False)

    @property
    def url(self) -> str:
        """Without the login, so that it can be shown."""
        return f"{self.scheme}://{with_port(self.host, self.port)}"

    @property
    def is_socks(self) -> bool:
        return self.scheme.startswith("socks")

    def login_headers(self) -> list[tuple[str, str]]:
        if self.login is None:
            return []
        token = base64.b64encode(":".join(self.login).encode()).decode()
        return [("Proxy-Authorization", f"Basic {token}")]

    def fault(self, what: str) -> NetworkSetupError:
        return NetworkSetupError(
            f"The proxy in {self.variable} ({self.url}) {what}. "
            f"Correct {self.variable}, or list the server in NO_PROXY."
        )

    def unusable(self, error: BaseException) -> NetworkSetupError:
        """For a proxy that cannot be reached, or that does not speak the protocol of its scheme."""
        return self.fault(f"does not work ({str(error)[:200] or 'no answer'})")

    def login_refusal(self) -> NetworkSetupError:
        if self.login:
            return self.fault("refuses the user name or password")
        return self.fault("wants a login, written as USER:PASSWORD@ before its host")

    def refusal(self, answer: str, host: str) -> httpx2.TransportError:
        """For a proxy that gave `answer` in place of a connection to `host`."""
        if answer.startswith("407") or "password" in answer.lower() or "NO ACCEPTABLE METHODS" in answer:
            return self.login_refusal()
        answer = answer[:200].strip(" .")
        if _SERVER_IS_DOWN.search(answer):
            return httpx2.ConnectError(f"the proxy in {self.variable} cannot reach {host}: {answer}")
        return self.fault(f"refuses to connect to {host} ({answer})")


class Proxies:
    """The proxies of an environment. A malformed one is an error only for a request that would use it."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._settings = {kind: found for kind in PROXY_KINDS if (found := _setting(environ, kind))}
        exceptions = [environ.get("no_proxy", ""), environ.get("NO_PROXY", "")]
        if not self._settings:
            system = getproxies()  # macOS and Windows keep proxies outside the environment too
            self._settings = {kind: (_SYSTEM, system[kind]) for kind in PROXY_KINDS if kind in system}
            exceptions.append(system.get("no", ""))
        self._exceptions = _NO_PROXY_ENTRY.findall(",".join(exceptions).lower())

    def __bool__(self) -> bool:
        return bool(self._settings)

    def choose(self, scheme: str, host: str, port: int) -> Proxy | None:
        """None stands for a direct connection. Raises NetworkSetupError if the proxy is malformed."""
        setting = self._settings.get(scheme) or self._settings.get("all")
        if setting is None:
            return None
        host = host.lower().removesuffix(".")
        if _is_this_machine(host) or any(_covers(entry, host, port) for entry in self._exceptions):
            return None
        return _parse(*setting)


def _setting(environ: Mapping[str, str], kind: str) -> tuple[str, str] | None:
    """A variable and its value. As with curl, the name in lower case comes first."""
    for variable in (f"{kind}_proxy", f"{kind.upper()}_PROXY"):
        if text := environ.get(variable, "").strip():
            return variable, text
    return None


def _parse(variable: str, text: str) -> Proxy:
    scheme = "http"
    if written := _SCHEME.match(text):
        scheme = written[1].lower()
        text = text[written.end() :]
    if scheme == "socks":  # which is how GNOME exports a SOCKS5 proxy
        scheme = "socks5"

    # The login is split off first, since people leave the #, / or @ of a password unescaped.
    credentials, _, place = text.rpartition("@")
    user, _, password = credentials.partition(":")
    login = (unquote(user), unquote(password)) if credentials else None

    try:
        parts = urlsplit(f"//{place}")
        default_port = _DEFAULT_PORTS[scheme]
        return Proxy(
            variable, scheme, normalize_host(parts.hostname or ""), parts.port or default_port, login
        )
    except (ValueError, KeyError):
        # Neither the text nor the cause is repeated, since any part of it may be a password.
        raise NetworkSetupError(
            f"The proxy in {variable} is not a valid address. Write it as SCHEME://HOST:PORT, where the "
            "scheme is http, https, socks5 or socks5h. A login goes before the host, as USER:PASSWORD@."
        ) from None


def _is_this_machine(host: str) -> bool:
    address = parse_ip(host)
    if address is None:
        return host.rpartition(".")[2] == "localhost" or host == socket.gethostname().lower()
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    return address.is_loopback or address.is_unspecified


def _covers(entry: str, host: str, port: int) -> bool:
    """Whether an entry of NO_PROXY covers the host. One that cannot be read covers nothing."""
    if entry == "<local>":  # Windows's word for names without a dot
        return "." not in host and ":" not in host

    pattern = entry.removesuffix("/")
    if "://" in entry:  # a server's whole address
        pattern = entry.partition("://")[2].partition("/")[0]
    if with_a_port := _HOST_AND_PORT.fullmatch(pattern):
        if with_a_port[2] != str(port):
            return False
        pattern = with_a_port[1]
    pattern = pattern.replace("[", "").replace("]", "")

    try:
        network = ip_network(pattern, strict=False)
    except ValueError:
        name = pattern.removeprefix("*.").strip(".")
        return fnmatchcase(host, name) or fnmatchcase(host, f"*.{name}")
    address = parse_ip(host)
    return address is not None and address in network
