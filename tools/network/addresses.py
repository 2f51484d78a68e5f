"""Reads URLs, and tells public addresses from all others. Nothing here touches the network."""

import re
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from urllib.parse import quote, urlsplit

from tools.base.errors import ToolError

IpAddress = IPv4Address | IPv6Address

_PORTS = {"http": 80, "https": 443}
_LONGEST_URL = 8_000
_KEPT_AS_WRITTEN = "%/:?#[]@!$&'()*+,;="
_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_ENDS_IN_NUMBER = re.compile(r"(^|\.)(\d+|0x[0-9a-f]*)$")  # which resolvers and browsers take for IPv4
_ALLOWANCE = re.compile(r"(?:https?://)?(?:\[(.+)\]|([^:]+))(?::(\d{1,5}))?/?")
# Some releases of Python call these global. The last of IPv4 is Azure's host agent.
_SPECIAL = ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "2001::/23", "2002::/16", "3fff::/20")


@dataclass(frozen=True)
class Url:
    scheme: str
    host: str  # in its one spelling
    port: int
    target: str  # the path and query
    fragment: str = ""

    @property
    def authority(self) -> str:
        return with_port(self.host, self.port).removesuffix(f":{_PORTS[self.scheme]}")

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}{self.target}" + f"#{self.fragment}" * bool(self.fragment)


@dataclass(frozen=True)
class AllowedAddress:
    """An entry of `web.allow_private`."""

    place: str | IPv4Network | IPv6Network
    port: int | None = None

    def covers(self, host: str, port: int, address: IpAddress) -> bool:
        if self.port not in (None, port):
            return False
        if isinstance(self.place, str):
            return host == self.place or (self.place == "localhost" and host in ("127.0.0.1", "::1"))
        return address in self.place


def with_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def parse_ip(host: str) -> IpAddress | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def is_public(address: IpAddress) -> bool:
    # Mapped, NAT64 and site-local addresses all lie outside the range that IPv6 gives to the internet.
    if address.version == 6 and address not in ip_network("2000::/3"):
        return False
    is_special = address.is_multicast or any(address in ip_network(each) for each in _SPECIAL)
    return address.is_global and not is_special


def normalize_host(text: str) -> str:
    """The one spelling by which rules know a host. Raises ValueError."""
    if not text.isascii():
        import idna

        text = idna.encode(text, uts46=True).decode()
    host = text.lower().removesuffix(".")
    if "%" not in host and (address := parse_ip(host)):
        return str(address)
    if len(host) > 253 or not _NAME.fullmatch(host):
        raise ValueError("that is not a host's name")
    if _ENDS_IN_NUMBER.search(host):
        raise ValueError("an IPv4 address must be written as four plain decimal numbers")
    return host


def parse_url(text: str) -> Url:
    """Raises ToolError."""
    try:
        if len(text) > _LONGEST_URL:
            raise ValueError(f"it is longer than {_LONGEST_URL:,} characters")
        parts = urlsplit(text.strip())
        if parts.scheme not in _PORTS:
            raise ValueError("it must begin with http:// or https://")
        if "@" in parts.netloc:
            raise ToolError("A URL with a user name or password in it is not opened. Leave them out.")
        if parts.port == 0:
            raise ValueError("there is no port 0")
        target = (parts.path or "/") + f"?{parts.query}" * bool(parts.query)
        return Url(
            parts.scheme,
            normalize_host(parts.hostname or ""),
            parts.port or _PORTS[parts.scheme],
            quote(target, _KEPT_AS_WRITTEN, errors="surrogateescape"),
            quote(parts.fragment, _KEPT_AS_WRITTEN, errors="surrogateescape"),
        )
    except ValueError as error:
        raise ToolError(f"The URL {text[:200]!r} cannot be opened: {error}.") from error


def parse_allowed_address(text: str) -> AllowedAddress:
    """Raises ValueError."""
    with suppress(ValueError):
        return AllowedAddress(ip_network(text.strip(), strict=False))
    if found := _ALLOWANCE.fullmatch(text.strip().lower()):
        place, port = found[1] or found[2], int(found[3]) if found[3] else None
        with suppress(ValueError):
            return AllowedAddress(ip_network(place, strict=False), port)
        with suppress(ValueError):
            return AllowedAddress(normalize_host(place), port)
    raise ValueError(f"{text!r} is no host or network; write one like localhost:3000 or 10.0.0.0/8")
