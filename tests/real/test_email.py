"""The email adapter against real Dovecot and a real SMTP server, all on loopback."""

import datetime
import shutil

import pytest

from agent.runtime.plugin_interfaces.chat_adapter import ChatError, Span, TryLaterError
from talaria.frontends.gateway.adapters import email
from talaria.frontends.gateway.adapters.email_servers import MailServer
from tests.real.support.post_office import PASSWORD, open_post_office
from tests.rig.chat_apps.gateway import Gateway
from tests.rig.chat_apps.letters import ANN, AUTHSERV_ID, PASSED, letter
from tests.rig.listener import Listener, approve_across_a_restart, wait_until_listening
from tests.rig.machine import eventually, free_port, require

THREAD = f"{ANN}/0123456789ab"


@pytest.fixture(scope="module")
def running_office():
    program = require(shutil.which("dovecot") or shutil.which("/usr/sbin/dovecot"), "the program dovecot")
    with open_post_office(program) as office:
        yield office


@pytest.fixture
def office(running_office):
    running_office.sent.clear()
    return running_office


@pytest.fixture
def bot(office):
    return office.new_address()


@pytest.fixture
def settings(office, bot):
    imap, smtp = (f"localhost:{office.ports[name]}" for name in ("imap", "plain"))
    urls = {"imap": f"imap://{imap}", "smtp": f"smtp://{smtp}"}
    return {"address": bot, "authserv_id": AUTHSERV_ID, "poll_s": 0.02, **urls}


@pytest.fixture
def listener(settings):
    return Listener(email.make, settings, PASSWORD, [ANN])


@pytest.fixture
def post(office, bot):
    return lambda text, **more: office.deliver(bot, letter(more.pop("To", bot), text, **more))


@pytest.fixture
def far_away(monkeypatch):
    monkeypatch.setattr(MailServer, "is_loopback", False)


def test_a_listed_sender_approves_by_reply_and_nobody_else_gets_anything(
    env, model, project, office, settings, post
):
    table = "".join(f"{key} = {value!r}\n" for key, value in settings.items())
    config = f"[gateway.email]\nfolder = '{project}'\nmode = 'ask'\nallow = ['{ANN}']\n{table}"

    def reply(text):
        if not office.sent:
            return post(text, Subject="A chore")
        last = office.sent[-1][1]
        quoted = "".join(f"> {line}\n" for line in last.get_content().splitlines())
        whole = f"{text}\n\nOn Tue, 5 May 2026 at 09:00, Talaria wrote:\n{quoted}"
        return post(whole, Subject=last["Subject"], In_Reply_To=last["Message-ID"])

    def wait_for(text):
        return eventually(
            lambda: next((m.get_content() for _, m in office.sent if text in m.get_content()), "")
        )

    with Gateway(env | {"TALARIA_EMAIL_TOKEN": PASSWORD}, config) as gateway:
        wait_until_listening(gateway)
        post("Hello", From="eve@example.org")
        post("Hello", verdict=f"{AUTHSERV_ID}; dmarc=fail header.from=example.org")
        gateway.said("'eve@example.org', who is neither paired")
        gateway.said("Ignored a mail that says it is from")
        approve_across_a_restart(gateway, model, project, reply, wait_for)

    assert {(*to, mail["Subject"]) for to, mail in office.sent} == {(ANN, "Re: A chore")}
    assert not any(
        PASSWORD.encode() in path.read_bytes() for path in gateway.home.rglob("*") if path.is_file()
    )


def test_it_catches_up_but_runs_nothing_from_before_its_first_start(listener, post, office, bot):
    post("old")
    with listener:
        post("first")
        assert listener.next().text == "first"
        listener.fails_on = "second"
        post("second")
        with pytest.raises(RuntimeError):
            listener.next()
    listener.fails_on = None
    with office.imap(bot) as imap:
        imap.append(
            "INBOX", letter(bot, "archived"), msg_time=datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)
        )
    post("third")

    with listener:
        assert [listener.next().text, listener.next().text] == ["second", "third"]
    with office.imap(bot) as imap:
        imap.select_folder("INBOX")
        assert imap.search("SEEN") == []


def test_a_renumbered_mailbox_is_not_run_again(settings, office, bot):
    listener = Listener(email.make, settings | {"mailbox": "Entwürfe"}, PASSWORD, [ANN])
    with office.imap(bot) as imap:
        imap.create_folder("Entwürfe")
        with listener:
            imap.append("Entwürfe", letter(bot, "one"))
            assert listener.next().text == "one"
        imap.delete_folder("Entwürfe")
        imap.create_folder("Entwürfe")
        for text in ("zero", "one"):
            imap.append("Entwürfe", letter(bot, text))

        with listener:
            listener.warned("renumbered")
            imap.append("Entwürfe", letter(bot, "two"))
            assert listener.next().text == "two"


def test_forged_misdirected_and_automatic_mail_is_not_run(listener, post, office, bot):
    with listener:
        post("no verdict", verdict="")
        failed = f"Authentication-Results: {AUTHSERV_ID}; spf=fail smtp.mailfrom=example.org\r\n"
        office.deliver(bot, failed.encode() + letter(bot, "its own verdict", verdict=PASSED))
        post("signed, but for another", To="bob@example.org", Cc=bot)
        post("away", Auto_Submitted="auto-replied")
        post("myself", From=bot, verdict=f"{AUTHSERV_ID}; dmarc=pass header.from=talaria.test")
        office.deliver(bot, b"\xff\xfe no mail at all\r\n")
        post("unread", From="eve@example.org", files=[("image/png", b"png")])
        post("real")

        stranger, real = listener.next(), listener.next()

    assert (stranger.sender, stranger.text, stranger.attachments) == ("eve@example.org", "", ())
    assert (real.sender, real.text, len(listener.warnings)) == (ANN, "real", 4)


def test_an_answer_goes_only_to_the_sender_and_stays_in_the_thread(listener, post, office):
    with listener:
        post(
            "Hi",
            Subject="Grüße",
            Message_ID="<1@example.org>",
            Reply_To="eve@example.org",
            Cc="bob@example.org",
        )
        asked = listener.next()
    with listener:
        listener.send(asked.conversation, "Bcc: eve@example.org\n.\n<b>é</b> ", Span("ls", "code"))
        listener.send(asked.conversation, key="spoken", speech=b"OggS")
        (to, mail), (_, spoken) = office.sent
        post("More", Subject="AW: Grüße", In_Reply_To=mail["Message-ID"])
        post("Other")

        assert [listener.next().conversation == asked.conversation for _ in range(2)] == [True, False]

    assert asked.text == "Subject: Grüße\n\nHi"
    assert (to, mail["To"], mail["Cc"], mail["Subject"]) == ([ANN], ANN, None, "Re: Grüße")
    assert (mail["In-Reply-To"], mail["Auto-Submitted"]) == ("<1@example.org>", "auto-replied")
    assert mail.get_content().splitlines() == ["Bcc: eve@example.org", ".", "<b>é</b> `ls`"]
    assert [(part.get_content_type(), part.get_content()) for part in spoken.iter_attachments()] == [
        ("audio/ogg", b"OggS")
    ]


def test_files_and_html_come_in_within_their_limits(listener, post, monkeypatch):
    monkeypatch.setattr(email, "_MAX_MAIL_BYTES", 50_000)
    files = [("image/png", b"\x89PNG"), ("audio/ogg", b"x" * 10_001), ("application/pdf", b"%PDF")]
    with listener:
        post("<p>Привет</p>", subtype="html", charset="koi8-r", files=files)
        post("huge", files=[("image/png", b"x" * 50_000)])
        heard, huge = listener.next(), listener.next()

    assert (heard.text, [each.kind for each in heard.attachments]) == ("Привет", ["image", "audio", "other"])
    assert (listener.files[0], huge.text) == (b"\x89PNG", "")
    assert "10,000 bytes" in str(listener.files[1])
    assert "50,000 bytes" in str(listener.files[3])


@pytest.mark.parametrize(("most", "away"), [(3, "Away"), (20, "I am out of the office today.")])
def test_an_unmarked_loop_is_broken_but_commands_get_through(listener, post, monkeypatch, most, away):
    monkeypatch.setattr(email, "_MAX_PROMPTS_PER_WINDOW", most)
    with listener:
        for text in [away] * 4 + ["!stop"]:
            post(text)

        assert [listener.next().text for _ in range(4)] == [away] * 3 + ["!stop"]
    assert listener.warned("loop")


@pytest.mark.parametrize("s", ["s", ""], ids=["TLS", "STARTTLS"])
def test_tls_is_verified(settings, office, post, far_away, monkeypatch, s):
    def at(host):
        urls = {name: f"{name}{s}://{host}:{office.ports[name + s]}" for name in ("imap", "smtp")}
        return Listener(email.make, settings | urls, PASSWORD, [ANN])

    def assert_refused(listener):
        with listener, pytest.raises(TryLaterError, match=r"is not trusted.*SSL_CERT_FILE"):
            listener.next()
        with pytest.raises(TryLaterError, match=r"is not trusted.*SSL_CERT_FILE"):
            listener.send(THREAD, "secret")

    assert_refused(at("localhost"))
    monkeypatch.setenv("SSL_CERT_FILE", str(office.pem))
    assert_refused(at("127.0.0.1"))
    with at("localhost") as listener:
        post("Hi")
        listener.send(listener.next().conversation, "Hello")

    assert [mail.get_content().strip() for _, mail in office.sent] == ["Hello"]


def test_nothing_is_sent_to_a_far_server_without_tls(listener, far_away):
    with pytest.raises(ChatError, match="offers no TLS"):
        listener.send(THREAD, "secret")


def test_a_wrong_password_or_mailbox_is_named(settings):
    listener = Listener(email.make, settings, "wröng")
    with listener, pytest.raises(ChatError, match=r"IMAP server localhost refuses the login.*gateway secret"):
        listener.next()
    with pytest.raises(ChatError, match=r"SMTP server localhost refuses the login.*gateway secret"):
        listener.send(THREAD, "Hi")
    listener = Listener(email.make, settings | {"mailbox": "Nowhere"}, PASSWORD)
    with listener, pytest.raises(ChatError, match="no mailbox 'Nowhere'"):
        listener.next()


def test_only_a_passing_refusal_is_tried_again(listener, settings, office):
    office.refusals += ["451 4.7.1 Slow down", "550 5.1.1 No such user"]
    with pytest.raises(TryLaterError, match="Slow down"):
        listener.send(THREAD, "Hi")
    with pytest.raises(ChatError, match="No such user"):
        listener.send(THREAD, "Hi")

    closed = {name: f"{name}://127.0.0.1:{free_port()}" for name in ("imap", "smtp")}
    with Listener(email.make, settings | closed, PASSWORD) as down, pytest.raises(TryLaterError):
        down.next()
    with pytest.raises(TryLaterError):
        down.send(THREAD, "Hi")
