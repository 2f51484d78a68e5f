"""Reads the variable OLLAMA_HOST by the same rules as Ollama."""

from ipaddress import IPv6Address, ip_address

_DEFAULT_PORT = 11434
_MAX_PORT = 65535
_SCHEME_PORTS = {"http": 80, "https": 443}


def ollama_url(value: str) -> str:
    """Return the URL at which a client reaches the server that a value of OLLAMA_HOST names."""
    value = value.strip().strip("\"'").strip()
    if value == "ollama.com":
        return "https://ollama.com:443"

    if "://" in value:
        scheme, _, value = value.partition("://")
        scheme = scheme.lower()
        default_port = _SCHEME_PORTS.get(scheme, _DEFAULT_PORT)
    else:
        scheme = "http"
        default_port = _DEFAULT_PORT

    authority, _, path = value.partition("/")
    login, at_sign, authority = authority.rpartition("@")
    host, port = _split_port(authority)
    if not port.isdecimal() or len(port) > 5 or int(port) > _MAX_PORT:
        port = str(default_port)
    url = f"{scheme}://{login}{at_sign}{_host_to_connect_to(host)}:{port}/{path}"
    return url.rstrip("/").removesuffix("/v1")


def _split_port(authority: str) -> tuple[str, str]:
    """Split "host:port" or "[IPv6]:port". The port is "" if there is none."""
    if authority.startswith("["):
        host, _, rest = authority[1:].partition("]")
        return host, rest.removeprefix(":")
    if authority.count(":") == 1:
        host, _, port = authority.partition(":")
        return host, port
    return authority, ""  # It is a name, or an IPv6 address without brackets.


def _host_to_connect_to(host: str) -> str:
    """Spell `host` for a URL. A server that listens on every address is reached on loopback."""
    try:
        address = ip_address(host or "0.0.0.0")
    except ValueError:
        return host
    if isinstance(address, IPv6Address):
        return "[::1]" if address.is_unspecified else f"[{address}]"
    return "127.0.0.1" if address.is_unspecified else str(address)
