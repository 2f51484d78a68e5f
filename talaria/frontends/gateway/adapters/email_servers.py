"""The IMAP and SMTP connections. Off loopback, the password is sent only over verified TLS."""

import asyncio
import ipaddress
import os
import socket
import ssl
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import urlsplit

import aiosmtplib
from imapclient.exceptions import CapabilityError, IMAPClientAbortError, IMAPClientError, LoginError
from imapclient.imapclient import IMAPClient, SocketTimeout

from agent.runtime.plugin_interfaces.chat_adapter import ChatError, TryLaterError
from tools.network.certificates import make_tls_context, untrusted_certificate_error, verification_failure
from tools.network.errors import NetworkSetupError

Result = TypeVar("Result")

_TIMEOUT: Any = SocketTimeout(connect=10, read=60)
_MOST_HEADER_BYTES = 256 * 1024
_NEW_PASSWORD = "Check `username`, and store the password with `talaria gateway secret email`."


@dataclass(frozen=True)
class MailServer:
    scheme: str
    host: str
    port: int

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


def server_at(url: object, ports: dict[str, int]) -> MailServer:
    """`ports` has each scheme's own. A bare host takes the first. The ValueError never repeats the URL."""
    usual, text = next(iter(ports)), str(url).strip()
    try:
        parts = urlsplit(text if "://" in text else f"{usual}://{text}")
        server = MailServer(parts.scheme, (parts.hostname or "").encode("idna").decode(), parts.port or 0)
    except ValueError:
        server = MailServer("", "", 0)
    if server.scheme not in ports or not server.host or " " in text or "@" in text:
        forms = " or ".join(f"{scheme}://HOST[:PORT]" for scheme in ports)
        raise ValueError(f"write it as {forms}, with no user or password")
    if "://" not in text and server.port not in (0, ports[usual]):
        raise ValueError(f"begin with {' or '.join(f'{scheme}://' for scheme in ports)} to name a port")
    return MailServer(server.scheme, server.host, server.port or ports[server.scheme])


@dataclass(frozen=True)
class Login:
    server: MailServer
    username: str
    password: str = field(repr=False)

    @property
    def needs_starttls(self) -> bool:
        return not self.server.scheme.endswith("s") and not self.server.is_loopback

    def told(self, what: str, error: Exception) -> str:
        if fault := verification_failure(error):
            return str(untrusted_certificate_error(self.server.host, fault, os.environ))
        why = (str(error) or type(error).__name__).replace(self.password, "…")[:300]
        return f"The {self.server.scheme[:4].upper()} server {self.server.host} {what}: {why.rstrip('.')}."


@dataclass(frozen=True)
class Listed:
    header: bytes
    size: int
    arrived: float


class Mailbox:
    """Not even a flag in it is changed. `async with` closes it. The library blocks, so it has a thread."""

    def __init__(self, login: Login, name: str) -> None:
        self._login = login
        self._name = name
        self._client: Any = None
        self._thread = ThreadPoolExecutor(1, "imap")

    async def __aenter__(self) -> "Mailbox":
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._client:
            with suppress(OSError):  # which wakes a read
                socket.socket.shutdown(self._client.socket(), socket.SHUT_RDWR)
        closed = self._thread.submit(self._close)
        self._thread.shutdown(wait=False)
        await asyncio.shield(asyncio.wrap_future(closed))

    async def open(self) -> tuple[int, int]:
        """Its UIDVALIDITY, and a UID that only later mail exceeds."""
        return await self._run(self._open)

    async def after(self, uid: int) -> list[int]:
        await self._run(self._client.noop)  # at which a server looks for new mail
        found = await self._run(lambda: self._client.search(["UID", f"{uid + 1}:*"]))
        return sorted(each for each in found if each > uid)  # a range up to * always holds the last

    async def listed(self, uid: int) -> Listed | None:
        """None if it has been deleted."""
        item = await self._fetch(
            uid, f"BODY.PEEK[HEADER]<0.{_MOST_HEADER_BYTES}>", "RFC822.SIZE", "INTERNALDATE"
        )
        if not (header := item.get(b"BODY[HEADER]<0>")) or len(header) >= _MOST_HEADER_BYTES:
            return None
        arrived = item.get(b"INTERNALDATE")  # None if the library cannot read it
        return Listed(header, item[b"RFC822.SIZE"], arrived.timestamp() if arrived else time.time())

    async def whole(self, uid: int) -> bytes:
        return (await self._fetch(uid, "BODY.PEEK[]")).get(b"BODY[]") or b""

    async def _fetch(self, uid: int, *items: str) -> dict[bytes, Any]:
        return dict((await self._run(lambda: self._client.fetch([uid], items))).get(uid, {}))

    async def _run(self, work: Callable[[], Result]) -> Result:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except (IMAPClientError, OSError) as error:
            raise TryLaterError(self._login.told("cannot be read", error)) from None

    def _open(self) -> tuple[int, int]:
        login, server, tls = self._login, self._login.server, _tls_context()
        self._client = client = IMAPClient(
            server.host, server.port, ssl=server.scheme == "imaps", ssl_context=tls, timeout=_TIMEOUT
        )
        self._client.normalise_times = False
        try:
            if login.needs_starttls:
                self._client.starttls(tls)
            is_ascii = (login.username + login.password).isascii()
            (client.login if is_ascii else client.plain_login)(login.username, login.password)
        except CapabilityError as error:
            raise ChatError(login.told("offers no TLS, so the password was not sent", error)) from None
        except LoginError as error:
            is_passing = any(code in str(error) for code in ("[UNAVAILABLE]", "[LIMIT]", "[INUSE]"))
            if is_passing or isinstance(error.__context__, IMAPClientAbortError):
                raise
            raise ChatError(f"{login.told('refuses the login', error)} {_NEW_PASSWORD}") from None
        if not self._client.folder_exists(self._name):
            raise ChatError(f"There is no mailbox {self._name!a} on {server.host}. Correct `mailbox`.")
        status = self._client.select_folder(self._name, readonly=True)
        last = status[b"UIDNEXT"] - 1 if b"UIDNEXT" in status else max(self._client.search(), default=0)
        return status[b"UIDVALIDITY"], last

    def _close(self) -> None:
        if self._client:
            with suppress(OSError):
                self._client.shutdown()


def _tls_context() -> ssl.SSLContext:
    try:
        return make_tls_context(os.environ)
    except NetworkSetupError as error:
        raise ChatError(str(error)) from None


async def submit(login: Login, sender: str, recipient: str, mail: bytes) -> None:
    server = login.server
    client = aiosmtplib.SMTP(
        hostname=server.host,
        port=server.port,
        use_tls=server.scheme == "smtps",
        start_tls=False,
        tls_context=await asyncio.to_thread(_tls_context),
        local_hostname=sender.rpartition("@")[2],  # and not this machine's name
    )
    transport: Any = None
    try:
        async with client:
            await client.ehlo()
            if login.needs_starttls:
                if not client.supports_extension("starttls"):
                    raise ChatError(f"The SMTP server {server.host} offers no TLS, so nothing was sent.")
                await client.starttls()
                await client.ehlo()
            transport = client.transport
            if client.supports_extension("auth"):
                await client.login(login.username, login.password)
            await client.sendmail(sender, [recipient], mail)
    except (aiosmtplib.SMTPException, OSError) as error:
        cause = error.recipients[0] if isinstance(error, aiosmtplib.SMTPRecipientsRefused) else error
        is_final = cause.code >= 500 if isinstance(cause, aiosmtplib.SMTPResponseException) else None
        if is_final and isinstance(cause, aiosmtplib.SMTPAuthenticationError):
            raise ChatError(f"{login.told('refuses the login', cause)} {_NEW_PASSWORD}") from None
        if is_final or (is_final is None and not isinstance(cause, OSError)):
            raise ChatError(login.told("refuses the mail", cause)) from None
        raise TryLaterError(login.told("cannot take mail now", cause)) from None
    finally:
        if transport:
            transport.abort()  # or TLS would linger until the server has said goodbye too
