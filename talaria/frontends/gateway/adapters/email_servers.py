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
_MAX_HEADER_BYTES = 256 * 1024
_TEMPORARY_LOGIN_ERRORS = ("[UNAVAILABLE]", "[LIMIT]", "[INUSE]")
_LOGIN_ADVICE = "Check `username`, and store the password with `talaria gateway secret email`."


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


def parse_server_url(url: object, default_ports: dict[str, int]) -> MailServer:
    """Parse SCHEME://HOST[:PORT], or a bare host, which gets the first scheme in `default_ports`.

    The ValueError never repeats the URL, which might hold a password.
    """
    default_scheme = next(iter(default_ports))
    text = str(url).strip()
    has_scheme = "://" in text
    try:
        parts = urlsplit(text if has_scheme else f"{default_scheme}://{text}")
        server = MailServer(parts.scheme, (parts.hostname or "").encode("idna").decode(), parts.port or 0)
    except ValueError:
        server = None

    if not server or server.scheme not in default_ports or not server.host or " " in text or "@" in text:
        forms = " or ".join(f"{scheme}://HOST[:PORT]" for scheme in default_ports)
        raise ValueError(f"write it as {forms}, with no user or password")
    if not has_scheme and server.port not in (0, default_ports[default_scheme]):
        schemes = " or ".join(f"{scheme}://" for scheme in default_ports)
        raise ValueError(f"begin with {schemes} to name a port")
    return MailServer(server.scheme, server.host, server.port or default_ports[server.scheme])


@dataclass(frozen=True)
class MailLogin:
    server: MailServer
    username: str
    password: str = field(repr=False)

    @property
    def needs_starttls(self) -> bool:
        return not self.server.scheme.endswith("s") and not self.server.is_loopback

    def describe_failure(self, what_happened: str, error: Exception) -> str:
        """Describe an error from this server for the user, with the password masked."""
        if certificate_problem := verification_failure(error):
            return str(untrusted_certificate_error(self.server.host, certificate_problem, os.environ))

        protocol = self.server.scheme.removesuffix("s").upper()
        reason = (str(error) or type(error).__name__).replace(self.password, "…")[:300]
        return f"The {protocol} server {self.server.host} {what_happened}: {reason.rstrip('.')}."


@dataclass(frozen=True)
class MailSummary:
    """What is known of a mail before its body is downloaded."""

    header: bytes
    size: int
    arrived: float


class ImapMailbox:
    """A read-only IMAP mailbox: not even a flag in it is changed. Use it with `async with`, which closes it.

    The library blocks, so its calls run on a thread of their own.
    """

    def __init__(self, login: MailLogin, name: str) -> None:
        self._login = login
        self._name = name
        self._client: Any = None
        self._thread = ThreadPoolExecutor(1, "imap")

    async def __aenter__(self) -> "ImapMailbox":
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._client:
            with suppress(OSError):  # Shutting the socket down wakes the thread if it is blocked in a read.
                socket.socket.shutdown(self._client.socket(), socket.SHUT_RDWR)
        closed = self._thread.submit(self._close)
        self._thread.shutdown(wait=False)
        await asyncio.shield(asyncio.wrap_future(closed))

    async def open(self) -> tuple[int, int]:
        """Log in, and return the mailbox's UIDVALIDITY and a UID that only later mail exceeds."""
        return await self._run_in_thread(self._open)

    async def uids_after(self, last_uid: int) -> list[int]:
        await self._run_in_thread(self._client.noop)  # A NOOP makes the server look for new mail.
        uids = await self._run_in_thread(lambda: self._client.search(["UID", f"{last_uid + 1}:*"]))
        return sorted(uid for uid in uids if uid > last_uid)  # A range up to * always holds the last mail.

    async def fetch_summary(self, uid: int) -> MailSummary | None:
        """Fetch a mail's header, size and time. Return None if it is deleted or its header is too long."""
        item = await self._fetch(
            uid, f"BODY.PEEK[HEADER]<0.{_MAX_HEADER_BYTES}>", "RFC822.SIZE", "INTERNALDATE"
        )
        header = item.get(b"BODY[HEADER]<0>")
        if not header or len(header) >= _MAX_HEADER_BYTES:
            return None
        arrived = item.get(b"INTERNALDATE")  # It is None if the library cannot read it.
        return MailSummary(header, item[b"RFC822.SIZE"], arrived.timestamp() if arrived else time.time())

    async def fetch_whole(self, uid: int) -> bytes:
        item = await self._fetch(uid, "BODY.PEEK[]")
        return item.get(b"BODY[]") or b""

    async def _fetch(self, uid: int, *items: str) -> dict[bytes, Any]:
        by_uid = await self._run_in_thread(lambda: self._client.fetch([uid], items))
        return dict(by_uid.get(uid, {}))

    async def _run_in_thread(self, work: Callable[[], Result]) -> Result:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except (IMAPClientError, OSError) as error:
            raise TryLaterError(self._login.describe_failure("cannot be read", error)) from None

    def _open(self) -> tuple[int, int]:
        server = self._login.server
        tls = _tls_context()
        self._client = IMAPClient(
            server.host, server.port, ssl=server.scheme == "imaps", ssl_context=tls, timeout=_TIMEOUT
        )
        self._client.normalise_times = False
        self._log_in(tls)

        if not self._client.folder_exists(self._name):
            raise ChatError(f"There is no mailbox {self._name!a} on {server.host}. Correct `mailbox`.")
        status = self._client.select_folder(self._name, readonly=True)
        last_uid = status[b"UIDNEXT"] - 1 if b"UIDNEXT" in status else max(self._client.search(), default=0)
        return status[b"UIDVALIDITY"], last_uid

    def _log_in(self, tls: ssl.SSLContext) -> None:
        """Start TLS if needed, and log in. A permanent refusal is raised as a ChatError."""
        login = self._login
        try:
            if login.needs_starttls:
                self._client.starttls(tls)
            if (login.username + login.password).isascii():
                self._client.login(login.username, login.password)
            else:  # The LOGIN command takes only ASCII.
                self._client.plain_login(login.username, login.password)
        except CapabilityError as error:
            raise ChatError(
                login.describe_failure("offers no TLS, so the password was not sent", error)
            ) from None
        except LoginError as error:
            is_temporary = any(code in str(error) for code in _TEMPORARY_LOGIN_ERRORS)
            if is_temporary or isinstance(error.__context__, IMAPClientAbortError):
                raise
            raise ChatError(f"{login.describe_failure('refuses the login', error)} {_LOGIN_ADVICE}") from None

    def _close(self) -> None:
        if self._client:
            with suppress(OSError):
                self._client.shutdown()


def _tls_context() -> ssl.SSLContext:
    try:
        return make_tls_context(os.environ)
    except NetworkSetupError as error:
        raise ChatError(str(error)) from None


async def send_mail(login: MailLogin, sender: str, recipient: str, mail: bytes) -> None:
    """Send one mail over a new SMTP connection. Raises ChatError, or TryLaterError if a retry may help."""
    server = login.server
    client = aiosmtplib.SMTP(
        hostname=server.host,
        port=server.port,
        use_tls=server.scheme == "smtps",
        start_tls=False,
        tls_context=await asyncio.to_thread(_tls_context),
        local_hostname=sender.rpartition("@")[2],  # The default would give away this machine's name.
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
        raise _translate_smtp_error(login, error) from None
    finally:
        if transport:
            transport.abort()  # Otherwise TLS would linger until the server has said goodbye too.


def _translate_smtp_error(login: MailLogin, error: Exception) -> ChatError | TryLaterError:
    """Return a TryLaterError for a network failure or a 4xx reply, and a ChatError for anything else."""
    cause = error.recipients[0] if isinstance(error, aiosmtplib.SMTPRecipientsRefused) else error
    if isinstance(cause, aiosmtplib.SMTPResponseException):
        is_temporary = cause.code < 500
    else:
        is_temporary = isinstance(cause, OSError)

    if is_temporary:
        return TryLaterError(login.describe_failure("cannot take mail now", cause))
    if isinstance(cause, aiosmtplib.SMTPAuthenticationError):
        return ChatError(f"{login.describe_failure('refuses the login', cause)} {_LOGIN_ADVICE}")
    return ChatError(login.describe_failure("refuses the mail", cause))
