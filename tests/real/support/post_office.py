"""A mail provider on loopback: Dovecot for IMAP and delivery, and aiosmtpd for what the bot sends."""

import asyncio
import email
import email.policy
import grp
import logging
import os
import pwd
import smtplib
import socket
import ssl
import subprocess
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from aiosmtpd.smtp import SMTP, AuthResult
from imapclient import IMAPClient

from tests.rig.certificates import certificate
from tests.rig.editor import PATIENCE_S
from tests.rig.machine import eventually, free_port, is_listening

PASSWORD = 'open "sesame" 1'

_DOVECOT = """
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
listen = 127.0.0.1
protocols = imap lmtp
ssl_cert = <{pem}
ssl_key = <{pem}
auth_failure_delay = 0
default_login_user = {user}
default_internal_user = {user}
default_internal_group = {group}
first_valid_uid = 1
# In a Maildir, a mail that comes while a reader holds the lock is numbered after later ones.
mail_location = sdbox:~/mail
mail_fsync = never
passdb {{
  driver = static
  args = password=%{{env:MAIL_PASSWORD}}
}}
userdb {{
  driver = static
  args = uid={user} gid={group} home={folder}/homes/%n
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {imap}
  }}
  inet_listener imaps {{
    port = {imaps}
  }}
}}
service lmtp {{
  inet_listener lmtp {{
    port = {lmtp}
  }}
}}
"""


class PostOffice:
    """Any user has a mailbox. Its certificate is for localhost."""

    def __init__(self, folder):
        self.folder, self.pem = folder, certificate(folder, "localhost")
        self.ports = {name: free_port() for name in ("imap", "imaps", "lmtp")}
        self.sent = []  # recipients and mail
        self.refusals = []  # for the next recipients
        self._numbers = count()

    def new_address(self):
        return f"bot{next(self._numbers)}@talaria.test"

    def deliver(self, address, raw):
        with smtplib.LMTP("127.0.0.1", self.ports["lmtp"], "mx.talaria.test", timeout=PATIENCE_S) as lmtp:
            lmtp.sendmail("sender@example.org", [address], raw)

    @contextmanager
    def imap(self, address):
        with IMAPClient("127.0.0.1", self.ports["imap"], ssl=False, timeout=PATIENCE_S) as client:
            client.login(address, PASSWORD)
            yield client

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        if self.refusals:
            return self.refusals.pop(0)
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        self.sent.append(
            (envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.SMTP))
        )
        return "250 OK"

    @contextmanager
    def dovecot(self, program):
        account = pwd.getpwuid(os.getuid()) if os.getuid() else pwd.getpwnam("nobody")  # it refuses root
        (self.folder / "homes").mkdir()
        os.chown(self.folder / "homes", account.pw_uid, account.pw_gid)
        names = {"user": account.pw_name, "group": grp.getgrgid(account.pw_gid).gr_name}
        config = _DOVECOT.format(folder=self.folder, pem=self.pem, **names, **self.ports)
        (self.folder / "dovecot.conf").write_text(config + "import_environment = MAIL_PASSWORD\n")
        command = [program, "-F", "-c", self.folder / "dovecot.conf"]
        with subprocess.Popen(command, env={"MAIL_PASSWORD": PASSWORD}) as process:
            try:
                eventually(lambda: process.poll() is not None or is_listening(self.ports["lmtp"]))
                assert process.poll() is None
                yield
            finally:
                process.terminate()

    @contextmanager
    def smtp(self):
        """On three ports: in the clear, with STARTTLS, and in TLS."""
        logging.getLogger("mail.log").setLevel(logging.CRITICAL)
        loop, tls = asyncio.new_event_loop(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(self.pem)
        servers = []
        for name in ("plain", "smtp", "smtps"):
            self.ports[name] = (listener := socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            options = {"tls_context": tls, "require_starttls": True} if name == "smtp" else {}
            serving = loop.create_server(
                lambda options=options: self._session(loop, options),
                sock=listener,
                ssl=tls if name == "smtps" else None,
            )
            servers.append(loop.run_until_complete(serving))
        (thread := threading.Thread(target=loop.run_forever)).start()
        try:
            yield
        finally:
            for stop in (*(server.close for server in servers), loop.stop):
                loop.call_soon_threadsafe(stop)
            thread.join(PATIENCE_S)
            loop.close()

    def _session(self, loop, options):
        def check(server, session, envelope, mechanism, given):
            return AuthResult(success=given.password == PASSWORD.encode(), handled=False)

        session = SMTP(
            self, hostname="localhost", loop=loop, authenticator=check, auth_require_tls=False, **options
        )
        session._auth_required = True  # as an argument, it warns of logins in the clear
        return session


@contextmanager
def open_post_office(program):
    """Not in pytest's folder, which only its owner can enter."""
    with ExitStack() as stack:
        (folder := Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mail-")))).chmod(0o755)
        office = PostOffice(folder)
        stack.enter_context(office.dovecot(program))
        stack.enter_context(office.smtp())
        yield office
