"""Mail as it lies in a mailbox, below the header in which the receiving server gives its verdict."""

from email.message import EmailMessage
from email.policy import SMTP
from email.utils import make_msgid

ANN = "ann@example.org"
AUTHSERV_ID = "mx.talaria.test"
PASSED = f"{AUTHSERV_ID}; dkim=pass header.d=example.org; dmarc=pass header.from=example.org"


def letter(to, text, *, verdict=PASSED, subtype="plain", charset="utf-8", files=(), **headers):
    mail = EmailMessage(SMTP)
    usual = {"From": f"Ann <{ANN}>", "To": to, "Message_ID": make_msgid(domain="example.org")}
    for name, value in ({"Authentication_Results": verdict} | usual | headers).items():
        if value:
            mail[name.replace("_", "-")] = value
    mail.set_content(text, subtype, charset)
    for mime_type, data in files:
        mail.add_attachment(data, *mime_type.split("/"), filename="file")
    return mail.as_bytes()
